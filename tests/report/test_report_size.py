import json
import re
from pathlib import Path

from support import cli, lines, write_lines

from zendo_rl.eval import evaluation
from zendo_rl.models.card import METRICS_FILE
from zendo_rl.report import replays
from zendo_rl.report.curves import read_curves
from zendo_rl.rollout.runfile import RunFile


def data_of(name):
    return json.loads(re.search(f'id="{name}">(.*?)</script>', Path("report.html").read_text())[1])


def test_long_reasoning_is_shown_by_its_ends():
    cli("collect", "--player", "hasty", "--tiers", "T2", "--first", 5, "--out", "run.jsonl")
    header, *games = lines("run.jsonl")
    for turn in (turn for game in games for turn in game["turns"]):
        turn["reasoning"] = f"FIRST{'hmm ' * 60_000}LAST"
    write_lines("run.jsonl", [header, *games])
    cli("report", "run.jsonl")
    assert Path("report.html").stat().st_size < 200_000
    shown = data_of("replays-0")["0"]["turns"][0][3]["reasoning"]
    assert shown.startswith("FIRST") and shown.endswith("LAST") and "238,009 more characters" in shown


def test_every_player_replays_the_same_sample_and_is_scored_on_all_games(monkeypatch):
    monkeypatch.setattr(replays, "MAX_REPLAY_CHARACTERS", 4000)
    for player in ("hasty", "scientist"):
        cli("collect", "--player", player, "--tiers", "T2", "--first", 12, "--out", f"{player}.jsonl")
    cli("report", "hasty.jsonl", "scientist.jsonl")
    first, second, (games,) = data_of("replays-0"), data_of("replays-1"), data_of("index")["sets"]
    assert 0 < len(first) < 12 and all(len(run["ends"]) == 12 for run in games["runs"])
    assert {n: game["seeds"] for n, game in first.items()} == {n: g["seeds"] for n, g in second.items()}


def test_a_long_curve_is_thinned_and_keeps_its_end():
    write_lines(METRICS_FILE, [{"step": step, "loss": 1 / step} for step in range(1, 5002)])
    steps = list(read_curves(Path())["loss"])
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
