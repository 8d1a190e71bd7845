"""One played game, and the replies that it is made of."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

# The one way to lose without a move. Long games are the hard ones, so excusing them would flatter.
OUT_OF_CONTEXT = "the game outgrew the model's context"

Outcome = Literal["win", "loss", "unfinished"]


class Tokens(NamedTuple):
    """A local model's reply, exactly as sampled. Training uses these very ids."""

    ids: list[int]  # the whole context, ending with the reply
    positions: list[int]  # where in `ids` the model chose; the rest was given to it
    logprobs: list[float]  # of those choices
    answer_start: int  # where in `ids` the answer begins, after any reasoning
    supports: dict[int, list[int]]  # by position, the tokens that a grammar allowed there


@dataclass(slots=True)
class Reply:
    action: Any  # the answer as the game reads it
    text: str = ""  # the answer, without the reasoning
    reasoning: str = ""
    cut: bool = False  # it was stopped at a token limit
    usage: tuple[int, int] | None = None  # prompt and completion tokens
    tokens: Tokens | None = None
    # Set by wrappers around the player:
    guesses: tuple[Any, ...] = ()  # the best first
    forced: Any = None  # as in the observation it answered
    notice: str = ""  # likewise
    rejected: tuple[Reply, ...] = ()  # candidates that a gate threw away
    note: str = ""  # doubts for a person, never shown to the player


class Env(Protocol):
    """What the collector needs of a game."""

    @property
    def outcome(self) -> Outcome | None:
        """None while the game goes on."""

    def observe(self) -> Any: ...

    def step(self, reply: Reply) -> None: ...
