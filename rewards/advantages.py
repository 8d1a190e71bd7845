"""From a group's rewards to an advantage for each part of each reply."""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from zendo_rl.errors import UserError
from zendo_rl.rewards.base import Decisions, PerTurn, Score, total

_EQUAL = 1e-6  # rewards closer than this differ by rounding alone

_SMALLEST_DEVIATION = 0.05  # so that scaling can't blow up a tiny bonus

Advantages = NDArray[np.float64]  # by turn: for the choice alone, the content alone, and the whole reply


def group_advantages(
    scores: Sequence[tuple[float, Sequence[Score]]], turns: Sequence[int], scale: bool = False
) -> list[Advantages]:
    """`scores` has each reward's weight and its score for every game of a group."""
    advantages = [np.zeros((count, 3)) for count in turns]
    for weight, by_game in scores:
        if not all(math.isfinite(total(score)) for score in by_game):
            raise UserError("a reward is not a finite number")
        if isinstance(by_game[0], Sequence):
            parts = [s if isinstance(s, Decisions) else Decisions(reply=s) for s in by_game]  # type: ignore[arg-type]
            columns = zip(*(part._replace(choice=_to_go(part.choice)) for part in parts))
            for column, per_turn in enumerate(columns):
                for advantage, centred in zip(advantages, _centred_turns(per_turn, turns)):
                    advantage[:, column] += weight * centred
        else:
            for advantage, centred in zip(advantages, _centred(np.array(by_game, dtype=float))):
                advantage[:, 2] += weight * centred
    if scale:
        returns = sum(weight * np.array([total(score) for score in by_game]) for weight, by_game in scores)
        advantages = [
            advantage / max(float(np.std(returns)), _SMALLEST_DEVIATION) for advantage in advantages
        ]
    return advantages


def _to_go(choices: PerTurn) -> PerTurn:
    """Going on brings the later choices about, so it answers for them too.

    Judged alone, putting a submission off always looks nearly free, and a model learns never to submit.
    """
    return list(accumulate(value or 0.0 for value in reversed(choices)))[::-1]


def _centred(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return values - values.mean() if len(values) and np.ptp(values) > _EQUAL else np.zeros_like(values)


def _centred_turns(by_game: Sequence[PerTurn], turns: Sequence[int]) -> list[NDArray[np.float64]]:
    """Less the mean over all the group's scored turns. Games that all scored alike carry no signal."""
    if any(len(values) not in (0, count) for values, count in zip(by_game, turns)):
        raise UserError("a per-turn reward must give one value, or None, for each turn")
    arrays = [
        np.array(values if len(values) else [None] * n, dtype=float) for values, n in zip(by_game, turns)
    ]
    first, flat = arrays[0], np.concatenate(arrays)
    scored = ~np.isnan(flat)
    alike = all(len(a) == len(first) and np.allclose(a, first, 0, _EQUAL, equal_nan=True) for a in arrays)
    centred = np.zeros_like(flat)
    if not alike:
        centred[scored] = _centred(flat[scored])
    return np.split(centred, np.cumsum(turns)[:-1])
