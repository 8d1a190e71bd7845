"""What happens in a game: actions, turns, what a player sees, and the finished record."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from zendo_rl.game.world import Scene, World

BUDGET = 30
EXPERIMENT_COST = 1
MALFORMED_COST = 1
SUBMISSION_COST = 3
MAX_SUBMISSIONS = 2

# The one way to lose without a move. Long games are the hard ones, so excusing them would flatter.
OUT_OF_CONTEXT = "the game outgrew the model's context"

Outcome = Literal["win", "loss", "unfinished"]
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


@dataclass(frozen=True, slots=True)
class Say:
    """A reply to another game than Zendo, which reads the text itself."""

    kind: ClassVar[str] = "say"
    cost: ClassVar[int] = 0


Action = Experiment | Submit | Malformed | SentBack | Refusal | Say


class Tokens(NamedTuple):
    """A local model's reply, exactly as sampled. Training uses these very ids."""

    ids: list[int]  # the whole context, ending with the reply
    positions: list[int]  # where in `ids` the model chose; the rest was given to it
    logprobs: list[float]  # of those choices
    answer_start: int  # where in `ids` the answer begins, after any reasoning
    supports: dict[int, list[int]]  # by position, the tokens that a grammar allowed there


class Guess(NamedTuple):
    """A rule that a model considered."""

    rule: str
    draws: int
    refuted: int  # by how many examples, in the model's own verdict; it stops counting at two


@dataclass(slots=True)
class Reply:
    action: Action
    text: str = ""  # the answer, without the reasoning
    reasoning: str = ""
    cut: bool = False  # it was stopped at a token limit
    usage: tuple[int, int] | None = None  # prompt and completion tokens
    tokens: Tokens | None = None
    # Set by wrappers around the player:
    guesses: tuple[Guess, ...] = ()  # the best first
    forced: Choice | None = None  # as in the observation it answered
    notice: str = ""  # likewise
    rejected: tuple[Reply, ...] = ()  # candidates that a gate threw away
    note: str = ""  # doubts for a person, never shown to the player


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
        return [*_observations(self.world, self.seeds, self.turns)[:-1], self]


def _observations(world: World, seeds: tuple[Example, Example], turns: Sequence[Turn]) -> list[Observation]:
    seen = [Observation(world, seeds)]
    for turn in turns:
        if turn.reply.forced or turn.reply.notice:
            seen[-1] = seen[-1]._replace(forced=turn.reply.forced, notice=turn.reply.notice)
        seen.append(seen[-1].after(turn))
    return seen


@dataclass(frozen=True, slots=True)
class RuleClass:
    """All the rules that label a world's scenes alike, named by one of them."""

    rule: str
    world: World
    tier: str
    family: str
    split: str  # train, dev, sealed or held-out


@dataclass(frozen=True, slots=True)
class Game:
    """A game before it is played. Only the environment may hold one."""

    id: str
    hidden: RuleClass
    seeds: tuple[Example, Example]
    seed: int  # of the stream that draws counterexamples


@dataclass(slots=True)
class Episode:
    game: Game
    turns: Sequence[Turn]
    outcome: Outcome
    error: str = ""  # why it is unfinished, or OUT_OF_CONTEXT

    @property
    def won(self) -> bool:
        return self.outcome == "win"

    @property
    def evidence(self) -> list[Example]:
        return Observation(self.game.hidden.world, self.game.seeds, tuple(self.turns)).evidence

    @property
    def first_submission(self) -> int | None:
        return next((i for i, turn in enumerate(self.turns) if isinstance(turn.action, Submit)), None)

    def observations(self) -> list[Observation]:
        """What the player saw before each turn, and then at the end."""
        return _observations(self.game.hidden.world, self.game.seeds, self.turns)
