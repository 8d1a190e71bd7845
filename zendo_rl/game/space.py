"""Every scene of a world, numbered, for exact verdicts and exact draws."""

import math
import random
from collections.abc import Iterable
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

from zendo_rl.errors import UserError
from zendo_rl.game.evaluate import EMPTY, Bits, SceneBits, pack
from zendo_rl.game.rules import parse_rule
from zendo_rl.game.world import Scene, World

MAX_SCENES = 2_000_000
MAX_FEATURE_BITS = 4_000_000_000  # one is kept for each scene, slot and value
MAX_SLOTS = 8  # a verdict unrolls slots ** quantifiers cases


def check_enumerable(world: World) -> None:
    sizes = range(1, world.max_pieces + 1)
    if world.max_pieces > MAX_SLOTS or sum(map(world.scenes_of_size, sizes)) > MAX_SCENES:
        raise UserError(
            f"the world is too large to enumerate: the limit is {MAX_SCENES:,} scenes "
            f"and {MAX_SLOTS} pieces a scene"
        )
    if sum(map(world.scenes_of_size, sizes)) * world.max_pieces * len(world.vocabulary) > MAX_FEATURE_BITS:
        raise UserError(
            f"the world has too many values: scenes times max_pieces times values is limited to "
            f"{MAX_FEATURE_BITS:,}"
        )


class SceneSpace:
    """Scenes are numbered by size, then with the last piece changing slowest."""

    def __init__(self, world: World) -> None:
        check_enumerable(world)
        self.world = world
        blocks = _scenes_by_size(world)
        self.starts = np.cumsum([0, *map(len, blocks)]).tolist()
        self.size: int = self.starts[-1]
        self.pieces_NS = np.full((self.size, world.max_pieces), EMPTY, blocks[0].dtype, order="F")
        chance_N = np.empty(self.size)
        for start, block in zip(self.starts, blocks):
            rows, size = slice(start, start + len(block)), block.shape[1]
            self.pieces_NS[rows, :size] = block
            orderings = 1 if world.ordered else _orderings(block)
            chance_N[rows] = orderings / world.piece_count**size / world.max_pieces
        self.bits = SceneBits.of(world, self.pieces_NS)
        # Scenes have few distinct chances, so summing over a set of them is a few bit counts.
        self._chances_G = np.unique(chance_N)
        self._groups_GW = np.stack([pack(chance_N == chance) for chance in self._chances_G])
        self._group_sizes_G = self._group_counts(self.bits.every)
        self.index = lru_cache(maxsize=1 << 17)(self._index)
        self.truth = lru_cache(maxsize=2**28 // self.bits.every.nbytes)(self.evaluate)

    def evaluate(self, rule: str) -> Bits:
        """The rule's label for every scene. `truth` is the same, remembered, for rules that recur."""
        return self.bits.evaluate(parse_rule(rule, self.world))

    def _index(self, scene: Scene) -> int:
        if self.world.ordered:
            rank = sum(piece * self.world.piece_count**slot for slot, piece in enumerate(scene))
        else:
            rank = sum(math.comb(piece + slot, slot + 1) for slot, piece in enumerate(sorted(scene)))
        return self.starts[len(scene) - 1] + rank

    def scene(self, index: int) -> Scene:
        return tuple(piece for piece in self.pieces_NS[index].tolist() if piece != EMPTY)

    def label(self, truth: Bits, scene: Scene) -> bool:
        index = self.index(scene)
        return bool(truth.item(index >> 6) >> (index & 63) & 1)

    def contradicted(self, rule: str, evidence: Iterable[tuple[Scene, bool]]) -> tuple[Scene, bool] | None:
        """The first example that the rule labels wrongly."""
        truth = self.evaluate(rule)
        return next((example for example in evidence if self.label(truth, example[0]) != example[1]), None)

    def complement(self, scenes: Bits) -> Bits:
        return self.bits.every ^ scenes

    def is_constant(self, truth: Bits) -> bool:
        return not truth.any() or not self.complement(truth).any()

    def _group_counts(self, scenes: Bits) -> NDArray[np.uint32]:
        return np.bitwise_count(self._groups_GW & scenes).sum(axis=1, dtype=np.uint32)

    def chance(self, scenes: Bits) -> float:
        """The chance of these scenes, when a size and then each piece is drawn uniformly."""
        return float((self._group_counts(scenes) * self._chances_G).sum())

    def chances(self, scenes: Bits) -> tuple[float, float]:
        """Of these scenes, and of all others."""
        inside_G = self._group_counts(scenes)
        outside_G = self._group_sizes_G - inside_G
        return float((inside_G * self._chances_G).sum()), float((outside_G * self._chances_G).sum())

    def draw(self, scenes: Bits, rng: random.Random) -> Scene:
        """Draw from that distribution, restricted to these scenes."""
        return self._draw(scenes, self._group_counts(scenes), rng)

    def draw_either_side(self, scenes: Bits, rng: random.Random) -> tuple[Scene, Scene]:
        """One of these scenes, and one of all others."""
        inside_G = self._group_counts(scenes)
        outside_G = self._group_sizes_G - inside_G
        return self._draw(scenes, inside_G, rng), self._draw(self.complement(scenes), outside_G, rng)

    def _draw(self, scenes: Bits, counts_G: NDArray[np.uint32], rng: random.Random) -> Scene:
        (group,) = rng.choices(self._groups_GW, (counts_G * self._chances_G).tolist())
        members = group & scenes
        running = np.bitwise_count(members).cumsum(dtype=np.int32)
        rank = int(rng.random() * running.item(-1))
        word = int(running.searchsorted(rank, side="right"))
        bits = members.item(word)
        for _ in range(running.item(word) - rank - 1):
            bits ^= 1 << (bits.bit_length() - 1)
        return self.scene(word * 64 + bits.bit_length() - 1)


@cache
def space_of(world: World) -> SceneSpace:
    return SceneSpace(world)


def _scenes_by_size(world: World) -> list[NDArray[np.integer]]:
    pieces = np.arange(world.piece_count, dtype=np.min_scalar_type(-world.piece_count - 1))
    blocks = [pieces[:, None]]
    for _ in range(world.max_pieces - 1):
        shorter = blocks[-1]
        # Unordered scenes are kept sorted, so a piece extends only the scenes that end at or below it.
        last = np.full_like(pieces, pieces[-1]) if world.ordered else pieces
        ends = shorter[:, -1].searchsorted(last, side="right")
        blocks.append(np.column_stack([np.concatenate([shorter[:end] for end in ends]), pieces.repeat(ends)]))
    return blocks


def _orderings(sorted_NS: NDArray[np.integer]) -> NDArray[np.int64]:
    orderings = np.full(len(sorted_NS), math.factorial(sorted_NS.shape[1]))
    run = np.ones_like(orderings)
    for before, after in zip(sorted_NS.T, sorted_NS.T[1:]):
        run = np.where(before == after, run + 1, 1)
        orderings //= run
    return orderings
