"""What training may see. Every training game and SFT target passes through here."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property

from zendo_rl.data.quotes import may_quote, quoted_rules
from zendo_rl.game.dealing import TrainingGames
from zendo_rl.game.episode import RuleClass, Submit, Turn
from zendo_rl.game.overlap import ClassSet
from zendo_rl.game.prior import TIER_WORLDS, TIERS, Prior, benchmark, check_tiers
from zendo_rl.game.world import World


class Curriculum:
    def __init__(self, tiers: Mapping[str, float] | None = None, excluded: Sequence[Prior] = ()) -> None:
        """`tiers` gives each tier's share of the games. Within a tier, families share equally."""
        self.tiers = dict.fromkeys(TIERS, 1.0) if tiers is None else dict(tiers)
        check_tiers(self.tiers)
        self.excluded = {(cls.rule, cls.world) for prior in excluded for cls in prior.classes}
        self._excluded = ClassSet(self.excluded)
        # What teachers and rewards believe in: the public families, less anything held out.
        self.prior = benchmark()
        if excluded:
            public = [cls for cls in benchmark().classes if not self._excluded.holds(cls.rule, cls.world)]
            self.prior = Prior("training", public)
        self._trainable = [cls for cls in self.prior.classes if cls.split == "train"]
        self._training = ClassSet((cls.rule, cls.world) for cls in self._trainable)
        self._training_texts = {(cls.rule, cls.world) for cls in self._trainable}

    def games(self, name: str, only_tier: str | None = None) -> TrainingGames:
        classes = [cls for cls in self._trainable if cls.tier in self.tiers and only_tier in (None, cls.tier)]
        family_sizes = Counter((cls.tier, cls.family) for cls in classes)
        families = Counter(tier for tier, _ in family_sizes)
        weights = [self.tiers[c.tier] / families[c.tier] / family_sizes[c.tier, c.family] for c in classes]
        return TrainingGames(classes, weights, name)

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
        return {*TIER_WORLDS.values(), *(world for _, world in self.excluded)}

    def may_hide(self, hidden: RuleClass) -> bool:
        """Whether it may be a training game's rule, judged by class and not by what a file calls it."""
        return self._training.holds(hidden.rule, hidden.world) and self.may_submit(hidden.rule, hidden.world)
