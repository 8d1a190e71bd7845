"""The referee: the only holder of the hidden rule."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from zendo_rl.core.trajectory import Outcome, Reply, Trajectory, outcome_when_stopped
from zendo_rl.errors import UserError
from zendo_rl.game.episode import (
    Action,
    Example,
    Experiment,
    Malformed,
    Observation,
    Refusal,
    Submit,
    Turn,
    first_observation,
)
from zendo_rl.game.rules import RuleClass
from zendo_rl.game.settings import STANDARD, GameSettings
from zendo_rl.game.space import space_of


@dataclass(frozen=True, slots=True)
class Game:
    """A game before it is played. Only the environment may hold one."""

    id: str
    hidden: RuleClass
    seeds: tuple[Example, Example]
    seed: int  # of the stream that draws counterexamples
    settings: GameSettings = STANDARD

    def start(self) -> ZendoEnv:
        return ZendoEnv(self)

    def observations(self, turns: Sequence[Turn]) -> list[Observation]:
        """What the player saw before each turn, and then at the end."""
        return first_observation(self.hidden.world, self.seeds, self.settings).through(turns)


@dataclass(slots=True)
class ZendoTrajectory(Trajectory[Game, Turn]):
    """A Trajectory, with two ways to read Zendo's turns. It holds nothing more."""

    @property
    def evidence(self) -> list[Example]:
        return Observation(self.game.hidden.world, self.game.seeds, tuple(self.turns)).evidence

    @property
    def first_submission(self) -> int | None:
        return next((i for i, turn in enumerate(self.turns) if isinstance(turn.action, Submit)), None)


class ZendoEnv:
    def __init__(self, game: Game) -> None:
        self.game = game
        self.outcome: Outcome | None = None
        self._space = space_of(game.hidden.world)
        self._truth = self._space.truth(game.hidden.rule)
        self._seen = first_observation(game.hidden.world, game.seeds, game.settings)

    def observe(self) -> Observation:
        return self._seen

    def step(self, reply: Reply) -> None:
        try:
            turn = Turn(reply, reply.action, self._answer(reply))
        except UserError as illegal:
            turn = Turn(reply, Malformed(str(illegal)))
        self._seen = self._seen.after(turn)
        if turn.won:
            self.outcome = "win"
        elif (
            not self._seen.submissions_left
            or self._seen.budget < self.game.settings.submission_cost
            or isinstance(turn.action, Refusal)
        ):
            self.outcome = "loss"

    def _answer(self, reply: Reply) -> Example | None:
        match reply.action:
            case Experiment(scene):
                self._space.world.check_size(len(scene))
            case Submit(rule):
                disagreement = self._space.evaluate(rule) ^ self._truth
                if not disagreement.any():
                    return None
                rng = random.Random(self.game.seed + self._seen.submissions_left)
                scene = self._space.draw(disagreement, rng)
            case _:
                return None
        return Example(scene, self._space.label(self._truth, scene))

    def trajectory(self, error: str = "") -> ZendoTrajectory:
        return ZendoTrajectory(
            self.game, self._seen.turns, self.outcome or outcome_when_stopped(error), error
        )


class ForcedSubmission(ZendoEnv):
    """A game taken up where `seen` has it. The player must submit, and has one reply to do it."""

    def __init__(
        self, game: Game, seen: Observation, answers: dict[Action, Example | None] | None = None
    ) -> None:
        """The draws from one state share `answers`, since they mostly repeat a few rules."""
        super().__init__(game)
        self._seen, self._answers = seen, {} if answers is None else answers

    def _answer(self, reply: Reply) -> Example | None:
        if reply.action not in self._answers:
            self._answers[reply.action] = super()._answer(reply)
        return self._answers[reply.action]

    def observe(self) -> Observation:
        return self._seen._replace(forced="submit")

    def step(self, reply: Reply) -> None:
        super().step(reply)
        self.outcome = self.outcome or "loss"
