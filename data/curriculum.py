"""What training may see. Every training game and SFT target passes through here."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property

from zendo_rl.data.quotes import may_quote, quoted_rules
from zendo_rl.game.dealing import TrainingGames
from zendo_rl.game.episode import Submit, Turn
from zendo_rl.game.overlap import ClassSet
from zendo_rl.game.prior import TIER_WORLDS, TIERS, Prior, benchmark, check_tiers
from zendo_rl.game.rules import RuleClass
from zendo_rl.game.settings import STANDARD, GameSettings
from zendo_rl.game.world import World


class Curriculum:
    def __init__(
        self,
        tiers: Mapping[str, float] | None = None,
        excluded: Sequence[Prior] = (),
        source: Prior | None = None,
    ) -> None:
        """`tiers` gives each tier's share of the benchmark's games. Within a tier, families share equally.

        With a `source` it deals that one's training classes instead, and excludes its others.
        """
        self.tiers = dict.fromkeys(TIERS, 1.0) if tiers is None else dict(tiers)
        check_tiers(self.tiers)
        self.source = source
        self.excluded = {(cls.rule, cls.world) for prior in excluded for cls in prior.classes}
        if source:
            self.excluded |= {(cls.rule, cls.world) for cls in source.classes if cls.split != "train"}
        self._excluded = ClassSet(self.excluded)
        # What teachers and rewards believe in: the public families, less anything held out.
        self.prior = benchmark()
        if self.excluded:
            public = [cls for cls in benchmark().classes if not self._excluded.holds(cls.rule, cls.world)]
            self.prior = Prior("training", public)
        trainable = [cls for cls in self.prior.classes if cls.split == "train"]
        self._training_texts = {(cls.rule, cls.world) for cls in trainable}
        # Of the classes that it deals.
        self.weights = self.permitted(source) if source else self._by_tier_and_family(trainable)
        self.dealt = Prior("training", self.weights, list(self.weights.values()))
        if source:
            self.prior = self.dealt
            self._training_texts = {(cls.rule, cls.world) for cls in self.weights}
        self._training = ClassSet(self._training_texts)

    def _by_tier_and_family(self, classes: Sequence[RuleClass]) -> dict[RuleClass, float]:
        classes = [cls for cls in classes if cls.tier in self.tiers]
        family_sizes = Counter((cls.tier, cls.family) for cls in classes)
        families = Counter(tier for tier, _ in family_sizes)
        return {c: self.tiers[c.tier] / families[c.tier] / family_sizes[c.tier, c.family] for c in classes}

    def permitted(self, prior: Prior) -> dict[RuleClass, float]:
        listed = zip(prior.classes, prior.weights)
        return {cls: weight for cls, weight in listed if self.may_submit(cls.rule, cls.world)}

    def games(
        self, name: str, only_tier: str | None = None, settings: GameSettings = STANDARD
    ) -> TrainingGames:
        classes = [cls for cls in self.weights if only_tier in (None, cls.tier)]
        return TrainingGames(classes, [self.weights[cls] for cls in classes], name, settings)

    @cached_property
    def _reserved(self) -> ClassSet:
        return ClassSet((cls.rule, cls.world) for cls in benchmark().classes if cls.split != "train")

    def may_submit(self, rule: str, world: World) -> bool:
        """Whether the rule may be an SFT target: it is no dev, sealed or held-out class."""
        if (rule, world) in self._training_texts:
            return True
        return not (self._reserved.holds(rule, world) or self._excluded.holds(rule, world))

    def may_imitate(self, turn: Turn, world: World) -> bool:
        """Whether it neither submits nor quotes such a class. A quoted rule may be of any world."""
        if isinstance(turn.action, Submit) and not self.may_submit(turn.action.rule, world):
            return False
        return not may_quote(turn) or all(
            self.may_submit(rule, own) for own in {world, *self._worlds} for rule in quoted_rules(turn, own)
        )

    @cached_property
    def _worlds(self) -> set[World]:
        return {*TIER_WORLDS.values(), *(world for _, world in self.excluded | self._training_texts)}

    def may_hide(self, hidden: RuleClass) -> bool:
        """Whether it may be a training game's rule, judged by class and not by what a file calls it."""
        return self._training.holds(hidden.rule, hidden.world) and self.may_submit(hidden.rule, hidden.world)
