"""The exact posterior over a world's classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from zendo_rl.game.episode import Episode, Example, RuleClass
from zendo_rl.game.space import space_of
from zendo_rl.game.world import World


class Catalogue:
    """The classes that a prior allows in one world, with every label of each."""

    def __init__(self, world: World, classes: Sequence[RuleClass], weights: Sequence[float]) -> None:
        self.space = space_of(world)
        self.classes = classes
        self.positions = {cls.rule: position for position, cls in enumerate(classes)}
        truths = [self.space.truth(cls.rule) for cls in classes]
        # One row holds 64 scenes for all classes, so an update reads adjacent memory.
        self._labels_WC = (
            np.stack(truths, axis=1) if truths else np.empty((len(self.space.bits.every), 0), "u8")
        )
        positive = np.array([self.space.chance(truth) for truth in truths])
        negative = np.array([self.space.chance(self.space.complement(truth)) for truth in truths])
        # Seeds are drawn given their label, so a narrow class explains the seeds it fits better.
        self.weights_C = np.asarray(weights) / (positive * negative)

    def labels(self, scenes: Sequence[int], classes: NDArray[np.intp] | None = None) -> NDArray[np.bool_]:
        """Labels by (scene index, class)."""
        scenes_S = np.asarray(scenes, dtype=np.uint64)
        rows = scenes_S >> 6
        words = self._labels_WC[rows] if classes is None else self._labels_WC[rows[:, None], classes]
        return words & (1 << (scenes_S & 63))[:, None] != 0

    def _fits(
        self, evidence: Sequence[Example], classes: NDArray[np.intp] | None = None
    ) -> NDArray[np.bool_]:
        labels = self.labels([self.space.index(scene) for scene, _ in evidence], classes)
        return labels == np.array([label for _, label in evidence])[:, None]

    def beliefs(self, episode: Episode) -> list[Belief]:
        """The belief before each turn, and then at the end."""
        alive, fits_EC = self._history(episode.evidence)
        fits_so_far = np.logical_and.accumulate(fits_EC)
        latest = accumulate((turn.example is not None for turn in episode.turns), initial=1)
        return [Belief(self, alive[fits_so_far[example]]) for example in latest]

    def belief(self, evidence: Sequence[Example]) -> Belief:
        alive, fits_EC = self._history(evidence)
        return Belief(self, alive[fits_EC.all(axis=0)])

    def _history(self, evidence: Sequence[Example]) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
        alive = np.flatnonzero(self._fits(evidence[:2]).all(axis=0))
        return alive, self._fits(evidence, alive)


@dataclass(frozen=True, slots=True)
class Belief:
    catalogue: Catalogue
    alive: NDArray[np.intp]  # the classes that fit the evidence

    def __len__(self) -> int:
        return len(self.alive)

    @property
    def settled(self) -> bool:
        """Exactly one class fits. An empty belief is never settled."""
        return len(self.alive) == 1

    @property
    def posterior(self) -> NDArray[np.float64]:
        weights = self.catalogue.weights_C[self.alive]
        return weights / weights.sum()

    @property
    def top(self) -> float:
        """The largest posterior."""
        return float(self.posterior.max(initial=0.0))

    @property
    def entropy(self) -> float:
        posterior = self.posterior
        return float(-(posterior * np.log2(posterior)).sum())

    def likeliest(self) -> list[RuleClass]:
        """The most probable classes: several when they tie, none when the belief is empty."""
        posterior = self.posterior
        tied = self.alive[posterior >= posterior.max(initial=0.0) * (1 - 1e-9)]
        return [self.catalogue.classes[index] for index in tied]

    def chance_of_naming(self, hidden: RuleClass) -> float:
        """The chance that submitting a most probable class wins, with ties split evenly."""
        truth, likeliest = self.catalogue.space.truth, self.likeliest()
        hits = sum(np.array_equal(truth(cls.rule), truth(hidden.rule)) for cls in likeliest)
        return hits / len(likeliest) if likeliest else 0.0

    def probability_of(self, rule: str) -> float:
        """The posterior of this rule's class."""
        space, classes = self.catalogue.space, self.catalogue.classes
        if rule not in self.catalogue.positions:
            truth = space.evaluate(rule)
            rule = next(
                (classes[i].rule for i in self.alive if np.array_equal(space.truth(classes[i].rule), truth)),
                "",
            )
        return float(self.posterior[self.alive == self.catalogue.positions.get(rule, -1)].sum())

    def expected_bits(self, scenes: Sequence[int]) -> NDArray[np.float64]:
        """The information that an experiment on each scene is expected to give."""
        labels_SC, posterior = self.catalogue.labels(scenes, self.alive), self.posterior
        chances_2S = np.stack([labels_SC @ posterior, ~labels_SC @ posterior])
        bits = -(chances_2S * np.log2(np.maximum(chances_2S, 1e-300))).sum(axis=0)
        return np.where(chances_2S.all(axis=0), bits, 0.0)
