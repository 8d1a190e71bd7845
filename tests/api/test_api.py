from itertools import pairwise
from pathlib import Path

import pytest
from support import ROOT, cli, cli_error, cli_json, imports, lines, write_lines

import zendo_rl


@pytest.fixture
def run(in_scratch_folder):
    return zendo_rl.play("hasty", "run.jsonl", tiers=["T1", "T2", "T3"], first=35)


def test_play_writes_what_collect_writes(run):
    cli("collect", "--player", "hasty", "--tiers", "T1,T2,T3", "--first", 35, "--out", "same.jsonl")
    assert lines("same.jsonl") == lines("run.jsonl")
    with pytest.raises(zendo_rl.UserError, match="unknown key frist"):
        zendo_rl.play("hasty", "other.jsonl", frist=2)


def test_a_resumed_run_has_each_game_once_and_agrees_with_score(run):
    header, *games = lines("run.jsonl")
    failed = [game | {"outcome": "unfinished", "turns": [], "error": "no reply"} for game in games[::4]]
    write_lines("resumed.jsonl", [header, *failed, *games])
    table, score = zendo_rl.load_run("resumed.jsonl").games, cli_json("score", "resumed.jsonl")
    assert list(table.outcome) == [game["outcome"] for game in games]
    assert (table.won * table.weight).sum() == pytest.approx(score["headline"]["estimate"])
    by_tier = table.groupby(["tier", "rule"]).won.mean().groupby("tier").mean().to_dict()
    assert by_tier == pytest.approx({tier: rate["estimate"] for tier, rate in score["tiers"].items()})


def test_an_unfinished_game_is_neither_won_nor_lost(run, capsys):
    header, first, *games = lines("run.jsonl")
    write_lines("cut.jsonl", [header, first | {"outcome": "unfinished", "turns": []}, *games[:-2]])
    table = zendo_rl.load_run("cut.jsonl").games
    assert table.won.isna().sum() == 1 and "3 games are unfinished" in capsys.readouterr().err
    write_lines("empty.jsonl", [header])
    empty = zendo_rl.load_run("empty.jsonl")
    assert empty.games.empty and list(empty.turns) == list(run.turns)


def test_turns_agree_with_diagnose(run):
    found, turns = cli_json("diagnose", "run.jsonl")["all"], run.turns
    assert len(turns) == run.games.turns.sum() and turns.correct.sum() == run.games.won.sum()
    assert (turns.action == "experiment").sum() / len(run.games) == pytest.approx(found["experiments"])
    first = turns[turns.action == "submit"].groupby("id").first()
    assert first.alive_before.median() == found["alive_at_first"]
    assert first.top_before.mean() == pytest.approx(found["p_first"])


def test_a_reward_is_applied_to_stored_games(run):
    def shrinking(trajectory, beliefs):
        return [len(before) - len(after) or None for before, after in pairwise(beliefs)]

    found = run.rewards(shrinking).merge(run.turns, on=["id", "turn"])
    assert len(found) > 100 and (found.value == found.alive_before - found.alive_after).all()
    wins = run.rewards({"win": 2, "information": 1}).query("reward == 'win'")
    assert wins.value.sum() == run.games.won.sum() and set(wins.weight) == {2} and wins.turn.isna().all()
    with pytest.raises(zendo_rl.UserError, match="for each turn"):
        run.rewards(lambda trajectory, beliefs: [1.0] * len(beliefs))


def test_another_games_run_loads():
    env, teacher = (f"{ROOT}/examples/triples.py:{name}" for name in ("Triples", "teacher"))
    cli("collect", "--env", env, "--player", teacher, "--first", 3, "--out", "run.jsonl")
    run = zendo_rl.load_run(Path("run.jsonl"))
    assert run.games.won.all() and len(run.turns) == run.games.turns.sum()
    assert run.turns.reply[0] in run.show() and len(run.rewards({"win": 1})) == 3


def test_a_game_is_stepped():
    game = zendo_rl.new_game("exists RED", budget=9)
    assert game.step("test red wedge small flat") == "yes" and game.step("hmm").startswith("malformed")
    assert game.observation.budget == 7 and game.outcome is None
    assert game.step("submit (not (forall x (not (= (color x) RED))))") == "right" and game.outcome == "win"
    with pytest.raises(zendo_rl.UserError, match="over"):
        game.step("test red wedge small flat")


def test_none_of_it_imports_torch(run):
    code = "import zendo_rl as z; z.new_game(); z.play; z.load_run('run.jsonl').rewards({'win': 1})"
    assert "torch" not in imports(code)


def test_show_lists_the_rules_alive_after_each_turn(run):
    game = run.games[(run.games.cause == "stopped early") & (run.games.tier == "T3")].iloc[0]
    shown = cli("show", "run.jsonl", "--tiers", "T3", "--outcome", "stopped early", "--rules", 9999)
    assert shown == cli("show", "run.jsonl", game.id[-8:], "--rules", 9999)
    turns = run.turns[run.turns.id == game.id]
    counts = dict.fromkeys([turns.alive_before.iloc[0], *turns.alive_after])
    marked = [line for line in shown.splitlines() if line.lstrip().startswith("*")]
    assert shown.count("%  (") == sum(counts) and len(marked) == len(counts)
    assert all(line.endswith(game.rule) for line in marked) and "counterexample: " in shown
    assert "100 games with dev" in cli_error("show", "run.jsonl", "dev")
    assert "no such game" in cli_error("show", "run.jsonl", "--outcome", "refused")
