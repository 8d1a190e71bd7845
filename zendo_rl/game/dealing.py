"""Dealing games. A game depends only on its name, so any part of a set can be dealt alone."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate, product

from zendo_rl.core.seeding import digest, stream
from zendo_rl.errors import UserError
from zendo_rl.game.env import Game
from zendo_rl.game.episode import Example
from zendo_rl.game.rules import RuleClass
from zendo_rl.game.settings import STANDARD, GameSettings
from zendo_rl.game.space import space_of


def fingerprint(hidden: RuleClass, seeds: tuple[Example, Example]) -> str:
    """Ends a game's id, so that equal ids mean equal games and an edited game shows."""
    return digest(hidden.rule, hidden.tier, hidden.family, [(list(scene), label) for scene, label in seeds])


def deal(hidden: RuleClass, name: str, salt: str = "", settings: GameSettings = STANDARD) -> Game:
    space = space_of(hidden.world)
    truth, rng = space.truth(hidden.rule), stream("deal", salt, name, hidden.rule)
    positive, negative = space.draw_either_side(truth, rng)
    seeds = Example(positive, True), Example(negative, False)
    return Game(f"{name}#{fingerprint(hidden, seeds)}", hidden, seeds, rng.getrandbits(63), settings)


def shuffled(classes: Iterable[RuleClass]) -> list[RuleClass]:
    return sorted(classes, key=lambda cls: digest("order", cls.rule))


def fixed_games(
    classes: Iterable[RuleClass], name: str, salt: str = "", copies: int = 2, first: int | None = None
) -> list[Game]:
    """Each class twice, by tier. The `first` few games of a tier are a fair sample of its classes."""
    by_tier = defaultdict(list)
    for copy, cls in product(range(copies), shuffled(classes)):
        by_tier[cls.tier].append((cls, f"{name}-{copy}"))
    return [deal(*named, salt) for tier in sorted(by_tier) for named in by_tier[tier][: first or None]]


class TrainingGames:
    """An endless, numbered stream of games on training classes."""

    def __init__(
        self,
        classes: Sequence[RuleClass],
        weights: Sequence[float],
        name: str,
        settings: GameSettings = STANDARD,
    ) -> None:
        if not classes:
            raise UserError("no training class is left")
        if any(cls.split != "train" for cls in classes):
            raise ValueError("training games take training classes only")
        self.classes, self.name, self.settings = classes, name, settings
        self._running_weights = list(accumulate(weights))

    def __getitem__(self, number: int) -> Game:
        rng = stream("class", self.name, number)
        (hidden,) = rng.choices(self.classes, cum_weights=self._running_weights)
        return deal(hidden, f"{self.name}-{number}", settings=self.settings)
