"""The one place where a group's rewards become advantages, for each turn."""

import math
from collections.abc import Sequence
from itertools import accumulate, takewhile

import numpy as np
from numpy.typing import NDArray

from zendo_rl.core.trajectory import Trajectory
from zendo_rl.errors import UserError
from zendo_rl.rewards.base import Decisions, Margins, PerTurn, Score, total

_EQUAL = 1e-6  # rewards closer than this differ by rounding alone
_SMALLEST_DEVIATION = 0.05  # so that scaling can't blow up a tiny bonus

CHOICE, CONTENT, REPLY = range(3)
Advantages = NDArray[np.float64]  # by turn, and by those parts of its reply
Table = NDArray[np.float64]  # by game and turn, with NaN where there is no value


def group_advantages(
    scores: Sequence[tuple[float, Sequence[Score]]],
    turns: Sequence[int],
    shared_GG: NDArray[np.int64] | None = None,
) -> list[Advantages]:
    """`scores` has each reward's weight and its score for every game of a group.

    With `shared_GG` from `shared_turns`, each turn has a baseline of its own. Without, the group has one.
    """
    advantages_GTP = np.zeros((len(turns), max(turns), 3))
    for weight, by_game in scores:
        if not all(math.isfinite(total(score)) for score in by_game):
            raise UserError("a reward is not a finite number")
        if not isinstance(by_game[0], Sequence):
            advantages_GTP[..., REPLY] += weight * _of_games(by_game, max(turns), shared_GG)  # type: ignore[arg-type]
            continue
        parts = [s if isinstance(s, Decisions) else Decisions(reply=s) for s in by_game]  # type: ignore[arg-type]
        for part, per_turn in enumerate(zip(*parts)):
            if isinstance(by_game[0], Margins):
                values_GT = np.nan_to_num(table(per_turn, turns))
            else:
                values_GT = _of_turns(per_turn, turns, part == CHOICE, shared_GG)
            advantages_GTP[..., part] += weight * values_GT
    return [advantages[:count] for advantages, count in zip(advantages_GTP, turns)]


def deviation(scores: Sequence[tuple[float, Sequence[Score]]]) -> float:
    """Of a group's weighted totals, to scale its advantages by."""
    returns = sum(weight * np.array([total(score) for score in by_game]) for weight, by_game in scores)
    return max(float(np.std(returns)), _SMALLEST_DEVIATION)


def path_of(game: Trajectory) -> tuple[tuple[str, str], ...]:
    return tuple((turn.reply.reasoning, turn.reply.text) for turn in game.turns)


def shared_turns(group: Sequence[Trajectory]) -> NDArray[np.int64]:
    """For how many turns each two copies of a game went the same way."""
    paths = list(map(path_of, group))
    return np.array(
        [[sum(takewhile(bool, map(tuple.__eq__, one, other))) for other in paths] for one in paths]
    )


def _of_games(rewards: Sequence[float], turns: int, shared_GG: NDArray[np.int64] | None) -> Table:
    """The advantage that a reward for the whole game gives each turn."""
    values_G1 = np.array(rewards, dtype=float)[:, None]
    if shared_GG is None:
        return _centred(values_G1).repeat(turns, axis=1)
    return against_nearest(values_G1.repeat(turns, axis=1), shared_GG)


def _of_turns(
    by_game: Sequence[PerTurn], turns: Sequence[int], to_go: bool, shared_GG: NDArray[np.int64] | None
) -> Table:
    values_GT = table([_to_go(values) for values in by_game] if to_go else by_game, turns)
    if shared_GG is not None:
        return against_nearest(np.nan_to_num(values_GT) if to_go else values_GT, shared_GG)
    alike = np.allclose(values_GT, values_GT[0], 0, _EQUAL, equal_nan=True)
    return np.zeros_like(values_GT) if alike else _centred(values_GT)


def table(by_game: Sequence[PerTurn], turns: Sequence[int]) -> Table:
    if any(len(values) not in (0, count) for values, count in zip(by_game, turns)):
        raise UserError("a per-turn reward must give one value, or None, for each turn")
    return np.array([[*values, *[None] * (max(turns) - len(values))] for values in by_game], dtype=float)


def _to_go(choices: PerTurn) -> PerTurn:
    """Going on brings the later choices about, so it answers for them too.

    Judged alone, putting a submission off always looks nearly free, and a model learns never to submit.
    """
    return list(accumulate(value or 0.0 for value in reversed(choices)))[::-1]


def _centred(values_GT: Table) -> Table:
    """Less the mean of all."""
    scored = values_GT[~np.isnan(values_GT)]
    if not len(scored) or np.ptp(scored) <= _EQUAL:
        return np.zeros_like(values_GT)
    return np.nan_to_num(values_GT - scored.mean())


def against_nearest(values_GT: Table, shared_GG: NDArray[np.int64]) -> Table:
    """Less the mean, at that turn, of the other games that were in the same state, or else left it last.

    Which games those are is fixed before the turn, so the baseline adds no bias.
    """
    games, turns = values_GT.shape
    usable_GGT = ~np.isnan(values_GT) & ~np.eye(games, dtype=bool)[..., None]
    nearness_GGT = np.where(usable_GGT, np.minimum(shared_GG[..., None], np.arange(turns)), -1)
    nearest_GGT = usable_GGT & (nearness_GGT == nearness_GGT.max(axis=1, keepdims=True))
    gaps_GGT = np.nan_to_num(values_GT[:, None] - values_GT) * nearest_GGT
    advantages_GT = gaps_GGT.sum(axis=1) / nearest_GGT.sum(axis=1).clip(min=1)
    return np.where(np.abs(advantages_GT) > _EQUAL, advantages_GT, 0.0)
