"""The exact posterior over a world's classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from zendo_rl.game.env import ZendoTrajectory
from zendo_rl.game.episode import Example
from zendo_rl.game.evaluate import Bits
from zendo_rl.game.labels import MAX_TABLE_BYTES, LabelCircuit, LabelTable
from zendo_rl.game.rules import RuleClass
from zendo_rl.game.space import space_of
from zendo_rl.game.world import World


class Catalogue:
    """The classes that a prior allows in one world."""

    def __init__(self, world: World, classes: Sequence[RuleClass], weights: Sequence[float]) -> None:
        self.space = space_of(world)
        self.classes = classes
        self.positions = {cls.rule: position for position, cls in enumerate(classes)}
        fits = len(classes) * self.space.bits.every.nbytes <= MAX_TABLE_BYTES
        self._labels = (
            LabelTable(self.space, len(classes))
            if fits
            else LabelCircuit(self.space, [cls.rule for cls in classes])
        )
        self._chances_C2 = np.empty((len(classes), 2))  # of a positive scene, and of a negative one
        for position, cls in enumerate(classes):
            truth = self.space.evaluate(cls.rule)
            self._chances_C2[position] = self.space.chances(truth)
            if isinstance(self._labels, LabelTable):
                self._labels.put(position, truth)
        # Seeds are drawn given their label, so a narrow class explains the seeds it fits better.
        self.weights_C = np.asarray(weights) / self._chances_C2.prod(axis=1)

    def labels(self, scenes: Sequence[int], classes: NDArray[np.intp] | None = None) -> NDArray[np.bool_]:
        """Labels by (scene index, class)."""
        return self._labels.labels(scenes, classes)

    def matching(self, truth: Bits, classes: NDArray[np.intp]) -> list[int]:
        """Those of these classes that give every scene this label."""
        as_likely = classes[self._chances_C2[classes, 0] == self.space.chance(truth)].tolist()
        return [i for i in as_likely if np.array_equal(self.space.truth(self.classes[i].rule), truth)]

    def _fits(
        self, evidence: Sequence[Example], classes: NDArray[np.intp] | None = None
    ) -> NDArray[np.bool_]:
        labels = self._labels.recurring_labels([self.space.index(scene) for scene, _ in evidence], classes)
        return labels == np.array([label for _, label in evidence])[:, None]

    def beliefs(self, trajectory: ZendoTrajectory) -> list[Belief]:
        """The belief before each turn, and then at the end."""
        alive, fits_EC = self._history(trajectory.evidence)
        fits_so_far = np.logical_and.accumulate(fits_EC)
        latest = accumulate((turn.example is not None for turn in trajectory.turns), initial=1)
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

    def _tied(self) -> NDArray[np.intp]:
        posterior = self.posterior
        return self.alive[posterior >= posterior.max(initial=0.0) * (1 - 1e-9)]

    def likeliest(self) -> list[RuleClass]:
        """The most probable classes: several when they tie, none when the belief is empty."""
        return [self.catalogue.classes[index] for index in self._tied()]

    def chance_of_naming(self, hidden: RuleClass) -> float:
        """The chance that submitting a most probable class wins, with ties split evenly."""
        catalogue, tied = self.catalogue, self._tied()
        return len(catalogue.matching(catalogue.space.truth(hidden.rule), tied)) / max(1, len(tied))

    def probability_of(self, rule: str) -> float:
        """The posterior of this rule's class."""
        catalogue = self.catalogue
        position = catalogue.positions.get(rule)
        if position is None:
            position = next(iter(catalogue.matching(catalogue.space.evaluate(rule), self.alive)), -1)
        return float(self.posterior[self.alive == position].sum())

    def expected_bits(self, scenes: Sequence[int]) -> NDArray[np.float64]:
        """The information that an experiment on each scene is expected to give."""
        labels_SC, posterior = self.catalogue.labels(scenes, self.alive), self.posterior
        chances_2S = np.stack([labels_SC @ posterior, ~labels_SC @ posterior])
        bits = -(chances_2S * np.log2(np.maximum(chances_2S, 1e-300))).sum(axis=0)
        return np.where(chances_2S.all(axis=0), bits, 0.0)
