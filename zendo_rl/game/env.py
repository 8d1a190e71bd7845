"""The referee: the only holder of the hidden rule."""

import random
from typing import Any, Protocol

from zendo_rl.errors import UserError
from zendo_rl.game.episode import (
    OUT_OF_CONTEXT,
    SUBMISSION_COST,
    Episode,
    Example,
    Experiment,
    Game,
    Malformed,
    Observation,
    Outcome,
    Refusal,
    Reply,
    Submit,
    Turn,
)
from zendo_rl.game.space import space_of


class Env(Protocol):
    """What the collector needs of a game."""

    @property
    def outcome(self) -> Outcome | None:
        """None while the game goes on."""

    def observe(self) -> Any: ...

    def step(self, reply: Reply) -> None: ...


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

    def episode(self, error: str = "") -> Episode:
        stopped: Outcome = "loss" if error == OUT_OF_CONTEXT else "unfinished"
        return Episode(self.game, self._seen.turns, self.outcome or stopped, error)
