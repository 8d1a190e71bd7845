"""A game before, during and after play."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

# The one way to lose without a move. Long games are the hard ones, so excusing them would flatter.
OUT_OF_CONTEXT = "the game outgrew the model's context"

Outcome = Literal["win", "loss", "unfinished"]


class Tokens(NamedTuple):
    """A local model's reply, exactly as sampled. Training uses these very ids."""

    ids: list[int]  # the whole context, ending with the reply
    positions: Sequence[int]  # where in `ids` the model chose; the rest was given to it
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


class Played(Protocol):
    """A turn: a reply, beside whatever the game keeps of its result."""

    @property
    def reply(self) -> Reply: ...


class Dealt[T = Any](Protocol):
    """A game before it is played. No player may hold one."""

    @property
    def id(self) -> str: ...

    def start(self) -> Env[T]: ...

    def observations(self, turns: Sequence[Any]) -> list[Any]:
        """What the player saw before each of these turns."""


class Env[T = Any](Protocol):
    """A game in play."""

    @property
    def outcome(self) -> Outcome | None:
        """None while the game goes on."""

    def observe(self) -> Any: ...

    def step(self, reply: Reply) -> None: ...

    def trajectory(self, error: str = "") -> T:
        """The game so far, as a Trajectory. `error` says why no further reply came."""


@dataclass(slots=True)
class Trajectory[G: Dealt = Any, T: Played = Any]:
    """The one record of a played game: what the collector returns, and what a run file's line holds."""

    game: G
    turns: Sequence[T]
    outcome: Outcome
    error: str = ""  # why it is unfinished, or OUT_OF_CONTEXT
    payoff: float | None = None  # the game's own reward, where it has another than the win
    play_id: int = field(default=0, compare=False)  # tells copies of one game apart
    # Added for training:
    targets: Sequence[T | None] = ()  # what to imitate at each turn: that turn, a correction, or nothing
    chances: dict[int, float] = field(
        default_factory=dict
    )  # by turn, the share of submissions there that won
    rewards: dict[str, Any] = field(default_factory=dict)  # each one's score, by name

    @property
    def won(self) -> bool:
        return self.outcome == "win"

    def observations(self) -> list[Any]:
        return self.game.observations(self.turns)


def outcome_when_stopped(error: str) -> Outcome:
    return "loss" if error == OUT_OF_CONTEXT else "unfinished"
