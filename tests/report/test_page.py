import html
import json
import re
from pathlib import Path

import pytest
from support import Talker, cli, cli_json, dev_games, lines, played, rendered, write_lines

from zendo_rl.eval.losses import SKILLS, cause_of_loss
from zendo_rl.eval.tables import verdict_note
from zendo_rl.game.prior import benchmark
from zendo_rl.report.sources import load_results
from zendo_rl.report.tables import TABLES
from zendo_rl.rollout.collector import play


def collect(player, *more, out=None):
    out = Path(out or f"{player}.jsonl")
    cli("collect", "--player", player, "--tiers", "T1,T2,T3", "--first", 12, *more, "--out", out)
    return out


def text_of(page):
    return html.unescape(re.sub(r"<[^>]*>", "", page))


# Visits every game, swaps player A there, and notes what the page then shows.
SWITCHING = """<script>(async () => {
  const go = change => new Promise(done => { addEventListener("hashchange", done, {once: true}); change(); });
  const seen = [];
  for (const [id] of sets[0].games) {
    await go(() => location.hash = "games?" + new URLSearchParams({a: "hasty", b: "(nobody)", game: id}));
    form.a.value = "misnamer";
    await go(() => form.a.dispatchEvent(new Event("change", {bubbles: true})));
    const shown = selector => document.querySelector(selector).textContent;
    const rows = document.querySelectorAll(".turn").length;
    seen.push([id, shown("#game"), shown("#rule"), shown(".side h4"), rows]);
  }
  document.body.textContent = `SEEN${JSON.stringify(seen)}SEEN`;
})()</script>"""


def test_another_player_is_shown_on_the_very_same_game():
    first, second = collect("hasty"), collect("misnamer")
    header, *games = lines(second)
    write_lines(second, [header, *reversed(games)])  # games end in any order, and a rule has two
    cli("report", first, second)
    Path("driven.html").write_text(Path("report.html").read_text() + SWITCHING)
    seen = json.loads(text_of(rendered("driven.html")).split("SEEN")[1])
    by_id = {game["id"]: game for game in games}
    assert len(seen) == len(games)
    for asked, shown, rule, heading, rows in seen:
        game = by_id[asked]
        assert (shown, rule, rows) == (asked, game["rule"], 1 + len(game["turns"]))
        assert heading.startswith("A: misnamer") and ("won" in heading) == (game["outcome"] == "win")


def test_a_link_filters_games_in_a_world_of_ones_own_with_reasoning_checks_and_guesses():
    Path("world.yaml").write_text(
        "attributes: {color: [PLUM, TEAL], shape: [STAR, DISC], size: [TINY, HUGE], orientation: [UP]}\n"
        "max_pieces: 3\nordered: false"
    )
    tests = ["(= (color x) PLUM)", "(= (shape x) STAR)", "(= (size x) TINY)"]
    rules = [form.format(test) for test in tests for form in ("(exists x {})", "(odd (count x {}))")]
    Path("mine.txt").write_text("\n".join(rules))
    for player in ("scientist", "random", "hasty"):
        own = "--prior", "mine.txt", "--world", "world.yaml", "--explain", "--check", "send-back"
        cli("collect", "--player", player, *own, "--out", f"{player}.jsonl")
    header, *games = lines("random.jsonl")
    lost = [game for game in games if game["outcome"] == "loss"]
    reworded = f"(not (not {lost[0]['rule']}))"
    guesses = [*(["false"] * 20), reworded]
    lost[0]["turns"][-1]["guesses"] = [{"rule": rule, "draws": 3, "refuted": 1} for rule in guesses]
    write_lines("random.jsonl", [header, *games])
    cli("report", "scientist.jsonl", "random.jsonl", "hasty.jsonl")
    game = lost[0]["id"].replace("#", "%23")
    page = text_of(rendered("report.html", f"#games?a=scientist&b=random&outcome=only+A+won&game={game}"))
    assert f"{len(lost)} of 12 games match" in page and "Counterexample, which its rule labels" in page
    assert "reasoning" in page and re.search(r"(plum|teal) (star|disc)", page)
    assert f"21{reworded} ✓ the hidden rule" in page and "different rules guessed: 21" in page


