"""The rules that a stage trains on: weighted classes with their splits, as a checkpoint records them."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal

from zendo_rl.game.prior import Prior
from zendo_rl.game.rules import RuleClass
from zendo_rl.game.world import World
from zendo_rl.settings import Settings


class RuleSource(Settings):
    name: str
    digest: str  # of the priors, shares and tiers that it was made from
    tiers: dict[str, float]  # the benchmark's, if that is among the priors
    held_out_share: float
    left_out: dict[str, int]  # how many dev, sealed and excluded classes the priors list
    worlds: dict[str, dict[str, Any]]  # by tier
    classes: list[tuple[str, str, str, Literal["train", "held-out"], float]]  # rule, tier, family, weight

    @staticmethod
    def of(weights: Mapping[RuleClass, float], **about: Any) -> RuleSource:
        worlds = {cls.tier: cls.world for cls in weights}
        return RuleSource(
            worlds={tier: world.to_json() for tier, world in worlds.items()},
            classes=[(c.rule, c.tier, c.family, c.split, w) for c, w in weights.items()],  # type: ignore[misc]
            **about,
        )

    @cached_property
    def prior(self) -> Prior:
        """Of both splits."""
        worlds = {tier: World.from_json(world) for tier, world in self.worlds.items()}
        classes = [
            RuleClass(rule, worlds[tier], tier, family, split)
            for rule, tier, family, split, _ in self.classes
        ]
        return Prior(self.name, classes, [weight for *_, weight in self.classes])

    @property
    def held_out(self) -> list[RuleClass]:
        return [cls for cls in self.prior.classes if cls.split == "held-out"]

    def only_dealing(self, dealt: Mapping[RuleClass, float]) -> RuleSource:
        """Less the training classes that have been excluded since."""
        listed = zip(self.prior.classes, self.prior.weights)
        kept = {cls: weight for cls, weight in listed if cls in dealt or cls.split != "train"}
        return RuleSource.of(kept, **self.model_dump(exclude={"worlds", "classes"}))

    def describe(self) -> str:
        held_out, left = len(self.held_out), self.left_out
        return (
            f"{self.name}: {len(self.classes) - held_out:,} classes to train on and {held_out:,} held out. "
            f"Left out: {left['dev']:,} dev, {left['sealed']:,} sealed and {left['excluded']:,} excluded"
        )
