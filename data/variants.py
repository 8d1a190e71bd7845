"""More games from one that was played, since playing costs more than training on the result."""

import re
from collections.abc import Container
from dataclasses import replace
from itertools import takewhile

import numpy as np

from zendo_rl.core.trajectory import Reply
from zendo_rl.game.env import ZendoTrajectory
from zendo_rl.game.episode import Example, Experiment, Submit, Turn
from zendo_rl.game.world import SIZE

_TRIES = 4


def shuffled(trajectory: ZendoTrajectory, rng: np.random.Generator) -> ZendoTrajectory:
    """The same evidence in another order, so that the order comes to mean nothing."""
    count = len(list(takewhile(lambda turn: isinstance(turn.action, Experiment), trajectory.turns)))
    return replace(
        trajectory,
        turns=[*(trajectory.turns[i] for i in rng.permutation(count).tolist()), *trajectory.turns[count:]],
    )


def renamed(
    trajectory: ZendoTrajectory, training_rules: Container[str], rng: np.random.Generator
) -> ZendoTrajectory:
    """With each attribute's values swapped about, if that makes another training rule of the hidden one."""
    hidden = trajectory.game.hidden
    world = hidden.world
    guesses = [turn.action.rule for turn in trajectory.turns if isinstance(turn.action, Submit)]
    fixed = SIZE if any("bigger" in rule for rule in [hidden.rule, *guesses]) else None
    for _ in range(_TRIES):
        names = {
            name: values[new]
            for attribute, values in enumerate(world.values)
            if attribute != fixed
            for name, new in zip(values, rng.permutation(len(values)))
        }
        if _renamed_rule(hidden.rule, names) in training_rules:
            return _with_names(trajectory, names)
    return trajectory


def _renamed_rule(rule: str, names: dict[str, str]) -> str:
    return re.sub(r"\w+", lambda word: names.get(word[0].upper(), word[0]), rule)


def _with_names(trajectory: ZendoTrajectory, names: dict[str, str]) -> ZendoTrajectory:
    game = trajectory.game
    world = game.hidden.world
    used = {piece for scene, _ in trajectory.evidence for piece in scene}
    pieces = {piece: world.piece([names.get(word, word) for word in world.words(piece)]) for piece in used}

    def example(old: Example) -> Example:
        return Example(tuple(pieces[piece] for piece in old.scene), old.label)

    def turn(old: Turn) -> Turn:
        new = old.example and example(old.example)
        action = old.action
        if isinstance(action, Submit):
            action = Submit(_renamed_rule(action.rule, names))
        elif new:
            action = Experiment(new.scene)
        return Turn(Reply(action), action, new)

    hidden = replace(game.hidden, rule=_renamed_rule(game.hidden.rule, names))
    seeds = example(game.seeds[0]), example(game.seeds[1])
    return replace(
        trajectory, game=replace(game, hidden=hidden, seeds=seeds), turns=list(map(turn, trajectory.turns))
    )
