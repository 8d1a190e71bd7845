"""Games without a result, and limits that the player ran into, can't flatter a score."""

import random
from itertools import product
from types import SimpleNamespace

import pytest
from support import Talker, cli, cli_error, cli_json, dev_games, lines, played, write_lines

from zendo_rl.core.trajectory import OUT_OF_CONTEXT
from zendo_rl.eval.compare import NO_VERDICT
from zendo_rl.eval.crossover import crossover
from zendo_rl.eval.score import Result, bounds, rate
from zendo_rl.game.prior import benchmark
from zendo_rl.players.scripted import ScriptedPlayer
from zendo_rl.rollout.collector import Failure, play_id_for
from zendo_rl.study.report import _comparison_row, _stage_row
from zendo_rl.study.results import StageResult


def collected(player, tiers="T2,T3"):
    cli("collect", "--player", player, "--tiers", tiers, "--out", f"{player}.jsonl")
    return lines(f"{player}.jsonl")


def stopped(game, error="APITimeoutError: Request timed out."):
    return game | {"outcome": "unfinished", "turns": game["turns"][:1], "error": error}


@pytest.mark.parametrize("marked", [True, False], ids=["marked unfinished", "never played"])
@pytest.mark.parametrize(("tier", "games", "withheld"), [("T2", 60, True), ("T3", 150, False)])
def test_a_tier_is_withheld_where_one_game_could_move_it_by_over_a_point(tier, games, withheld, marked):
    header, *records = collected("scientist", "T2,T3,T4")
    gone = next(game for game in records if game["tier"] == tier)
    write_lines("run.jsonl", [header, *(g for g in records if g is not gone), *[stopped(gone)] * marked])
    found = cli_json("score", "run.jsonl", "--verify")
    assert found["tiers"][tier]["bounds"] == pytest.approx([1 - 1 / games, 1])
    assert found["headline"]["bounds"] == pytest.approx([1 - 1 / games / 3, 1])
    for rate_ in (found["tiers"][tier], found["headline"], found["t2_t4"]):
        assert (rate_["estimate"], rate_["unfinished"]) == (None if withheld else 1, 1)
    assert found["tiers"]["T4"]["estimate"] == 1
    assert ("withheld: 98.3 to 100.0" in cli("score", "run.jsonl")) == withheld
    diagnosis = cli_json("diagnose", "run.jsonl")
    assert diagnosis["all"]["win_rate"] == diagnosis["tiers"][tier]["win_rate"] == (None if withheld else 1)


def test_bounds_are_the_extremes_over_every_way_the_missing_games_could_end():
    rng = random.Random(0)
    for _ in range(30):
        whole = [Result("T2", "f", f"rule {n // 2}", float(rng.random() < 0.7)) for n in range(12)]
        rng.shuffle(whole)
        kept, missing = whole[4:], whole[:4]
        rates = [
            rate(kept + [r._replace(value=v) for r, v in zip(missing, values)])["estimate"]
            for values in product((0.0, 1.0), repeat=4)
        ]
        unfinished = [r._replace(value=None) for r in missing[:2]]
        assert bounds(kept + unfinished, unplayed=2) == pytest.approx((min(rates), max(rates)))


def test_dropping_lost_games_wins_no_comparison():
    header, *games = collected("hasty")
    collected("seed-only")
    losses = [game for game in games if game["outcome"] == "loss" and game["tier"] == "T2"][:3]
    write_lines("failing.jsonl", [header, *(stopped(g) if g in losses else g for g in games)])
    files = "seed-only.jsonl", "hasty.jsonl", "failing.jsonl"
    whole, *withheld = cli_json("compare", *files)["comparisons"]
    assert whole["verdict"] == "hasty.jsonl is better"
    assert [(c["estimate"], c["p"], c["verdict"][:8]) for c in withheld] == [(None, None, "withheld")] * 2
    assert withheld[1]["bounds"] == pytest.approx([0, 3 / 60 / 2])
    assert "withheld: +0.0 to +2.5" in cli("compare", *files[1:])


