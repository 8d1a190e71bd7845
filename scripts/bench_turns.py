"""Time several sides of a comparison at once, each in its own process with its own defaults.

A shared machine's speed drifts by the minute, so they take turns: all but one are suspended at any time.
"""

import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import cycle
from multiprocessing import get_context
from multiprocessing.connection import Connection
from typing import Any, NamedTuple
from unittest.mock import patch

import psutil
from tqdm import tqdm

_TURN = 0.5  # seconds
_USUAL_WAIT = {"GOMP_SPINCOUNT": "300000"}  # of torch's threads, which importing zendo_rl would shorten


class Piece(NamedTuple):
    """Of work, such as a step of training."""

    started: float
    ended: float
    amount: float
    result: Any = None


Report = Callable[[Piece], None]
Side = Callable[[Report], None]  # it works until it is stopped


class Speed(NamedTuple):
    a_second: float
    results: list[Any]


def _work(side: Side, parent: Connection) -> None:
    sys.stdout = sys.stderr
    tqdm.set_lock(threading.RLock())  # its own would outlive this process, which is killed
    side(parent.send)


class _Running:
    def __init__(self, side: Side, environment: dict[str, str]) -> None:
        context = get_context("spawn")
        self._child, parent = context.Pipe(duplex=False)
        with patch.dict(os.environ, environment), parent:
            (process := context.Process(target=_work, args=(side, parent))).start()
        self.process = psutil.Process(process.pid)
        self.process.suspend()
        self.pieces: list[Piece] = []
        self._turns: list[tuple[float, float]] = []

    def take_turn(self) -> None:
        started = time.perf_counter()
        self.process.resume()
        while self._child.poll(max(0, started + _TURN - time.perf_counter())):
            self.pieces.append(self._child.recv())  # EOFError, if the side has failed
        self.process.suspend()
        self._turns.append((started, time.perf_counter()))

    def speed(self) -> Speed:
        seconds = sum(
            max(0, min(piece.ended, ended) - max(piece.started, started))
            for piece in self.pieces
            for started, ended in self._turns
        )
        return Speed(sum(p.amount for p in self.pieces) / seconds, [p.result for p in self.pieces])


def in_turns(ours: Side, *peers: Side, pieces: int = 1) -> list[Speed]:
    """Until every side has done so many pieces of work."""
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        sides = []
        for side in (ours, *peers):
            sides.append(_Running(side, {"TMPDIR": scratch} | ({} if side is ours else _USUAL_WAIT)))
            stack.callback(sides[-1].process.kill)
        for running in cycle(sides):
            if all(len(side.pieces) >= pieces for side in sides):
                break
            running.take_turn()
        return [side.speed() for side in sides]