def test_a_models_text_stays_text_in_the_report_and_the_terminal():
    markup = '</script><img src=x onerror="document.title=1"><!--'
    cli("collect", "--player", "hasty", "--tiers", "T2", "--first", 1, "--name", markup, "--out", "run.jsonl")
    header, game = lines("run.jsonl")
    reply = f"{markup}\x1b[2J[/bold]"
    game["turns"].insert(0, {"action": "malformed", "reply": reply, "reasoning": markup, "reason": markup})
    write_lines("run.jsonl", [header, game])
    assert "\x1b" not in cli("merge", "run.jsonl", "--out", "copy.jsonl")
    cli("report", "run.jsonl")
    page = rendered("report.html")
    replay = page.partition('id="replay"')[2]
    assert "<img" not in re.sub(r'="[^"]*"', "", page) and replay.count(html.escape(markup, quote=False)) == 4


def test_run_files_get_the_verdict_that_compare_gives():
    files = [collect("hasty"), collect("scientist"), collect("misnamer")]
    expected, found = cli_json("compare", *files)["comparisons"], load_results(files).comparisons
    for key in ("estimate", "p_holm"):
        assert [one[key] for one in found] == [one[key] for one in expected]
    cli("report", *files)
    assert re.search(r"scientist wins most.*It is better than hasty", Path("report.html").read_text())


def test_other_games_are_kept_apart_and_namesakes_told_apart():
    files = [collect("hasty", out=f"{folder}/run.jsonl") for folder in "ab"]
    files.append(collect("hasty", "--budget", 20, out="c/run.jsonl"))
    results = load_results(files)
    assert [[entry.name for entry in entries] for entries in results.main.values()] == [
        ["run (a/run.jsonl)", "run (b/run.jsonl)"],
        ["run (c/run.jsonl)"],
    ]
    cli("report", *files)
    assert len(results.comparisons) == 1 and "2 different sets of games" in Path("report.html").read_text()


def test_the_skills_add_up_to_the_difference_and_name_each_flaw():
    results = load_results([collect("scientist"), collect("hasty"), collect("misnamer")])
    rows = TABLES["skills"](results).rows
    parts = [{s: row[s].summary["estimate"] if row[s] else 0 for s in SKILLS} for row in rows]
    assert [sum(one.values()) for one in parts] == pytest.approx([c["estimate"] for c in results.comparisons])
    assert [min(one, key=one.get) for one in parts[:2]] == ["stopping", "naming"]
    for entry, row in zip(results.entries, TABLES["losses"](results).rows):
        assert row["lost"] == pytest.approx(100 * (1 - entry.headline["estimate"]))


SCENE = "test RED WEDGE SMALL FLAT"


@pytest.mark.parametrize(
    ("say", "cause"),
    [
        (lambda seen, _: SCENE, "never settled"),
        (lambda seen, _: "hmm", "malformed"),
        (lambda seen, _: "submit true", "contradicted"),
    ],
)
def test_causes_of_loss(say, cause):
    (game,) = play(dev_games("T2")[:1], Talker(say))
    assert cause_of_loss(game, benchmark()) == cause


def test_going_on_once_settled_is_a_fault_of_stopping():
    (won,) = played("scientist", dev_games("T2")[:1])
    moves = [turn.reply.text for turn in won.turns[:-1]] + [SCENE] * 30
    (game,) = play([won.game], Talker(lambda seen, _: moves[len(seen.turns)]))
    assert cause_of_loss(game, benchmark()) == "stopped too late"


def test_an_interval_that_leaves_out_zero_without_a_verdict_is_explained():
    comparison = {"estimate": 0.1, "ci": (0.01, 0.19), "verdict": "no measured difference"}
    assert "not corrected" in verdict_note(comparison)
    assert not verdict_note(comparison | {"ci": (-0.01, 0.21)})


def test_a_condition_with_only_malformed_replies_shows_no_win_rate():
    cli("eval", "hasty", "--tiers", "T2", "--first", 4, "--out", "found", "--priors")
    stored = json.loads(Path("found/results.json").read_text())
    stored["players"][0]["sets"]["dev"]["malformed"] |= {"seeds": 1, "bayes": 0.5}
    Path("found/results.json").write_text(json.dumps(stored))
    (row,) = TABLES["crossover"](load_results([Path("found")])).rows
    assert row["seeds alone, it submits"] == "all replies malformed"
    assert "(50% malformed)" in str(row["bayes's evidence, it submits"])
