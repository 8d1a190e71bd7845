import importlib
from functools import partial
from pathlib import Path

import psutil
import pytest
from support import ROOT

SIDES = """
import os, time
from bench_turns import Piece

def waiting(amount, report):
    while True:
        started = time.perf_counter()
        time.sleep(0.01)
        report(Piece(started, time.perf_counter(), amount, (os.getpid(), os.environ["GOMP_SPINCOUNT"])))

def failing(report):
    raise ValueError
"""


@pytest.fixture
def modules(monkeypatch):
    Path("bench_sides.py").write_text(SIDES)
    monkeypatch.syspath_prepend(ROOT / "scripts")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setenv("GOMP_SPINCOUNT", "3000")
    return map(importlib.import_module, ("bench_turns", "bench_sides"))


def test_only_a_sides_own_turns_count(modules):
    turns, _ = modules
    side = object.__new__(turns._Running)
    side._turns, side.pieces = [(0, 1), (2, 3), (4, 5)], [turns.Piece(0.5, 2.5, 3), turns.Piece(2.5, 4.5, 5)]
    assert side.speed().a_second == 4


def test_peers_keep_their_own_wait_and_all_are_stopped(modules):
    turns, sides = modules
    speeds = turns.in_turns(partial(sides.waiting, 1), partial(sides.waiting, 2), pieces=2)
    pids, waits = zip(*(speed.results[0] for speed in speeds))
    assert waits == ("3000", "300000")
    assert not psutil.wait_procs([psutil.Process(pid) for pid in pids if psutil.pid_exists(pid)], 10)[1]


def test_a_side_that_fails_ends_the_comparison(modules):
    turns, sides = modules
    with pytest.raises(EOFError):
        turns.in_turns(partial(sides.waiting, 1), sides.failing)
