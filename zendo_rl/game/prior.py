"""Priors: weighted classes, and the benchmark's own, with its splits."""

from collections.abc import Iterable, Sequence
from functools import cache, cached_property

from zendo_rl.core.seeding import digest, stream
from zendo_rl.errors import UserError
from zendo_rl.game.belief import Belief, Catalogue
from zendo_rl.game.env import ZendoTrajectory
from zendo_rl.game.episode import Observation
from zendo_rl.game.families import tier_families
from zendo_rl.game.rules import RuleClass
from zendo_rl.game.world import BASE_WORLD, ROW_WORLD, WIDE_WORLD, World

TIER_WORLDS = {
    "T1": BASE_WORLD,
    "T2": BASE_WORLD,
    "T3": BASE_WORLD,
    "T4": BASE_WORLD,
    "T5": ROW_WORLD,
    "T6": WIDE_WORLD,
}
DEV_CLASSES = {"T1": 15, "T2": 30, "T3": 75, "T4": 30, "T5": 50, "T6": 30}
TIERS = tuple(TIER_WORLDS)


class Prior:
    def __init__(
        self, name: str, classes: Iterable[RuleClass], weights: Sequence[float] | None = None
    ) -> None:
        self.name = name
        self.classes = tuple(classes)
        self.weights = tuple(weights or [1.0] * len(self.classes))
        self.public = self  # what may be known of it without being told of a held-out prior
        self._catalogues: dict[World, Catalogue] = {}

    @cached_property
    def digest(self) -> str:
        """Its name doesn't tell if its file has changed."""
        return digest(self.classes, self.weights)

    def catalogue(self, world: World) -> Catalogue:
        if world not in self._catalogues:
            members = [i for i, cls in enumerate(self.classes) if cls.world == world]
            classes, weights = [self.classes[i] for i in members], [self.weights[i] for i in members]
            self._catalogues[world] = Catalogue(world, classes, weights)
        return self._catalogues[world]

    def belief(self, observation: Observation) -> Belief:
        return self.catalogue(observation.world).belief(observation.evidence)

    def beliefs(self, trajectory: ZendoTrajectory) -> list[Belief]:
        """Before each turn, and at the end."""
        return self.catalogue(trajectory.game.hidden.world).beliefs(trajectory)

    def weighted_sample(self) -> list[RuleClass]:
        """Each class with a chance in proportion to its weight, so all of them where weights are equal."""
        heaviest = max(self.weights)
        return [
            c for c, w in zip(self.classes, self.weights) if stream("sample", c.rule).random() * heaviest < w
        ]


def check_tiers(tiers: Iterable[str], known: Sequence[str] = TIERS) -> None:
    for tier in tiers:
        if tier not in known:
            raise UserError(f"unknown tier {tier!r}: choose from {', '.join(known)}")


@cache
def benchmark() -> Prior:
    """Every class of every tier."""
    return Prior("benchmark", [cls for tier in TIERS for cls in _tier_classes(tier)])


def _tier_classes(tier: str) -> list[RuleClass]:
    world = TIER_WORLDS[tier]
    families = tier_families(tier, world)
    quotas = _apportion(DEV_CLASSES[tier], {family: len(rules) for family, rules in families.items()})
    classes = []
    for family, rules in families.items():
        shuffled = sorted(rules, key=lambda rule: digest("split", rule))
        splits = dict(zip(shuffled, ["dev"] * quotas[family] + ["sealed"] * quotas[family]))
        classes += [RuleClass(rule, world, tier, family, splits.get(rule, "train")) for rule in rules]
    return classes


def _apportion(seats: int, sizes: dict[str, int]) -> dict[str, int]:
    """One seat for each family, and the rest in proportion to size (Webster's method)."""
    quotas = dict.fromkeys(sizes, 1)
    for _ in range(seats - len(sizes)):
        quotas[max(sizes, key=lambda family: sizes[family] / (quotas[family] + 0.5))] += 1
    return quotas
