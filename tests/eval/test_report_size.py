import json
import re
from pathlib import Path

from support import cli, lines, write_lines

from zendo_rl.eval import evaluation, report
from zendo_rl.rollout.runfile import RunFile


def data_of(page):
    return json.loads(re.search(r'id="data">(.*?)</script>', Path(page).read_text())[1])


def test_long_reasoning_is_shown_by_its_ends():
    cli("collect", "--player", "hasty", "--tiers", "T2", "--first", 5, "--out", "run.jsonl")
    header, *games = lines("run.jsonl")
    for turn in (turn for game in games for turn in game["turns"]):
        turn["reasoning"] = f"FIRST{'hmm ' * 60_000}LAST"
    write_lines("run.jsonl", [header, *games])
    cli("report", "run.jsonl")
    assert Path("report.html").stat().st_size < 100_000
    shown = data_of("report.html")["players"][0]["sets"]["games"]["games"]["list"][0]["turns"][0]["reasoning"]
    assert shown.startswith("FIRST") and shown.endswith("LAST") and "238,009 more characters" in shown


def test_every_player_replays_the_same_sample_and_is_scored_on_all_games(monkeypatch):
    monkeypatch.setattr(report, "MAX_REPLAYS", 4)
    for player in ("hasty", "scientist"):
        cli("collect", "--player", player, "--tiers", "T2", "--first", 12, "--out", f"{player}.jsonl")
    cli("report", "hasty.jsonl", "scientist.jsonl", "--out", "page.html")
    first, second = (player["sets"]["games"] for player in data_of("page.html")["players"])
    assert (len(first["games"]["list"]), first["games"]["count"], first["score"]["scored"]) == (4, 12, 12)
    assert [g["seeds"] for g in first["games"]["list"]] == [g["seeds"] for g in second["games"]["list"]]


def test_a_long_curve_is_thinned_and_keeps_its_end():
    cli("collect", "--player", "hasty", "--tiers", "T2", "--first", 1, "--out", "sft.dev.jsonl")
    Path("sft").mkdir()
    write_lines(f"sft/{report.METRICS_FILE}", [{"step": step, "loss": 1 / step} for step in range(1, 5002)])
    cli("report", "sft.dev.jsonl", "--out", "page.html")
    steps = [step for step, _ in data_of("page.html")["players"][0]["curves"]["loss"]]
    assert 500 < len(steps) <= 1000 and steps == sorted(steps) and steps[-1] == 5001


def test_an_evaluation_keeps_no_reasoning_in_memory(monkeypatch):
    kept, crossover, trajectories = [], evaluation.crossover, RunFile.trajectories

    def with_reasoning(run):
        for trajectory in trajectories(run):
            trajectory.turns[0].reply.reasoning = "hmm"
            yield trajectory

    monkeypatch.setattr(RunFile, "trajectories", with_reasoning)
    monkeypatch.setattr(evaluation, "crossover", lambda own, *rest: kept.extend(own) or crossover(own, *rest))
    cli("eval", "hasty", "--tiers", "T2", "--first", 2, "--out", "found", "--priors")
    assert kept and not any(turn.reply.reasoning for trajectory in kept for turn in trajectory.turns)
