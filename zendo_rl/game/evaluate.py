"""Label many scenes at once: one bit a scene, with quantifiers unrolled over slots."""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import cache, reduce
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zendo_rl.errors import UserError
from zendo_rl.game.rules import RELATIONS, Node, Rule
from zendo_rl.game.world import SIZE, Scene, World

Bits = NDArray[np.uint64]
EMPTY = -1  # a slot without a piece
MAX_CASES = 100_000
MAX_MEMO_BYTES = 1 << 28  # of parts kept during one evaluation; the rest are computed again
_LOOKED_UP = frozenset({"equal", *RELATIONS})

Number = int | list[Bits]  # a count is, for each n from 0, the scenes where it is over n


def pack(flags: NDArray[np.bool_]) -> Bits:
    packed = np.packbits(flags, bitorder="little")
    return np.pad(packed, (0, -len(packed) % 8)).view(np.uint64)


def unpack(bits: Bits, count: int) -> NDArray[np.bool_]:
    return np.unpackbits(bits.view(np.uint8), count=count, bitorder="little").view(np.bool_)


class SceneBits:
    """Scenes as bit vectors: one for each slot, and one for each (slot, attribute, value)."""

    def __init__(self, present: list[Bits], has: list[list[list[Bits]]]) -> None:
        self.present, self.has = present, has
        self.every = present[0]
        self.none = self.every ^ self.every
        self.absent = [self.every ^ filled for filled in present]
        self.alike, self.bigger = cache(self._alike), cache(self._bigger)

    @staticmethod
    def of(world: World, pieces_NS: NDArray[np.integer]) -> SceneBits:
        present = [pack(column != EMPTY) for column in pieces_NS.T]
        has = [
            [
                [pack(values == value) & filled for value in range(len(names))]
                for attribute, names in enumerate(world.values)
                for values in [world.value(column, attribute)]
            ]
            for column, filled in zip(pieces_NS.T, present)
        ]
        return SceneBits(present, has)

    def _alike(self, attribute: int, first: int, second: int) -> Bits:
        if first == second:
            return self.every
        return reduce(
            operator.or_, map(operator.and_, self.has[first][attribute], self.has[second][attribute])
        )

    def _bigger(self, first: int, second: int) -> Bits:
        if first == second:
            return self.none
        smaller = accumulate(self.has[second][SIZE], operator.or_)
        return reduce(operator.or_, map(operator.and_, self.has[first][SIZE][1:], smaller), self.none)

    def evaluate(self, rule: Rule) -> Bits:
        return _Evaluation(self).value(rule.tree, ())


def label_scenes(rule: Rule, world: World, scenes: Sequence[Scene]) -> list[bool]:
    """Label these scenes alone, which works in a world of any size."""
    if not scenes:
        return []
    slots = max(map(len, scenes))
    if slots ** max(2, rule.depth) > MAX_CASES:  # counting alone takes slots ** 2 steps
        raise UserError(
            f"{slots} pieces are too many: pieces to the power of nested quantifiers is limited to "
            f"{MAX_CASES:,}"
        )
    pieces_NS = np.array([scene + (EMPTY,) * (slots - len(scene)) for scene in scenes])
    return unpack(SceneBits.of(world, pieces_NS).evaluate(rule), len(scenes)).tolist()


