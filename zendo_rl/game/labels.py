"""The labels that many rules give to scenes: all kept where they fit, and otherwise worked out on demand."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from zendo_rl.game.circuit import Circuit
from zendo_rl.game.evaluate import Bits
from zendo_rl.game.space import SceneSpace

MAX_TABLE_BYTES = 1 << 28
_RECENT_BYTES = 1 << 26

Flags = NDArray[np.bool_]
Chosen = NDArray[np.intp] | None  # positions among the rules, or all of them


class LabelTable:
    """A bit for every scene and rule."""

    def __init__(self, space: SceneSpace, count: int) -> None:
        # One row holds 64 scenes for all classes, so an update reads adjacent memory.
        self._labels_WC = np.empty((len(space.bits.every), count), np.uint64)

    def put(self, position: int, truth: Bits) -> None:
        self._labels_WC[:, position] = truth

    def labels(self, scenes: Sequence[int], rules: Chosen) -> Flags:
        scenes_S = np.asarray(scenes, dtype=np.uint64)
        rows = scenes_S >> 6
        words = self._labels_WC[rows] if rules is None else self._labels_WC[rows[:, None], rules]
        return words & (1 << (scenes_S & 63))[:, None] != 0

    recurring_labels = labels


class LabelCircuit:
    """The same answers, in memory that doesn't grow with the world."""

    def __init__(self, space: SceneSpace, rules: Sequence[str]) -> None:
        self._pieces_NS, self._count = space.pieces_NS, len(rules)
        self._circuit = Circuit.of(space.world, rules)
        self._part = lru_cache(maxsize=4)(lambda rules: self._circuit.part(np.frombuffer(rules, np.intp)))
        self._recent: dict[int, NDArray[np.uint8]] = {}  # by scene, every rule's label, packed

    def labels(self, scenes: Sequence[int], rules: Chosen) -> Flags:
        circuit = self._circuit if rules is None else self._part(np.asarray(rules, np.intp).tobytes())
        return circuit.labels(self._pieces_NS[np.asarray(scenes, np.intp)])

    def recurring_labels(self, scenes: Sequence[int], rules: Chosen) -> Flags:
        """For a game's evidence, which is asked about again at every turn."""
        if len(self._recent) * (self._count // 8 + 256) > _RECENT_BYTES:
            self._recent.clear()
        if new := [scene for scene in scenes if scene not in self._recent]:
            self._recent.update(zip(new, np.packbits(self.labels(new, None), axis=1)))
        packed = np.array([self._recent[scene] for scene in scenes])
        labels_SC = np.unpackbits(packed, axis=1, count=self._count).view(np.bool_)
        return labels_SC if rules is None else labels_SC.take(rules, axis=1)