@pytest.mark.parametrize(
    "error",
    [
        OUT_OF_CONTEXT,
        "BadRequestError: Error code: 400 - {'error': {'code': 'context_length_exceeded'}}",
        "BadRequestError: This model's maximum context length is 307 tokens",
    ],
)
def test_a_game_recorded_as_unfinished_for_lack_of_context_is_lost(error):
    header, *games = collected("scientist", "T2")
    write_lines("run.jsonl", [header, *(stopped(game, error) for game in games[:6]), *games[6:]])
    found = cli_json("score", "run.jsonl", "--verify")
    assert found["headline"]["estimate"] == pytest.approx(0.9)
    assert (found["unfinished"], found["out_of_context"]) == (0, 6)
    assert "running out of context" in cli("score", "run.jsonl")


def test_verify_accepts_no_other_loss_without_a_move():
    header, first, *games = collected("scientist", "T2")
    write_lines("run.jsonl", [header, stopped(first) | {"outcome": "loss"}, *games])
    assert "should be unfinished" in cli_error("score", "run.jsonl", "--verify")


def test_running_out_of_context_loses_in_the_crossover():
    class Cramped(Talker):
        def ask(self, play_id, observation):
            self.answer = play_id, Failure(OUT_OF_CONTEXT)

    own = played("scientist", dev_games("T2")[:4])
    given = {name: {e.game.id: [] for e in own} for name in ("seeds", "scientist", "bayes", "shuffled")}
    results, _ = crossover(own, Cramped(None), given, benchmark())
    assert {result.value for name in given for result in results[name]} == {0}


def test_replies_cut_at_the_cap_are_said_beside_the_score():
    header, *games = collected("seed-only", "T2")
    assert "cut" not in cli("score", "seed-only.jsonl")
    turns = [turn for game in games for turn in game["turns"]]
    for turn in turns:
        turn["cut"] = True
    write_lines("cut.jsonl", [header, *games])
    assert cli_json("score", "cut.jsonl")["cut_replies"] == len(turns)
    (line,) = (line for line in cli("score", "cut.jsonl").splitlines() if "token cap" in line)
    assert f"{len(turns)} of {len(turns)}" in line


def test_eval_and_studies_name_no_winner_where_a_backend_failed(monkeypatch):
    answers = ScriptedPlayer.answers
    failing = {play_id_for(dev_games("T2")[0], 0)}

    def with_failures(player):
        return [
            (play_id, Failure("down") if play_id in failing else reply) for play_id, reply in answers(player)
        ]

    monkeypatch.setattr(ScriptedPlayer, "answers", with_failures)
    results = cli_json("eval", "seed-only", "scientist", "--tiers", "T2", "--priors", "--out", "eval")
    (comparison,) = results["comparisons"]
    assert (comparison["estimate"], comparison["verdict"]) == (None, NO_VERDICT)
    (part,) = results["players"][1]["sets"]["dev"]["parts"].values()
    assert part["conditions"]["own"]["estimate"] is None and "unfinished" in part["reading"][0]
    assert "withheld: 98.3 to 100.0" in cli("eval", "scientist", "--tiers", "T2", "--priors", "--out", "one")

    def outcome(player):
        games = lines(f"eval/{player['name']}.dev.jsonl")[1:]
        by_game = {game["id"]: Result.of_record(game) for game in games}
        return StageResult(player["sets"], by_game, 1.0, 1, dict.fromkeys(by_game, 0))

    plan = SimpleNamespace(tiers=["T2"], games=60, seeds_of=lambda *_: [0, 1], start_of=lambda _: None)
    outcomes = {player["name"]: dict.fromkeys((0, 1), outcome(player)) for player in results["players"]}
    assert _comparison_row(plan, outcomes, "seed-only", "scientist")["Verdict"] == NO_VERDICT
    row = _stage_row(plan, "scientist", list(outcomes["scientist"].values()))
    assert row["Wins, %"] == "withheld: 98.3 to 100.0"
