"""From a weighted mix of priors to a RuleSource: merged by class, with a part held out."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from zendo_rl.core.seeding import digest
from zendo_rl.data.curriculum import Curriculum
from zendo_rl.errors import UserError
from zendo_rl.game.overlap import ClassSet, class_key
from zendo_rl.game.prior import Prior, benchmark
from zendo_rl.game.prior_files import given_world, load_prior
from zendo_rl.game.rule_source import RuleSource
from zendo_rl.game.rules import RuleClass
from zendo_rl.game.world import World
from zendo_rl.models.card import Card

HELD_OUT = 0.1  # the share of a mix's classes that isn't trained on, by default

Shares = str | list[str] | dict[str, Annotated[float, Field(gt=0)]]  # one, several alike, or by share
Mix = Sequence[tuple[Prior, float]]


def shares_of(given: Shares | None) -> dict[str, float]:
    if isinstance(given, dict):
        return given
    return dict.fromkeys([given] if isinstance(given, str) else given or (), 1.0)


def load_mix(priors: Shares | None, world: str | dict[str, Any] | None = None) -> Mix:
    """`world` is that of every prior but the benchmark."""
    asked = None if world is None else given_world(world, Path())
    mix = [(load_prior(name, asked, with_sealed=True), share) for name, share in shares_of(priors).items()]
    names, own = [prior.name for prior, _ in mix], [prior for prior, _ in mix if prior is not benchmark()]
    if len(set(names)) < len(names):
        raise UserError(f"two priors are named {max(names, key=names.count)}: rename one of the files")
    if asked and (not own or any(cls.world != asked for prior in own for cls in prior.classes)):
        raise UserError("world goes with a prior of rules or a grammar: the benchmark has its own worlds")
    return mix


def split_mix(
    mix: Mix,
    tiers: Mapping[str, float] | None = None,
    excluded: Sequence[Prior] = (),
    held_out: float | None = None,
    start: Card | None = None,
) -> RuleSource | None:
    """None stands for the benchmark, which has splits of its own.

    With no mix, or the start's own again, the start's source is kept as it is.
    """
    earlier = start.source if start else None
    if not mix:
        return earlier
    own = [prior is not benchmark() for prior, _ in mix]
    if not any(own) and not held_out:
        return None
    allowed = Curriculum(tiers, excluded)
    used_tiers = {} if all(own) else allowed.tiers
    made_from = digest(*((prior.digest, share) for prior, share in mix), used_tiers)
    if earlier and earlier.digest == made_from and held_out in (None, earlier.held_out_share):
        return earlier
    share = HELD_OUT if held_out is None else held_out
    listed = {_identity(cls): cls for prior, _ in reversed(mix) for cls in prior.classes}
    before = zip(earlier.prior.classes, earlier.prior.weights) if earlier else ()
    held = {cls: w for cls, w in before if cls.split == "held-out" and _identity(cls) in listed}
    for cls in held:
        del listed[_identity(cls)]
    left_out = Counter(cls.split for cls in listed.values() if not allowed.may_submit(cls.rule, cls.world))

    weights = _merged(mix, allowed)
    wanted = max(0, round(share * (len(weights) + len(held))) - len(held))
    trained = start.trained_classes() if start else ClassSet(())
    drawn = sorted(weights, key=lambda cls: digest("held-out", _identity(cls)[0]))
    unseen = [cls for cls in drawn if not trained.holds(cls.rule, cls.world)]
    held |= {replace(cls, split="held-out"): weights[cls] for cls in unseen[:wanted]}
    withheld = ClassSet((cls.rule, cls.world) for cls in held)
    dealt = {cls: w for cls, w in weights.items() if not withheld.holds(cls.rule, cls.world)}
    if not dealt:
        raise UserError("no training class is left: lower held_out")
    return RuleSource.of(
        dealt | held,
        name="+".join(prior.name for prior, _ in mix),
        digest=made_from,
        tiers=used_tiers,
        held_out_share=share,
        left_out={"dev": left_out.pop("dev", 0), "sealed": left_out.pop("sealed", 0)}
        | {"excluded": left_out.total()},
    )


def _merged(mix: Mix, allowed: Curriculum) -> dict[RuleClass, float]:
    """The classes that may be trained on. The first prior that lists a class names it."""
    named: dict[tuple[int | None, World], RuleClass] = {}
    weights: dict[RuleClass, float] = defaultdict(float)
    for prior, share in mix:
        own = allowed.weights if prior is benchmark() else allowed.permitted(prior)
        if not own:
            raise UserError(f"every class of {prior.name} is dev, sealed or excluded: none can be trained on")
        total = sum(own.values())
        for cls, weight in own.items():
            weights[named.setdefault(_identity(cls), replace(cls, split="train"))] += share * weight / total
    return weights


def _identity(cls: RuleClass) -> tuple[int | None, World]:
    return class_key(cls.rule, cls.world, cls.world), cls.world
