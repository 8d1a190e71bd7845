"""What a checkpoint records about itself, in zendo.json."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Literal

from pydantic import Field, model_validator

from zendo_rl.game.overlap import ClassSet
from zendo_rl.game.rule_source import RuleSource
from zendo_rl.game.rules import rule_words
from zendo_rl.game.world import World
from zendo_rl.models.sampling import Sampling
from zendo_rl.settings import Settings

CARD_FILE = "zendo.json"
METRICS_FILE = "metrics.jsonl"  # beside it: the curves of its stage
VALIDATION_WINS = "validation/win_rate"  # among them
README_FILE = "README.md"  # the model card, for people

NO_CARD = "its weights began in a model with no record of its training"
OLD_CARD = "a card of format 1 doesn't tell of other games, outside teachers or the first weights"


class RuleList(Settings):
    """Classes of one world, each named by one of its rules."""

    world: dict[str, Any]
    rules: list[str]


def by_world(rules: Iterable[tuple[str, World]]) -> list[RuleList]:
    grouped = defaultdict(set)
    for rule, world in rules:
        grouped[world].add(rule)
    return [RuleList(world=w.to_json(), rules=sorted(grouped[w])) for w in sorted(grouped, key=repr)]


def listed_rules(lists: Iterable[RuleList]) -> list[tuple[str, World]]:
    worlds = [(part.rules, World.from_json(part.world)) for part in lists]
    return [(rule, world) for rules, world in worlds for rule in rules]


class Card(Settings):
    """The defaults describe a model that was never trained here."""

    format: Literal[2] = 2
    dialect: Literal["compact", "json", "terse"] = "compact"
    instructions: bool = True
    sampling: Sampling = Sampling()  # for evaluation
    trained: list[RuleList] = Field(default_factory=list)  # hidden rules and SFT targets, of all stages
    unknown_history: list[str] = Field(default=[NO_CARD])  # why `trained` may not be all, if it may not
    excluded: list[RuleList] = Field(default_factory=list)  # by any stage, and so from every later one
    excluded_names: list[str] = Field(default_factory=list)  # priors, which format 1 knew only by name
    # The last stage's classes and splits. None where it had only the benchmark's, or recorded none.
    source: RuleSource | None = None
    games: int = 0
    flops: float = 0.0  # of all stages, rollouts included

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, values: Any) -> Any:
        if not isinstance(values, dict) or values.get("format") != 1:
            return values
        kept = {key: value for key, value in values.items() if key not in ("excluded", "still_excluded")}
        names = values.get("still_excluded") or values.get("excluded", [])
        return kept | {"format": 2, "unknown_history": [OLD_CARD], "excluded_names": names}

    def rules(self) -> list[tuple[str, World]]:
        return listed_rules(self.trained)

    def trained_classes(self) -> ClassSet:
        return ClassSet(self.rules())

    def trained_words(self) -> set[str]:
        """The words of its training rules, and of the scenes in their worlds."""
        rules = self.rules()
        values = {value.lower() for world in {world for _, world in rules} for value in world.vocabulary}
        return values | {word for rule, _ in rules for word in rule_words(rule)}

    def with_rules(self, rules: Iterable[tuple[str, World]]) -> Card:
        return self.model_copy(update={"trained": by_world([*self.rules(), *rules])})
