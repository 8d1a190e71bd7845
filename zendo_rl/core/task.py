"""All that a trainer asks of the game that it trains on."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from zendo_rl.core.prompts import Prompter
from zendo_rl.core.samples import Samples
from zendo_rl.core.trajectory import Dealt, Env, Trajectory

Rules = set[Any]  # that training has touched. A trainer only gathers them, for the checkpoint's card


class GameStream(Protocol):
    """Endless. A number always gives the same game."""

    def __getitem__(self, number: int, /) -> Dealt: ...


class Fork(NamedTuple):
    """A turn of a played game, at which it is worth knowing whether the model could have won."""

    turn: int
    start: Callable[[], Env]  # the game as it stood then, with one reply left to win it
    submits: bool  # the turn was itself a try at winning
    is_promising: bool  # enough to spend further draws on


class Task(Protocol):
    """A game, as one stage plays it."""

    @property
    def prompter(self) -> Prompter: ...

    def training_games(self, name: str) -> GameStream: ...

    def rules(self, trajectory: Trajectory) -> Rules:
        """Those that a model has trained on once it has learned from this game."""

    # SFT

    def collect_traces(self) -> None:
        """Have the teachers play. Only one process calls this."""

    def traces(self, counts: Counter[str]) -> Iterator[Trajectory]:
        """With their `targets`. `counts` is told what was left out, and why."""

    def student_tokens(self) -> int:
        """How many the stage's own model read to play those."""

    def distillation(self) -> Distillation: ...

    # Rewards and curves

    def beliefs(self, trajectory: Trajectory) -> Sequence[Any]:
        """Before each turn and at the end. Empty for a game that has none."""

    def forks(self, trajectory: Trajectory, beliefs: Sequence[Any]) -> Sequence[Fork]: ...

    def may_reward(self, trajectory: Trajectory, turn: Any) -> bool:
        """Whether this reply's content may be paid for: it names nothing that training must not see."""

    def redeal(self, game: Any, name: str) -> Dealt:
        """Another game that is as like this one as the task can make it."""

    def measures(self, trajectory: Trajectory, beliefs: Sequence[Any]) -> Samples: ...

    def summary(self, samples: Samples) -> dict[str, float | None]: ...

    def transcript(self, trajectory: Trajectory) -> str: ...

    def play_dev(self, new_sampler: Callable[[], Any]) -> tuple[dict[str, Any], str]:
        """Metrics on the dev games, and one's transcript. All processes call it, and share the games."""

    def play_validation(self, new_sampler: Callable[[], Any]) -> float:
        """The share won of fixed games, on training classes that the stage sets aside. Shared likewise."""


class Round(NamedTuple):
    """Of distillation: a student's games, as batches of trees."""

    batches: list[dict[str, Any]]
    rules: Rules
    games: int
    tokens_read: int
    metrics: dict[str, float]


class Rounds(Protocol):
    def play(self, number: int, weights: dict[str, Any]) -> Round: ...


class Distillation(NamedTuple):
    # Called in a process of its own, with the rows in a batch and the device to play on.
    open_rounds: Callable[[int, str], Rounds]
    token_losses: Mapping[str, float]  # the weight of each, by the name that trees give it
    belief_features: int
    rules: Rules  # that any round may teach
