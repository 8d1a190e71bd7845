"""What a reward is: a pure function of a trajectory and the belief before each turn."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from zendo_rl.errors import UserError

PerTurn = Sequence[float | None]  # None where the reward has nothing to say


class Decisions(NamedTuple):
    """Rewards for the parts of each reply."""

    choice: PerTurn = ()  # to experiment or to submit: the reasoning, and the word that says which
    content: PerTurn = ()  # which scene or rule: the reasoning, and the rest of the answer
    reply: PerTurn = ()  # all of it


class Margins(Decisions):
    """Values that already set each decision against its alternatives. They are used as they are."""


# One number is for the whole game. A list has one for each turn's whole reply.
Score = float | PerTurn | Decisions
Reward = Callable[[Any, Sequence[Any]], Score]  # of a Trajectory and its beliefs, which a game may lack


def total(score: Score) -> float:
    if isinstance(score, Sequence):
        return sum((total(part) for part in score if part is not None), 0.0)
    return float(score)


def by_turn_and_part(score: Score, turns: int) -> Iterator[tuple[int | None, str, float]]:
    """Each value, with its turn counted from 1. A value for the whole game has none."""
    if not isinstance(score, Sequence):
        yield None, "game", float(score)
        return
    parts = score if isinstance(score, Decisions) else Decisions(reply=score)
    for part, values in zip(parts._fields, parts):
        if len(values) not in (0, turns):
            raise UserError("a per-turn reward must give one value, or None, for each turn")
        yield from ((turn, part, float(v)) for turn, v in enumerate(values, 1) if v is not None)
