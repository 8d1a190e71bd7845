"""The referee: the only holder of the hidden rule."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from zendo_rl.core.trajectory import OUT_OF_CONTEXT, Outcome, Reply
from zendo_rl.errors import UserError
from zendo_rl.game.episode import (
    SUBMISSION_COST,
    Example,
    Experiment,
    Malformed,
    Observation,
    Refusal,
    Submit,
    Turn,
    observations_of,
)
from zendo_rl.game.rules import RuleClass
from zendo_rl.game.space import space_of


@dataclass(frozen=True, slots=True)
class Game:
    """A game before it is played. Only the environment may hold one."""

    id: str
    hidden: RuleClass
    seeds: tuple[Example, Example]
    seed: int  # of the stream that draws counterexamples


@dataclass(slots=True)
class ZendoTrajectory:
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
        return observations_of(self.game.hidden.world, self.game.seeds, self.turns)


class ZendoEnv:
    def __init__(self, game: Game) -> None:
        self.game = game
        self.outcome: Outcome | None = None
        self._space = space_of(game.hidden.world)
        self._truth = self._space.truth(game.hidden.rule)
        self._seen = Observation(game.hidden.world, game.seeds)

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
            or self._seen.budget < SUBMISSION_COST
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
        stopped: Outcome = "loss" if error == OUT_OF_CONTEXT else "unfinished"
        return ZendoTrajectory(self.game, self._seen.turns, self.outcome or stopped, error)
