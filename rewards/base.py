"""What a reward is: a pure function of a trajectory and the belief before each turn."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

PerTurn = Sequence[float | None]  # None where the reward has nothing to say


class Decisions(NamedTuple):
    """Rewards for the parts of each reply."""

    choice: PerTurn = ()  # to experiment or to submit: the reasoning, and the word that says which
    content: PerTurn = ()  # which scene or rule: the reasoning, and the rest of the answer
    reply: PerTurn = ()  # all of it


# One number is for the whole game. A list has one for each turn's whole reply.
Score = float | PerTurn | Decisions
Reward = Callable[[Any, Sequence[Any]], Score]  # of a Trajectory and its beliefs, which a game may lack


def total(score: Score) -> float:
    if isinstance(score, Sequence):
        return sum((total(part) for part in score if part is not None), 0.0)
    return float(score)
