"""Playing a student's rounds in other processes, ahead of the trainer."""

import multiprocessing
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ProcessPoolExecutor
from itertools import count

import numpy as np
import torch

from zendo_rl.core.task import Round, Rounds

Weights = dict[str, np.ndarray]

_rounds: Rounds | None = None  # in a process that plays


def _play(open_rounds: Callable[[], Rounds], number: int, weights: Weights) -> Round:
    global _rounds
    if _rounds is None:
        torch.set_num_threads(1)
        _rounds = open_rounds()
    return _rounds.play(number, {name: torch.from_numpy(array) for name, array in weights.items()})


def rounds_ahead(
    open_rounds: Callable[[], Rounds], weights: Callable[[], Weights], first: int, processes: int
) -> Generator[Round]:
    """In order, without end. Each process takes one core."""
    pool, numbers = ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")), count(first)

    def request() -> Future[Round]:
        return pool.submit(_play, open_rounds, next(numbers), weights())

    try:
        coming = deque(request() for _ in range(processes))
        while True:
            round = coming.popleft().result()
            coming.append(request())
            yield round
    finally:
        pool.terminate_workers()
