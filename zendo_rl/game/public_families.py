"""Held-out priors beside the families that any player may know of."""

from functools import cache

from zendo_rl.game.families import tier_families, world_tiers
from zendo_rl.game.overlap import class_key
from zendo_rl.game.prior import Prior, benchmark
from zendo_rl.game.rules import RuleClass
from zendo_rl.game.world import World


def with_public_families(prior: Prior) -> Prior:
    """The belief for judging play on a held-out prior: half its own, half the public families."""
    if prior is benchmark():
        return prior
    classes, weights = [], []
    for world in dict.fromkeys(cls.world for cls in prior.classes):
        own = {cls: weight for cls, weight in zip(prior.classes, prior.weights) if cls.world == world}
        taken = {None, *(class_key(cls.rule, world, world) for cls in own)}
        public = [cls for key, cls in _public_classes(world).items() if key not in taken]
        classes += [*own, *public]
        mass = sum(own.values())
        weights += [weight / mass for weight in own.values()] + [1 / max(1, len(public))] * len(public)
    mixed = Prior(prior.name, classes, weights)
    worlds = dict.fromkeys(cls.world for cls in classes)
    mixed.public = Prior(
        "public", [c for world in worlds for key, c in _public_classes(world).items() if key is not None]
    )
    return mixed


@cache
def _public_classes(world: World) -> dict[int | None, RuleClass]:
    return {
        class_key(rule, world, world): RuleClass(rule, world, tier, family, "train")
        for tier in reversed(world_tiers(world))  # so that the simplest rule names a class
        for family, rules in tier_families(tier, world).items()
        for rule in rules
    }
