"""Scripted strategies, and the player that runs them."""

import random
from collections.abc import Callable
from typing import Protocol

import numpy as np

from zendo_rl.core.trajectory import Reply
from zendo_rl.game.belief import Belief
from zendo_rl.game.dialects.base import Dialect
from zendo_rl.game.episode import Action, Experiment, Observation, Submit
from zendo_rl.game.prior import Prior
from zendo_rl.game.world import Scene, World
from zendo_rl.players.explain import explain
from zendo_rl.rollout.collector import Failure, PlayId


class Strategy(Protocol):
    """Plays one game."""

    def __call__(self, observation: Observation) -> Action: ...


StrategyFactory = Callable[[Prior, random.Random], Strategy]


class ScriptedPlayer:
    capacity = 1

    def __init__(
        self, strategy: StrategyFactory, prior: Prior, dialect: Dialect, explains: bool = False
    ) -> None:
        self.new_strategy, self.prior, self.dialect, self.explains = strategy, prior, dialect, explains
        self._strategies: dict[PlayId, Strategy] = {}
        self._answers: list[tuple[PlayId, Reply | Failure]] = []

    def ask(self, play_id: PlayId, observation: Observation) -> None:
        if play_id not in self._strategies:
            self._strategies[play_id] = self.new_strategy(self.prior, random.Random(play_id))
        action = self._strategies[play_id](observation)
        reasoning = explain(observation, action) if self.explains else ""
        self._answers.append(
            (play_id, Reply(action, self.dialect.write(action, observation.world), reasoning))
        )

    def answers(self) -> list[tuple[PlayId, Reply | Failure]]:
        answers, self._answers = self._answers, []
        return answers

    def leave(self, play_id: PlayId) -> None:
        self._strategies.pop(play_id, None)


class Reasoner:
    """What the strategies that hold a belief share."""

    def __init__(self, prior: Prior, rng: random.Random) -> None:
        self.prior, self.rng = prior, rng

    def belief(self, observation: Observation) -> Belief:
        return self.prior.belief(observation)

    def best_guess(self, belief: Belief) -> Submit:
        return Submit(self.rng.choice(belief.likeliest()).rule if len(belief) else "true")

    @staticmethod
    def most_informative(belief: Belief, candidates: list[int], rng: random.Random) -> Experiment:
        """The best of these scenes, or else one on which two live classes disagree."""
        space = belief.catalogue.space
        bits = belief.expected_bits(candidates)
        if bits.any():
            return Experiment(space.scene(candidates[int(np.argmax(bits.round(9)))]))
        first, second = (space.truth(belief.catalogue.classes[index].rule) for index in belief.alive[:2])
        return Experiment(space.draw(first ^ second, rng))


def must_submit(observation: Observation) -> bool:
    return observation.forced == "submit" or observation.spare_experiments < 1


def random_scene(world: World, rng: random.Random) -> Scene:
    return tuple(rng.randrange(world.piece_count) for _ in range(rng.randint(1, world.max_pieces)))


def one_step_edits(scene: Scene, world: World) -> list[Scene]:
    """The scene with one piece dropped, repeated or changed in one attribute, or in reverse."""
    edits = [scene[::-1]]
    for slot, piece in enumerate(scene):
        before, after = scene[:slot], scene[slot + 1 :]
        edits += [before + after, (*before, piece, piece, *after)]
        for attribute, values in enumerate(world.values):
            edits += [(*before, world.shifted(piece, attribute, by), *after) for by in range(1, len(values))]
    return [edit for edit in edits if 1 <= len(edit) <= world.max_pieces]
