"""Whether rules are the same class, even when they come from different worlds."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cache, lru_cache
from hashlib import sha256

import numpy as np

from zendo_rl.game.evaluate import EMPTY, SceneBits
from zendo_rl.game.rules import parse_rule
from zendo_rl.game.space import space_of
from zendo_rl.game.world import World


@cache
def shared_world(first: World, second: World) -> World | None:
    """The scenes that exist in both."""
    values = tuple(tuple(name for name in a if name in b) for a, b in zip(first.values, second.values))
    pieces = min(first.max_pieces, second.max_pieces)
    return World(values, pieces, first.ordered or second.ordered) if all(values) else None


@cache
def _unordered(world: World) -> World:
    return replace(world, ordered=False)


@cache
def _scenes_of(shared: World, world: World) -> SceneBits:
    space = space_of(shared)
    if shared.values == world.values:
        return space.bits
    pieces = [world.piece(shared.words(piece)) for piece in range(shared.piece_count)]
    return SceneBits.of(world, np.array([*pieces, EMPTY])[space.pieces_NS])


@lru_cache(maxsize=1 << 20)  # the largest prior, in each world that it shares with the benchmark
def class_key(rule: str, world: World, shared: World) -> int | None:
    """Equal for rules that label the shared scenes alike, in any process. None if constant there."""
    truth = _scenes_of(shared, world).evaluate(parse_rule(rule, world))
    return None if space_of(shared).is_constant(truth) else int.from_bytes(sha256(truth.data).digest()[:16])


class ClassSet:
    """Rules, looked up by class and not by text."""

    def __init__(self, rules: Iterable[tuple[str, World]]) -> None:
        self._rules: dict[World, set[str]] = defaultdict(set)
        for rule, world in rules:
            self._rules[world].add(rule)
        self._keys: dict[tuple[World, World], set[int | None]] = {}

    def holds(self, rule: str, world: World) -> bool:
        return rule in self._rules.get(world, ()) or any(self._holds(own, rule, world) for own in self._rules)

    def _holds(self, own: World, rule: str, world: World) -> bool:
        shared = shared_world(own, world)
        if shared is None:
            return False
        # One order of each scene tells most rules apart, and those scenes are several times fewer.
        if shared.ordered and not world.ordered and not self._agrees(own, rule, world, _unordered(shared)):
            return False
        return self._agrees(own, rule, world, shared)

    def _agrees(self, own: World, rule: str, world: World, scenes: World) -> bool:
        if (own, scenes) not in self._keys:
            self._keys[own, scenes] = {class_key(member, own, scenes) for member in self._rules[own]} - {None}
        return class_key(rule, world, scenes) in self._keys[own, scenes]
