"""The win, where each lost submission was drawn again from the same evidence.

What led up to a submission answers for the share of its draws that won, and so less for the luck of one.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from zendo_rl.core.trajectory import Trajectory
from zendo_rl.rewards.advantages import against_nearest, table
from zendo_rl.rewards.base import Margins


def win_margins(
    group: Sequence[Trajectory], submissions: Sequence[Mapping[int, float]], shared_GG: NDArray[np.int64]
) -> list[Margins]:
    """For all but the submitted rules. `submissions` has each game's shares won, by turn."""
    values = list(map(_chances_ahead, group, submissions))
    values_GT = table(values, list(map(len, values)))
    last_G = np.array([own[-1] for own in values])
    values_GT = np.where(np.isnan(values_GT), last_G[:, None], values_GT)
    advantages_GT = against_nearest(values_GT, shared_GG)
    return [
        Margins(
            choice=[advantages[turn] if turn in own else None for turn in range(len(game.turns))],
            reply=[None if turn in own else advantages[turn] for turn in range(len(game.turns))],
        )
        for game, own, advantages in zip(group, submissions, advantages_GT.tolist())
    ]


def _chances_ahead(game: Trajectory, submissions: Mapping[int, float]) -> list[float]:
    """For each turn, the chance of the submission that it led up to."""
    ahead, chance = [], 0.0
    for turn in reversed(range(len(game.turns))):
        chance = submissions.get(turn, chance)
        ahead.append(chance)
    return ahead[::-1]
