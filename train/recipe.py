"""Recipes: named stages, each starting from a model or from an earlier stage."""

import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from zendo_rl.data.traces import TraceFilter
from zendo_rl.errors import UserError, located
from zendo_rl.files import CONFIGS, find_file, read_yaml
from zendo_rl.game.prior import TIERS, check_tiers
from zendo_rl.players.choose import PlayerSpec
from zendo_rl.rewards.mix import build_rewards
from zendo_rl.rollout.samplers.base import Sampling
from zendo_rl.settings import Settings
from zendo_rl.train.flags import set_dotted

DEFAULT_RECIPE = "quickstart"
TINY = "tiny"
STUDENT = "student"  # as a player of traces: the model that the stage starts from


class Lora(Settings):
    rank: int = Field(default=16, ge=1)
    alpha: int = Field(default=32, ge=1)
    targets: str | list[str] = "all-linear"


class Source(TraceFilter, PlayerSpec):
    """Traces for SFT: a run file, or else games that the player is to play."""

    player: str = "scientist"
    games: int = Field(default=1000, ge=1)
    file: str | None = None


class Stage(Settings):
    name: str = Field(pattern=r"^\w[\w-]*$")
    kind: Literal["sft", "grpo"]
    start: str | None = None  # an earlier stage; without one, `model`
    model: str = TINY
    tiny: dict[str, Any] = Field(default_factory=dict)  # changes to the tiny model's transformers config
    lora: Lora | None = None
    optimizer: Literal["adamw", "muon"] = "adamw"
    seed: int = Field(default=0, ge=0, lt=2**31)
    flops: float | None = Field(default=None, gt=0)  # stop after this much compute, rollouts included
    tiers: dict[str, Annotated[float, Field(gt=0)]] | list[str] = Field(default_factory=lambda: list(TIERS))
    # These four default to those of the model that the stage starts from.
    exclude: list[str] | None = None
    dialect: Literal["compact", "json"] | None = None
    instructions: bool | None = None
    sampling: dict[str, Any] = Field(default_factory=dict)
    # SFT
    data: list[Source] = Field(default_factory=lambda: [Source()], min_length=1)
    # GRPO
    rewards: dict[str, float | dict[str, Any]] = Field(default={"win": 1.0}, min_length=1)
    max_game_tokens: int | None = Field(default=None, ge=1)  # a longer training game is stopped, as a loss
    env: str | None = None  # module:factory, to train on another game
    # Tracking
    wandb: bool = True
    dev_steps: int = Field(default=0, ge=0)  # play dev games this often
    dev_first: int | None = Field(default=None, ge=1)  # only so many of each tier
    output_dir: str | None = None
    trainer: dict[str, Any] = Field(default_factory=dict)  # TRL's own keys, given flat

    @property
    def tier_weights(self) -> dict[str, float]:
        return self.tiers if isinstance(self.tiers, dict) else dict.fromkeys(self.tiers, 1.0)

    def flat(self) -> dict[str, Any]:
        """Its settings as a config gives them, with TRL's keys among ours."""
        return (
            self.model_dump(exclude={"trainer", "rewards" if self.kind == "sft" else "data"}) | self.trainer
        )


@dataclass
class Recipe:
    name: str
    stages: dict[str, Stage]
    report: list[str]  # the stages to evaluate at the end


def trl_config(kind: str) -> Any:
    from trl import GRPOConfig, SFTConfig

    return {"sft": SFTConfig, "grpo": GRPOConfig}[kind]


def _accepts(kind: str, key: str) -> bool:
    own_kind = {
        "data": "sft",
        "traces": "sft",
        "rewards": "grpo",
        "env": "grpo",
        "max_game_tokens": "grpo",
    }.get(key)
    if own_kind:
        return own_kind == kind
    return key in Stage.model_fields or key in {field.name for field in fields(trl_config(kind))}


def parse_stage(values: dict[str, Any]) -> Stage:
    kind = values.setdefault("kind", values.get("name"))
    if kind not in ("sft", "grpo"):
        raise UserError("kind must be sft or grpo")
    if unknown := [key for key in values if not _accepts(kind, key)]:
        raise UserError(f"unknown key {unknown[0]} for {kind}")
    if traces := values.pop("traces", None):
        values["data"] = [{"file": file} for file in (traces if isinstance(traces, list) else [traces])]
    for key in ("tiers", "exclude"):
        if isinstance(values.get(key), str):
            values[key] = values[key].split(",")
    ours = {key: value for key, value in values.items() if key in Stage.model_fields}
    stage = Stage.parse(ours)
    stage.trainer = stage.trainer | {key: _number(value) for key, value in values.items() if key not in ours}
    stage.tiers = {tier.strip().upper(): weight for tier, weight in stage.tier_weights.items()}
    check_tiers(stage.tiers)
    with located("sampling"):
        Sampling.parse(stage.sampling)
    build_rewards(stage.rewards)
    return stage


def _number(value: Any) -> Any:
    """YAML reads 1e-5 as text."""
    return (
        float(value) if isinstance(value, str) and re.fullmatch(r"[+-]?[\d.]+[eE][+-]?\d+", value) else value
    )


def recipe_from(name: str, content: dict[str, Any], flags: dict[str, Any]) -> Recipe:
    """Top-level keys and plain flags reach each stage that has such a key; `--STAGE.key` reaches one."""
    shared = {str(key): value for key, value in content.items() if key not in ("stages", "report")}
    listed, flags = content.get("stages"), dict(flags)
    report = flags.pop("report", content.get("report")) or []
    if not listed or not isinstance(listed, list) or not all(isinstance(stage, dict) for stage in listed):
        raise UserError("a recipe needs a list of `stages`")
    kinds = {str(own.get("name")): own.get("kind", own.get("name")) for own in listed}
    if len(kinds) < len(listed) or any(kind not in ("sft", "grpo") for kind in kinds.values()):
        raise UserError("each stage needs a name of its own, and a kind: sft or grpo")
    for key in [*shared, *flags]:
        head = key.partition(".")[0]
        if not (head in kinds and "." in key) and not any(_accepts(kind, head) for kind in kinds.values()):
            raise UserError(f"unknown key {key}")
    stages: dict[str, Stage] = {}
    for own, (stage_name, kind) in zip(listed, kinds.items()):
        values = {key: value for key, value in shared.items() if _accepts(kind, key)} | own
        for key, value in flags.items():
            head, _, rest = key.partition(".")
            if rest and head == stage_name:
                set_dotted(values, rest, value)
            elif not (rest and head in kinds) and _accepts(kind, head):
                set_dotted(values, key, value)
        with located(f"stage {stage_name}"):
            stage = parse_stage(values)
            if stage.start and stage.start not in stages:
                raise UserError(f"it starts from {stage.start}, which is not an earlier stage")
        stages[stage_name] = stage
    if not isinstance(report, list) or not all(stage in stages for stage in report):
        raise UserError("`report` must list names of stages")
    return Recipe(name, stages, report)


def read_recipe(config: str | None) -> tuple[Path, dict[str, Any]]:
    path = find_file(config or DEFAULT_RECIPE, CONFIGS, "config")
    return path, read_yaml(path)


def load_recipe(config: str | None, flags: dict[str, Any]) -> Recipe:
    path, content = read_recipe(config)
    with located(config or DEFAULT_RECIPE):
        return recipe_from(path.stem, content, flags)