class _Evaluation:
    """`slots[level]` is the slot that each bound variable names."""

    def __init__(self, scenes: SceneBits) -> None:
        self.scenes = scenes
        self.memo: dict[tuple[int, ...], Any] = {}
        self.room = MAX_MEMO_BYTES // scenes.every.nbytes  # in vectors

    def value(self, node: Node, slots: tuple[int, ...]) -> Any:
        # What reads every variable in scope is asked for once only, so keeping it would waste memory.
        if len(node.free) == len(slots) or len(node.free) > 2 or node.op in _LOOKED_UP:
            return self.compute(node, slots)
        key = (id(node), *(slots[level] for level in node.free))
        if key in self.memo:
            return self.memo[key]
        value = self.compute(node, slots)
        if self.room > 0:
            self.memo[key] = value
            self.room -= len(value) if isinstance(value, list) else 1
        return value

    def compute(self, node: Node, slots: tuple[int, ...]) -> Any:
        scenes, args = self.scenes, node.args
        match node.op:
            case "equal":
                return self.equal(args[0], args[1], args[2], slots)
            case "and":
                return self.all_of(self.value(part, slots) for part in args)
            case "or":
                return self.any_of(self.value(part, slots) for part in args)
            case "not":
                return self.negate(self.value(args[0], slots))
            case "implies":
                return self.any_of((self.negate(self.value(args[0], slots)), self.value(args[1], slots)))
            case "exists":
                return self.any_of(self.fitting(args[0], slots))
            case "forall":
                return self.all_of(
                    self.any_of((absent, self.value(args[0], (*slots, slot))))
                    for slot, absent in enumerate(scenes.absent)
                )
            case "count":
                return self.count(self.fitting(args[0], slots))
            case "number":
                return args[0]
            case "compare":
                return self.compare(args[0], self.value(args[1], slots), self.value(args[2], slots))
            case "even" | "odd":
                odd = self.odd(self.value(args[0], slots))
                return odd if node.op == "odd" else self.negate(odd)
            case "constant":
                return scenes.every if args[0] else scenes.none
        return self.relation(node.op, slots[args[0]], slots[args[1]])

    def relation(self, op: str, first: int, second: int) -> Bits:
        if op == "bigger":
            return self.scenes.bigger(first, second)
        holds = {"distinct": first != second, "left_of": first < second, "adjacent": abs(first - second) == 1}
        return self.scenes.every if holds[op] else self.scenes.none

    def equal(self, attribute: int, left: Node, right: Node, slots: tuple[int, ...]) -> Bits:
        if left.op == "value":
            left, right = right, left
        if left.op == "value":
            return self.scenes.every if left == right else self.scenes.none
        slot = slots[left.args[0]]
        if right.op == "value":
            return self.scenes.has[slot][attribute][right.args[0]]
        return self.scenes.alike(attribute, *sorted((slot, slots[right.args[0]])))

    def fitting(self, body: Node, slots: tuple[int, ...]) -> Iterable[Bits]:
        for slot, present in enumerate(self.scenes.present):
            yield self.all_of((present, self.value(body, (*slots, slot))))

    def count(self, fitting: Iterable[Bits]) -> list[Bits]:
        over: list[Bits] = []
        for fits in fitting:
            if fits is not self.scenes.none:
                raised = [fits, *(scenes & fits for scenes in over)]
                for n in range(1, len(over)):
                    raised[n] |= over[n]
                over = [over[0] | fits, *raised[1:]] if over else raised
        return over

    def over(self, number: Number, bound: int) -> Bits:
        if isinstance(number, int):
            return self.scenes.every if number > bound else self.scenes.none
        return self.scenes.every if bound < 0 else number[bound] if bound < len(number) else self.scenes.none

    def less(self, left: Number, right: Number) -> Bits:
        if isinstance(left, int):
            return self.over(right, left)
        if isinstance(right, int):
            return self.negate(self.over(left, right - 1))
        return self.any_of(more & self.negate(self.over(left, n)) for n, more in enumerate(right))

    def compare(self, op: str, left: Number, right: Number) -> Bits:
        if op in ("<", ">"):
            return self.less(left, right) if op == "<" else self.less(right, left)
        excluded = {"<=": [(right, left)], ">=": [(left, right)], "=": [(left, right), (right, left)]}[op]
        return self.negate(self.any_of(self.less(*pair) for pair in excluded))

    def odd(self, number: Number) -> Bits:
        if isinstance(number, int):
            return self.over(number % 2, 0)
        return reduce(operator.xor, number, self.scenes.none)

    def negate(self, bits: Bits) -> Bits:
        every, none = self.scenes.every, self.scenes.none
        return none if bits is every else every if bits is none else every ^ bits

    def all_of(self, parts: Iterable[Bits]) -> Bits:
        return _fold(operator.and_, operator.iand, parts, neutral=self.scenes.every, final=self.scenes.none)

    def any_of(self, parts: Iterable[Bits]) -> Bits:
        return _fold(operator.or_, operator.ior, parts, neutral=self.scenes.none, final=self.scenes.every)


def _fold(op: Callable, in_place: Callable, parts: Iterable[Bits], neutral: Bits, final: Bits) -> Bits:
    """Combine the parts in one scratch vector. Constants are known by identity, and cost nothing."""
    result, scratch = neutral, None
    for part in parts:
        if part is final:
            return final
        if result is neutral:
            result = part
        elif part is not neutral:
            result = scratch = op(result, part) if scratch is None else in_place(scratch, part)
    return result
