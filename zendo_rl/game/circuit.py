"""Many rules as one circuit of shared gates, which labels only the scenes that are asked about."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from zendo_rl.game.evaluate import EMPTY, SceneBits
from zendo_rl.game.rules import parse_rule
from zendo_rl.game.world import World

_SHARED_GATES = 1 << 20  # remembered while building; forgetting one costs only a duplicate
_WORDS_AT_ONCE = 1 << 21  # gates times words of 64 scenes

Indices = NDArray[np.integer]


@dataclass(frozen=True)
class Circuit:
    """Gates are numbered by level, inputs first. Wire 2g is gate g, and wire 2g + 1 is its negation."""

    world: World
    wires_2G: Indices  # each gate is the conjunction of two wires
    starts: list[int]  # of each level after the inputs, and then the end
    outputs_C: Indices  # a wire for each rule

    @staticmethod
    def of(world: World, rules: Sequence[str]) -> Circuit:
        builder = _Builder()
        scenes = SceneBits(*builder.inputs(world))
        outputs = [scenes.evaluate(parse_rule(rule, world)).number for rule in rules]  # type: ignore[attr-defined]
        builder.known.clear()
        levels_G = np.asarray(builder.levels)
        order_G = levels_G.argsort(kind="stable")
        numbers_G = np.empty(len(order_G), np.int32)
        numbers_G[order_G] = np.arange(len(order_G), dtype=np.int32)
        wires_2G = _renumbered(np.asarray(builder.wires).reshape(-1, 2).T.take(order_G, axis=1), numbers_G)
        starts = np.bincount(levels_G).cumsum().tolist()
        return Circuit(world, wires_2G, starts, _renumbered(np.array(outputs, np.int32), numbers_G))

    def part(self, rules: Indices) -> Circuit:
        """Only the gates that these rules read."""
        outputs_C, needed_G = self.outputs_C[rules], np.zeros(self.starts[-1], bool)
        needed_G[: self.starts[0]] = needed_G[outputs_C >> 1] = True
        for end, start in pairwise(reversed(self.starts)):
            if len(gates := needed_G[start:end].nonzero()[0]):
                needed_G[self.wires_2G.take(gates + start, axis=1) >> 1] = True
        kept, numbers_G = needed_G.nonzero()[0], np.empty(len(needed_G), np.int32)
        numbers_G[kept] = np.arange(len(kept))
        wires_2G = _renumbered(self.wires_2G.take(kept, axis=1), numbers_G)
        starts = sorted(set(kept.searchsorted(self.starts).tolist()))
        return Circuit(self.world, wires_2G, starts, _renumbered(outputs_C, numbers_G))

    def labels(self, pieces_NS: Indices) -> NDArray[np.bool_]:
        """Labels by (scene, rule)."""
        labels_NC = np.empty((len(pieces_NS), len(self.outputs_C)), bool)
        batch = 64 * max(1, _WORDS_AT_ONCE // self.starts[-1])
        for first in range(0, len(pieces_NS), batch):
            labels_NC[first : first + batch] = self._run(pieces_NS[first : first + batch]).T
        return labels_NC

    def _run(self, pieces_NS: Indices) -> NDArray[np.bool_]:
        inputs_IW = _input_bits(self.world, pieces_NS)
        bits_G2W = np.empty((self.starts[-1], 2, inputs_IW.shape[1]), np.uint64)
        bits_G2W[: self.starts[0], 0], bits_G2W[: self.starts[0], 1] = inputs_IW, ~inputs_IW
        by_wire = bits_G2W.reshape(-1, inputs_IW.shape[1])
        for start, end in pairwise(self.starts):
            read_2GW = by_wire.take(self.wires_2G[:, start:end], axis=0)
            both_GW = read_2GW[0] & read_2GW[1]
            bits_G2W[start:end, 0], bits_G2W[start:end, 1] = both_GW, ~both_GW
        packed = by_wire.take(self.outputs_C, axis=0).view(np.uint8)
        return np.unpackbits(packed, axis=1, count=len(pieces_NS), bitorder="little").view(np.bool_)


def _renumbered(wires: Indices, numbers_G: Indices) -> Indices:
    return numbers_G[wires >> 1] << 1 | wires & 1


def _input_bits(world: World, pieces_NS: Indices) -> NDArray[np.uint64]:
    """For each slot, whether it has a piece, and then whether that has each value."""
    pieces_S1N = np.full((world.max_pieces, 1, -(-len(pieces_NS) // 64) * 64), EMPTY)
    pieces_S1N[:, 0, : len(pieces_NS)] = pieces_NS.T
    present = pieces_S1N != EMPTY
    has = [world.value(pieces_S1N, a) == np.arange(len(v))[:, None] for a, v in enumerate(world.values)]
    flags_SIN = np.concatenate([present, *has], axis=1) & present
    return np.packbits(flags_SIN, bitorder="little").view(np.uint64).reshape(-1, flags_SIN.shape[2] // 64)


class _Wire:
    """Stands in for a bit vector, so that evaluating a rule records its gates."""

    __slots__ = ("builder", "number")
    nbytes = 64

    def __init__(self, builder: _Builder, number: int) -> None:
        self.builder, self.number = builder, number

    def __and__(self, other: _Wire) -> _Wire:
        return _Wire(self.builder, self.builder.both(self.number, other.number))

    def __or__(self, other: _Wire) -> _Wire:
        return _Wire(self.builder, self.builder.both(self.number ^ 1, other.number ^ 1) ^ 1)

    def __xor__(self, other: _Wire) -> _Wire:
        both, first, second = self.builder.both, self.number, other.number
        return _Wire(self.builder, both(both(first, second) ^ 1, both(first ^ 1, second ^ 1) ^ 1))


_TRUE, _FALSE = 0, 1  # the first input is whether the first slot has a piece, as it does in every scene


class _Builder:
    def __init__(self) -> None:
        self.wires, self.levels = array("i"), array("H")
        self.known: dict[int, int] = {}

    def inputs(self, world: World) -> tuple[list, list]:
        """In the order of `_input_bits`."""
        present, has = [], []
        for _ in range(world.max_pieces):
            present.append(_Wire(self, self._gate(0, 0, 0)))
            has.append([[_Wire(self, self._gate(0, 0, 0)) for _ in names] for names in world.values])
        return present, has

    def both(self, first: int, second: int) -> int:
        if first > second:
            first, second = second, first
        if first in (_TRUE, second):
            return second
        if first in (_FALSE, second ^ 1):
            return _FALSE
        if (wire := self.known.get(key := first << 32 | second)) is None:
            if len(self.known) == _SHARED_GATES:
                self.known.clear()
            level = 1 + max(self.levels[first >> 1], self.levels[second >> 1])
            wire = self.known[key] = self._gate(first, second, level)
        return wire

    def _gate(self, first: int, second: int, level: int) -> int:
        self.wires.extend((first, second))
        self.levels.append(level)
        return len(self.wires) - 2
