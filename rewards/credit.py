"""The one place where rewards become per-token advantages."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from zendo_rl.errors import UserError
from zendo_rl.game.episode import Reply, Tokens
from zendo_rl.rewards.base import Decisions, PerTurn, Score, total
from zendo_rl.rollout.chat import ChatFormat
from zendo_rl.rollout.dialects.base import Dialect

_EQUAL = 1e-6  # rewards closer than this differ by rounding alone
_SMALLEST_DEVIATION = 0.05  # so that scaling can't blow up a tiny bonus

Advantages = NDArray[np.float64]  # by turn: for the choice alone, the content alone, and the whole reply


@dataclass
class Row:
    """One training sequence. The other lists run along `positions`, the tokens that the model chose."""

    ids: list[int]
    positions: list[int] = field(default_factory=list)
    advantages: list[float] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    supports: dict[int, list[int]] = field(default_factory=dict)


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


def choice_end(tokens: Tokens, chat: ChatFormat, dialect: Dialect) -> int:
    """The position after the token that holds the first letter of the choice's word."""
    answer = tokens.ids[tokens.answer_start :]
    offset = dialect.choice_offset(chat.decode(answer))
    if offset is None:
        return len(tokens.ids)
    length = bisect_left(range(len(answer)), True, key=lambda n: len(chat.decode(answer[:n])) > offset)
    return tokens.answer_start + length


def game_rows(
    replies: Sequence[Reply], advantages: Advantages, find_choice_end: Callable[[Tokens], int]
) -> list[Row]:
    """One row for each run of replies that continue each other."""
    rows: list[Row] = []
    for reply, (choice, content, whole) in zip(replies, advantages.tolist(), strict=True):
        tokens = reply.tokens
        assert tokens
        if not rows or tokens.ids[: len(rows[-1].ids)] != rows[-1].ids:
            rows.append(Row([]))
        row = rows[-1]
        end = find_choice_end(tokens) if choice or content else 0
        row.ids = tokens.ids
        row.positions += tokens.positions
        row.logprobs += tokens.logprobs
        row.supports |= tokens.supports
        row.advantages += [
            whole + choice * (position < end) + content * (position >= end or position < tokens.answer_start)
            for position in tokens.positions
        ]
    return rows
