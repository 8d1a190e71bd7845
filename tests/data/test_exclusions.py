"""What is kept out of training stays out: over flags, over files, and in free text."""

from collections import Counter
from pathlib import Path

import pytest
from datasets import load_from_disk
from support import cli, cli_error, cli_json, lines, write_lines

from zendo_rl.core.seeding import stream
from zendo_rl.data.curriculum import Curriculum
from zendo_rl.data.traces import TraceFilter, read_traces
from zendo_rl.game.prior import benchmark
from zendo_rl.game.prior_files import load_excluded


def first_rule(tier, split):
    return next(cls.rule for cls in benchmark().classes if (cls.tier, cls.split) == (tier, split))


def collect(*more):
    command = "collect", "--player", "scientist", "--games", "train", "--tiers", "T2", "--first", 3
    cli(*command, "--out", "run.jsonl", *more)
    return lines("run.jsonl")


def test_repeated_exclusions_add_up_and_are_recorded_by_class():
    names = "unseen-pairs", "withheld-tuning"
    header, *_ = collect("--exclude", names[0], "--exclude", names[1], "--check", "show")
    recorded = {rule for part in header["excluded"] for rule in part["rules"]}
    assert recorded == {cls.rule for prior in load_excluded(names) for cls in prior.classes}
    assert cli_json("score", "run.jsonl", "--verify")["verified"] == 3


def test_dataset_inherits_exclusions_whose_file_is_gone():
    mine = first_rule("T3", "train")
    Path("mine.txt").write_text(mine)
    header, *games = collect("--exclude", "mine.txt")
    Path("mine.txt").unlink()
    games[0]["turns"][-1].update(rule=mine, reply=f"submit {mine}")
    write_lines("run.jsonl", [header, *games])
    cli("dataset", "run.jsonl", "--out", "set")
    targets = [row[0]["content"] for row in load_from_disk("set")["completion"]]
    assert len(targets) == sum(len(game["turns"]) for game in games) - 1
    assert f"submit {mine}" not in targets
    write_lines("run.jsonl", [header, games[0] | {"rule": mine}])
    assert "held-out" in cli_error("dataset", "run.jsonl", "--out", "other")


DEV = first_rule("T2", "dev")
HELD_OUT = "(odd (count x0 (= (color x0) RED)))"
BARRED = {
    "plain": f"Perhaps it is {DEV}, so:",
    "another spelling": f"(not (not {DEV.replace('x0', 'piece').lower()}))",
    "in brackets of prose": f"(or so I think: `{DEV}`)",
    "after an unclosed bracket": f"(and then :( {DEV}",
    "a bracket short": f"{DEV[:-1]} would fit",
    "escaped": DEV.replace(" ", "\\n").replace("=", "\\u003d"),
    "in a block quote": "> " + DEV.replace(" (", "\n> ("),
    "sealed": first_rule("T3", "sealed"),
    "of an ordered world": first_rule("T5", "dev"),
    "of a wider world": first_rule("T6", "dev"),
    "held out": "(not (even (count y (= RED (color y)))))",
}


@pytest.mark.parametrize("place", ["reasoning", "experiment", "submission"])
def test_a_reply_that_quotes_a_reserved_rule_is_no_target(place):
    Path("mine.txt").write_text(HELD_OUT)
    curriculum = Curriculum(excluded=load_excluded(["mine.txt"]))
    header, game, *_ = collect("--exclude", "mine.txt")
    quotes = BARRED | {"a training rule": f"Perhaps {first_rule('T2', 'train')} (or not)."}
    position, games = -1 if place == "submission" else 0, []
    for name, quote in quotes.items():
        turns = [dict(turn) for turn in game["turns"]]
        reply = turns[position]["reply"]
        turns[position] |= {"reasoning": quote} if place == "reasoning" else {"reply": f"{quote}\n{reply}"}
        games.append(game | {"id": name, "turns": turns})
    write_lines("run.jsonl", [header, *games])
    for teacher in (None, "scientist"):
        keep = TraceFilter(reasoning=True, teacher=teacher)
        quoting = {
            trajectory.game.id
            for trajectory in read_traces(Path("run.jsonl"), keep, curriculum, Counter())
            if trajectory.targets[position] is trajectory.turns[position]
        }
        assert quoting <= {"a training rule"} if teacher else quoting == {"a training rule"}


def test_the_fresh_withheld_families_are_the_draw_of_their_seed():
    families = dict.fromkeys(cls.family for cls in benchmark().classes if cls.tier in ("T2", "T3", "T4"))
    (withheld,) = load_excluded(["withheld-fresh"])
    assert {cls.family for cls in withheld.classes} == set(
        stream("withheld-fresh", 0).sample(list(families), 5)
    )
