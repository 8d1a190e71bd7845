"""The game and the commands without a model, against fixed goals."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from zendo_rl.data.curriculum import Curriculum
from zendo_rl.game.dialects import DIALECTS
from zendo_rl.game.prior import TIER_WORLDS, benchmark
from zendo_rl.game.space import space_of
from zendo_rl.game.world import BASE_WORLD
from zendo_rl.players.scripted import ScriptedPlayer
from zendo_rl.players.strategies import STRATEGIES
from zendo_rl.rollout.collector import play

COMMAND = [sys.executable, "-c", "from zendo_rl.cli.main import main; main()"]


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _play(strategy: str, count: int, tiers: list[str], with_beliefs: bool) -> int:
    games, experiments = Curriculum(dict.fromkeys(tiers, 1.0)).games("bench"), 0
    player = ScriptedPlayer(STRATEGIES[strategy], benchmark(), DIALECTS["compact"])
    for trajectory in play(map(games.__getitem__, range(count)), player):
        if with_beliefs:
            benchmark().beliefs(trajectory)
        experiments += sum(turn.action.kind == "experiment" for turn in trajectory.turns)
    return experiments


def experiments(_: object) -> dict[str, Any]:
    work = partial(_play, "random", 1000, ["T2", "T3", "T4"], with_beliefs=True)
    _play("random", 1, ["T2"], with_beliefs=True)
    started = time.perf_counter()
    return {"ours": work() / (time.perf_counter() - started), "unit": "experiments/s"}


def scientist(_: object) -> dict[str, Any]:
    _play("scientist", 50, list(TIER_WORLDS), with_beliefs=False)
    return {
        "ours": 5000 / seconds(partial(_play, "scientist", 5000, list(TIER_WORLDS), False)),
        "unit": "games/s",
    }


def _verdict_ms(rule: str, tier: str) -> float:
    space = space_of(TIER_WORLDS[tier])
    hidden = space.truth("(odd (count x true))")
    return 1000 * seconds(lambda: (space.evaluate(rule) ^ hidden).any())


def verdict(_: object) -> dict[str, Any]:
    """Each catalogue rule, respelled so that no cache knows it."""
    rules = [f"(and true {cls.rule})" for cls in benchmark().classes if cls.world == BASE_WORLD]
    return {"ours": median(_verdict_ms(rule, "T2") for rule in rules), "unit": "ms"}


def verdict_at_limit(_: object) -> dict[str, Any]:
    """The slowest of several rules with 4 quantifiers and 48 tests, in the largest world."""
    pairs = ["a b", "b c", "c d", "a d", "b d", "a c"]
    tests = [f"(= ({name} {p[0]}) ({name} {p[2]}))" for name in ("color", "shape", "size") for p in pairs]
    tests = (tests + [f"(bigger {pair})" for pair in pairs]) * 2
    chain = tests[0]
    for number, test in enumerate(tests[1:]):
        chain = f"({('and', 'or', 'implies')[number % 3]} {test} (not {chain}))"
    clauses = " ".join(f"(or {' '.join(tests[i : i + 3])})" for i in range(0, 48, 3))
    counts = " ".join(
        f"(< (count d (and {tests[i]} {tests[i + 2]} {tests[i + 3]})) (count d (or {tests[i + 2]} "
        f"{tests[i + 4]})))"
        for i in range(8)
    )
    rules = [f"(exists a (forall b (exists c (forall d {body}))))" for body in (chain, f"(and {clauses})")]
    rules.append(f"(exists a (forall b (exists c (or {counts}))))")
    return {"ours": max(median(_verdict_ms(rule, "T6") for _ in range(3)) for rule in rules), "unit": "ms"}


def _process_seconds(*command: object) -> dict[str, Any]:
    run = partial(subprocess.run, list(map(str, command)), check=True, capture_output=True)
    return {"ours": median(seconds(run) for _ in range(3)), "unit": "s"}


def help(_: object) -> dict[str, Any]:
    return _process_seconds(*COMMAND, "--help")


def catalogue(_: object) -> dict[str, Any]:
    code = (
        "from zendo_rl.game.prior import *; [benchmark().catalogue(world) for world in TIER_WORLDS.values()]"
    )
    return _process_seconds(sys.executable, "-c", code)


def verify(_: object) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "run.jsonl")
        subprocess.run(
            [*COMMAND, "collect", "--player", "fallible", "--out", str(path)], check=True, capture_output=True
        )
        return _process_seconds(*COMMAND, "score", path, "--verify")
