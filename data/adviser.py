"""A teacher that knows no family: what the exact belief makes of any evidence, as distributions."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import batched
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax

from zendo_rl.errors import UserError
from zendo_rl.game.belief import Catalogue
from zendo_rl.game.episode import Example
from zendo_rl.game.evaluate import unpack
from zendo_rl.game.world import Scene

MAX_TABLE_BYTES = 1 << 31
ALIVE, NEAR = 24, 8  # classes sampled for each belief: those that fit, and those that one example refutes

_DOUBT = 0.1  # the near classes' share when choosing experiments, so that a student goes on confirming
_PIECE_COST = 0.06  # in bits, since small scenes are easier to reason from
_PIECE_SHARPNESS, _END_SHARPNESS = 12.0, 30.0
_MAX_COPIES = 3  # of a piece, when looking ahead: one alone says nothing of "exactly two"
# A student can't tell exactly when the belief settles, so it is taught to linger a little.
_STOP_CHANCE, _STOP_AT, _STOP_WIDTH = 0.6, 0.92, 0.02

Floats = NDArray[np.float32]


class Beliefs(NamedTuple):
    """A weighted sample of the belief after the seeds, and after each later example."""

    classes_DK: NDArray[np.intp]  # the last NEAR are near classes
    posterior_DK: Floats
    doubting_DK: Floats  # with some weight on the near classes
    top_D: Floats  # the largest posterior

    @property
    def stop_D(self) -> Floats:
        """The chance with which to submit."""
        return _STOP_CHANCE * expit((self.top_D - _STOP_AT) / _STOP_WIDTH)


class Adviser:
    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue, self.space = catalogue, catalogue.space
        space, classes = self.space, catalogue.classes
        if space.size * len(classes) // 8 > MAX_TABLE_BYTES:
            raise UserError(f"to distil, classes times scenes is limited to {8 * MAX_TABLE_BYTES:,}")
        # A row holds one scene's label under every class, so that an example updates a belief at once.
        self._table_SB = np.empty((space.size, -(-len(classes) // 8)), np.uint8)
        for column, eight in enumerate(batched(classes, 8)):
            labels = [unpack(space.evaluate(cls.rule), space.size).view(np.uint8) for cls in eight]
            self._table_SB[:, column] = sum(flags * np.uint8(1 << bit) for bit, flags in enumerate(labels))
        self._extensions = lru_cache(maxsize=1 << 16)(self._find_extensions)
        # Every experiment begins with the same choice, which is quicker to read by class.
        self._openings_CS = self.labels(self._extensions(())[None], np.arange(len(classes))[None])[0].T.copy()

    def labels(self, scenes_PS: NDArray[np.integer], classes_PK: NDArray[np.intp]) -> NDArray[np.bool_]:
        """For each P, by scene and class."""
        cells = (scenes_PS * self._table_SB.shape[1])[:, :, None] + (classes_PK >> 3)[:, None]
        return self._table_SB.take(cells) & (1 << (classes_PK & 7)).astype(np.uint8)[:, None] != 0

    def beliefs(self, evidence: Sequence[Example], rng: np.random.Generator) -> Beliefs:
        flips = np.array([255 * label for _, label in evidence], np.uint8)
        refuted_EB = self._table_SB[[self.space.index(scene) for scene, _ in evidence]] ^ flips[:, None]
        once_EB = np.bitwise_or.accumulate(refuted_EB)
        twice_DB = np.bitwise_or.accumulate(refuted_EB[1:] & once_EB[:-1])
        classes_DK = np.zeros((len(twice_DB), ALIVE + NEAR), np.intp)
        weights_DK = np.zeros(classes_DK.shape)
        for once, twice, classes, weights in zip(once_EB[1:], twice_DB, classes_DK, weights_DK):
            if self._sample(~once, classes[:ALIVE], weights[:ALIVE], rng) <= ALIVE:
                self._sample(once & ~twice, classes[ALIVE:], weights[ALIVE:], rng)
        alive_DK, near_DK = weights_DK.copy(), weights_DK
        alive_DK[:, ALIVE:] = near_DK[:, :ALIVE] = 0
        posterior_DK = _shares(alive_DK)
        doubting_DK = _shares((1 - _DOUBT) * posterior_DK + _DOUBT * _shares(near_DK))
        return Beliefs(classes_DK, posterior_DK, doubting_DK, posterior_DK.max(axis=1))

    def _sample(
        self, members_B: NDArray[np.uint8], classes: NDArray, weights: NDArray, rng: np.random.Generator
    ) -> int:
        """Fill in a priority sample, whose weights are unbiased. Returns how many it was drawn from."""
        all_weights = self.catalogue.weights_C
        members = (
            np.unpackbits(members_B, count=len(all_weights), bitorder="little").view(np.bool_).nonzero()[0]
        )
        own, count = all_weights[members], len(members)
        if count > len(classes):
            priorities = own / (1 - rng.random(count))
            threshold, *_ = best = np.argpartition(priorities, -len(classes) - 1)[-len(classes) - 1 :]
            members, own = members[best[1:]], np.maximum(own[best[1:]], priorities[threshold])
        classes[: len(members)], weights[: len(members)] = members, own
        return count

    def _find_extensions(self, begun: Scene) -> NDArray[np.intp]:
        """The scene as it is, then with one more of each piece, two more, and so on."""
        world, index = self.space.world, self.space.index
        copies = range(1, min(_MAX_COPIES, world.max_pieces - len(begun)) + 1)
        longer = [index(begun + (piece,) * count) for count in copies for piece in range(world.piece_count)]
        return np.array([index(begun) if begun else 0, *longer])

    def chances(self, beliefs: Beliefs, decisions_P: NDArray[np.intp], scenes: Sequence[Scene]) -> Floats:
        """That each scene is positive, as believed at its decision."""
        scenes_P1 = np.array([self.space.index(scene) for scene in scenes], np.intp)[:, None]
        labels_PK = self.labels(scenes_P1, beliefs.classes_DK[decisions_P])[:, 0]
        return np.vecdot(labels_PK, beliefs.posterior_DK[decisions_P])

    def next_pieces(self, beliefs: Beliefs, decisions_P: NDArray[np.intp], begun: Sequence[Scene]) -> Floats:
        """For scenes begun at these decisions: the chance of adding each piece or, last, of ending there."""
        world = self.space.world
        options_PO = np.zeros((len(begun), world.piece_count + 1), np.float32)
        options_PO[:, -1] = 1
        # Information counts against the most on offer, so that the last doubts still get a sharp test.
        scale_D = 1 / np.maximum(_bits(np.maximum(beliefs.doubting_DK.max(axis=1), 0.5)), 0.25)
        for size in {len(scene) for scene in begun} - {world.max_pieces}:
            rows = [row for row, scene in enumerate(begun) if len(scene) == size]
            at = decisions_P[rows]
            classes_PK, weights_PK = beliefs.classes_DK[at], beliefs.doubting_DK[at]
            if size:
                scenes = [begun[row] if world.ordered else tuple(sorted(begun[row])) for row in rows]
                labels_PSK = self.labels(np.array(list(map(self._extensions, scenes))), classes_PK)
                chances_PS = (labels_PSK.astype(np.float32) @ weights_PK[..., None])[..., 0]
            else:
                chances_PS = (weights_PK[:, None] @ self._openings_CS[classes_PK].astype(np.float32))[:, 0]
            worth_PS = _bits(chances_PS) * scale_D[at, None]
            by_copies_PCO = worth_PS[:, 1:].reshape(len(rows), -1, world.piece_count)
            costs_C1 = _PIECE_COST * np.arange(1, by_copies_PCO.shape[1] + 1, dtype=np.float32)[:, None]
            worth_PO = (by_copies_PCO - costs_C1).max(axis=1)
            pieces_PO = softmax(_PIECE_SHARPNESS * worth_PO, axis=1)
            end_P = expit(_END_SHARPNESS * (worth_PS[:, 0] - np.vecdot(pieces_PO, worth_PO))) * (size > 0)
            options_PO[rows] = np.column_stack([pieces_PO * (1 - end_P[:, None]), end_P])
        return options_PO


def _shares(weights_DK: NDArray[np.floating]) -> Floats:
    return (weights_DK / np.maximum(weights_DK.sum(axis=1, keepdims=True), 1e-30)).astype(np.float32)


def _bits(chances: Floats) -> Floats:
    yes = chances.clip(1e-6, 1 - 1e-6)
    return -(yes * np.log2(yes) + (1 - yes) * np.log2(1 - yes))
