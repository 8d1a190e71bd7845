"""What a player sees and does in an episode: actions, turns and observations. Nothing here is hidden."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple

from zendo_rl.core.trajectory import Reply
from zendo_rl.game.settings import STANDARD, GameSettings
from zendo_rl.game.world import Scene, World

Choice = Literal["experiment", "submit"]


class Example(NamedTuple):
    scene: Scene
    label: bool


@dataclass(frozen=True, slots=True)
class Experiment:
    scene: Scene
    kind: ClassVar[str] = "experiment"


@dataclass(frozen=True, slots=True)
class Submit:
    rule: str
    kind: ClassVar[str] = "submit"


@dataclass(frozen=True, slots=True)
class Malformed:
    reason: str
    submits: bool = field(default=False, compare=False)  # it began as a submission
    kind: ClassVar[str] = "malformed"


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


Action = Experiment | Submit | Malformed | SentBack | Refusal


def cost_of(action: Action, settings: GameSettings) -> int:
    if isinstance(action, Experiment):
        return settings.experiment_cost
    if isinstance(action, Submit):
        return settings.submission_cost
    if isinstance(action, Malformed):
        return settings.malformed_cost
    return action.cost if isinstance(action, SentBack) else 0


class Guess(NamedTuple):
    """A rule that a model considered."""

    rule: str
    draws: int
    refuted: int  # by how many examples, in the model's own verdict, before it stopped asking


@dataclass(slots=True)
class Turn:
    reply: Reply
    action: Action  # the reply's, or Malformed where the game refused it
    example: Example | None = None  # the labelled experiment, or the counterexample

    @property
    def won(self) -> bool:
        return isinstance(self.action, Submit) and self.example is None

    @property
    def chose_to_submit(self) -> bool:
        """Also where its rule didn't parse."""
        said = self.reply.action
        return isinstance(said, Submit) or (isinstance(said, Malformed) and said.submits)


class Observation(NamedTuple):
    """All that a player may know."""

    world: World
    seeds: tuple[Example, Example]  # the positive one first
    turns: tuple[Turn, ...] = ()
    budget: int = STANDARD.budget  # what is left of it
    submissions_left: int = STANDARD.submissions
    forced: Choice | None = None  # the only action on offer, where a wrapper limits the choice
    notice: str = ""  # what a wrapper adds to the prompt
    settings: GameSettings = STANDARD

    @property
    def evidence(self) -> list[Example]:
        return [*self.seeds, *(turn.example for turn in self.turns if turn.example)]

    @property
    def experiments(self) -> int:
        return sum(isinstance(turn.action, Experiment) for turn in self.turns)

    @property
    def spare_experiments(self) -> int:
        """How many more experiments leave one submission affordable."""
        return (self.budget - self.settings.submission_cost) // self.settings.experiment_cost

    @property
    def is_last_call(self) -> bool:
        """One more experiment would leave some submission unaffordable."""
        prices = self.settings
        return self.budget - prices.experiment_cost < prices.submission_cost * self.submissions_left

    @property
    def has_submitted(self) -> bool:
        return self.submissions_left < self.settings.submissions

    @property
    def has_second_chance(self) -> bool:
        """A wrong submission now would leave another."""
        return self.submissions_left > 1 and self.budget >= 2 * self.settings.submission_cost

    def after(self, turn: Turn) -> Observation:
        budget = self.budget - cost_of(turn.action, self.settings)
        left = self.submissions_left - isinstance(turn.action, Submit)
        return Observation(self.world, self.seeds, (*self.turns, turn), budget, left, None, "", self.settings)

    def history(self) -> list[Observation]:
        """What the player saw at each earlier decision, and then this."""
        return [*first_observation(self.world, self.seeds, self.settings).through(self.turns)[:-1], self]

    def through(self, turns: Sequence[Turn]) -> list[Observation]:
        """This, and what the player saw after each of these turns."""
        seen = [self]
        for turn in turns:
            if turn.reply.forced or turn.reply.notice:
                seen[-1] = seen[-1]._replace(forced=turn.reply.forced, notice=turn.reply.notice)
            seen.append(seen[-1].after(turn))
        return seen


def first_observation(world: World, seeds: tuple[Example, Example], settings: GameSettings) -> Observation:
    return Observation(world, seeds, (), settings.budget, settings.submissions, settings=settings)
