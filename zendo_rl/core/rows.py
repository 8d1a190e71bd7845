"""All that a trainer sees of a game."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from zendo_rl.core.trajectory import Tokens


@dataclass
class Row:
    """One training sequence. The other lists run along `positions`, the tokens that have loss."""

    ids: list[int]
    positions: list[int] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)  # 1 to imitate a token, or else its advantage
    logprobs: list[float] = field(default_factory=list)  # where a model sampled them
    supports: dict[int, list[int]] = field(default_factory=dict)


def rows_of(replies: Iterable[tuple[Tokens, Sequence[float]]]) -> list[Row]:
    """From replies and their tokens' weights: one row for each run of replies that continue each other."""
    rows: list[Row] = []
    for tokens, weights in replies:
        if not rows or tokens.ids[: len(rows[-1].ids)] != rows[-1].ids:
            rows.append(Row([]))
        row = rows[-1]
        row.ids = tokens.ids
        row.positions += tokens.positions
        row.weights += weights
        row.logprobs += tokens.logprobs
        row.supports |= tokens.supports
    return rows
