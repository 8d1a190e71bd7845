"""All that a trainer sees of a game."""

from dataclasses import dataclass, field


@dataclass
class Row:
    """One training sequence. The other lists run along `positions`, the tokens that the model chose."""

    ids: list[int]
    positions: list[int] = field(default_factory=list)
    advantages: list[float] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    supports: dict[int, list[int]] = field(default_factory=dict)
