"""What a player sees and does in an episode: actions, turns and observations. Nothing here is hidden."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from zendo_rl.core.trajectory import Reply
from zendo_rl.game.world import Scene, World

BUDGET = 30
EXPERIMENT_COST = 1
MALFORMED_COST = 1
SUBMISSION_COST = 3
MAX_SUBMISSIONS = 2


Choice = Literal["experiment", "submit"]


class Example(NamedTuple):
    scene: Scene
    label: bool


@dataclass(frozen=True, slots=True)
class Experiment:
    scene: Scene
    kind: ClassVar[str] = "experiment"
    cost: ClassVar[int] = EXPERIMENT_COST


@dataclass(frozen=True, slots=True)
class Submit:
    rule: str
    kind: ClassVar[str] = "submit"
    cost: ClassVar[int] = SUBMISSION_COST


@dataclass(frozen=True, slots=True)
class Malformed:
    reason: str
    kind: ClassVar[str] = "malformed"
    cost: ClassVar[int] = MALFORMED_COST


@dataclass(frozen=True, slots=True)
class SentBack:
    """A submission that a check returned to the player, unjudged."""

    rule: str
    check: str
    reason: str
    cost: int
    kind: ClassVar[str] = "sent-back"


@dataclass(frozen=True, slots=True)
class Refusal:
    """A gate found nothing fit to deliver, which ends the game."""

    kind: ClassVar[str] = "refusal"
    cost: ClassVar[int] = 0


Action = Experiment | Submit | Malformed | SentBack | Refusal


class Guess(NamedTuple):
    """A rule that a model considered."""

    rule: str
    draws: int
    refuted: int  # by how many examples, in the model's own verdict; it stops counting at two


@dataclass(slots=True)
class Turn:
    reply: Reply
    action: Action  # the reply's, or Malformed where the game refused it
    example: Example | None = None  # the labelled experiment, or the counterexample

    @property
    def won(self) -> bool:
        return isinstance(self.action, Submit) and self.example is None


class Observation(NamedTuple):
    """All that a player may know."""

    world: World
    seeds: tuple[Example, Example]  # the positive one first
    turns: tuple[Turn, ...] = ()
    budget: int = BUDGET
    submissions_left: int = MAX_SUBMISSIONS
    forced: Choice | None = None  # the only action on offer, where a wrapper limits the choice
    notice: str = ""  # what a wrapper adds to the prompt

    @property
    def evidence(self) -> list[Example]:
        return [*self.seeds, *(turn.example for turn in self.turns if turn.example)]

    @property
    def experiments(self) -> int:
        return sum(isinstance(turn.action, Experiment) for turn in self.turns)

    @property
    def spare_experiments(self) -> int:
        """How many more experiments leave one submission affordable."""
        return (self.budget - SUBMISSION_COST) // EXPERIMENT_COST

    def after(self, turn: Turn) -> Observation:
        left = self.submissions_left - isinstance(turn.action, Submit)
        return Observation(self.world, self.seeds, (*self.turns, turn), self.budget - turn.action.cost, left)

    def history(self) -> list[Observation]:
        """What the player saw at each earlier decision, and then this."""
        return [*observations_of(self.world, self.seeds, self.turns)[:-1], self]


def observations_of(world: World, seeds: tuple[Example, Example], turns: Sequence[Turn]) -> list[Observation]:
    seen = [Observation(world, seeds)]
    for turn in turns:
        if turn.reply.forced or turn.reply.notice:
            seen[-1] = seen[-1]._replace(forced=turn.reply.forced, notice=turn.reply.notice)
        seen.append(seen[-1].after(turn))
    return seen
