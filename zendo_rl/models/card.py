"""What a checkpoint records about itself, in zendo.json."""

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import Field

from zendo_rl.game.overlap import ClassSet
from zendo_rl.game.rules import rule_words
from zendo_rl.game.world import World
from zendo_rl.rollout.samplers.base import Sampling
from zendo_rl.settings import Settings

CARD_FILE = "zendo.json"
METRICS_FILE = "metrics.jsonl"  # beside it: the curves of its stage


class TrainedRules(Settings):
    world: dict[str, Any]
    rules: list[str]


class Card(Settings):
    """The defaults describe a model that was never trained here."""

    format: Literal[1] = 1
    dialect: Literal["compact", "json"] = "compact"
    instructions: bool = True
    sampling: Sampling = Sampling()  # for evaluation
    trained: list[TrainedRules] = Field(default_factory=list)  # hidden rules and SFT targets, of all stages
    excluded: list[str] = Field(default_factory=list)  # priors that every stage left out
    still_excluded: list[str] = Field(default_factory=list)  # by the last stage, for the next to inherit
    games: int = 0
    flops: float = 0.0  # of all stages, rollouts included

    def rules(self) -> list[tuple[str, World]]:
        worlds = [World.from_json(part.world) for part in self.trained]
        return [(rule, world) for part, world in zip(self.trained, worlds) for rule in part.rules]

    def trained_classes(self) -> ClassSet:
        return ClassSet(self.rules())

    def trained_words(self) -> set[str]:
        """The words of its training rules, and of the scenes in their worlds."""
        rules = self.rules()
        values = {value.lower() for world in {world for _, world in rules} for value in world.vocabulary}
        return values | {word for rule, _ in rules for word in rule_words(rule)}

    def with_rules(self, rules: Iterable[tuple[str, World]]) -> Card:
        every = {*self.rules(), *rules}
        trained = [
            TrainedRules(world=world.to_json(), rules=sorted(rule for rule, own in every if own == world))
            for world in sorted({world for _, world in every}, key=repr)
        ]
        return self.model_copy(update={"trained": trained})
