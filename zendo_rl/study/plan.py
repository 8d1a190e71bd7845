"""A study's plan."""

import math
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, field_serializer, model_validator

from zendo_rl.errors import UserError, located
from zendo_rl.eval.intervals import t_quantile
from zendo_rl.files import CONFIGS, find_file, read_yaml
from zendo_rl.game.prior import DEV_CLASSES, check_tiers
from zendo_rl.game.prior_files import load_prior
from zendo_rl.game.settings import GameSettings
from zendo_rl.pipeline.run import Pipeline
from zendo_rl.privacy import public
from zendo_rl.settings import Settings
from zendo_rl.train.recipe import Recipe, recipe_from

Seed = Annotated[int, Field(ge=0, lt=2**31)]


class Plan(Settings):
    recipe: dict[str, Any]  # its stages are the arms, and what they start from
    arms: list[str] = Field(min_length=2)
    flops: float = Field(gt=0)  # for each arm's own stage, rollouts included, unless that gives its own
    primary: tuple[str, str]  # the second less the first
    exploratory: list[tuple[str, str]] = Field(default_factory=list)
    seeds: list[Seed] = Field(min_length=2)
    primary_seeds: list[Seed] = Field(default_factory=list)  # more seeds, for the primary arms only
    tiers: list[str] = Field(min_length=1)  # of dev, weighed equally
    games_per_class: int = Field(default=2, ge=1)
    priors: list[str] = Field(default_factory=list)
    classes_per_prior: int = Field(default=60, ge=1)
    # Guesses made beforehand at the deviation of a paired difference, between classes and between seeds.
    class_deviation: float = Field(default=0.25, gt=0)
    seed_deviation: float = Field(default=0.03, ge=0)

    @model_validator(mode="before")
    @classmethod
    def _game_settings_go_to_the_recipe(cls, values: Any) -> Any:
        if not isinstance(values.get("recipe"), dict):
            return values
        moved = {key: values[key] for key in GameSettings._fields if key in values}
        if twice := moved.keys() & values["recipe"].keys():
            raise ValueError(f"{min(twice)} is given both in the plan and in its recipe")
        return {key: values[key] for key in values.keys() - moved} | {"recipe": values["recipe"] | moved}

    @cached_property
    def game_settings(self) -> GameSettings:
        """The arms', under which their starts are evaluated too."""
        stages = self.recipe_for(0).stages
        first, *others = {stages[arm].game_settings for arm in self.arms}
        if others:
            raise UserError("arms are compared, so they need the same game settings")
        return first

    @field_serializer("recipe")
    def _without_keys(self, recipe: dict[str, Any]) -> dict[str, Any]:
        return public(recipe)

    def recipe_for(self, seed: int) -> Recipe:
        recipe = recipe_from(f"seed-{seed}", self.recipe, {"seed": seed})
        for name, stage in recipe.stages.items():
            if name in self.arms and not stage.flops:
                stage.flops = self.flops
        return recipe

    def pipeline(self, out: Path, seed: int, overwrite: bool = False) -> Pipeline:
        return Pipeline(self.recipe_for(seed), out / f"seed-{seed}", overwrite_changed=overwrite)

    def start_of(self, name: str) -> str | None:
        return next(self.recipe | own for own in self.recipe["stages"] if own["name"] == name).get("start")

    def lineage(self, name: str) -> list[str]:
        """The stage, then the one that it starts from, and so on."""
        start = self.start_of(name)
        return [name, *(self.lineage(start) if start else ())]

    @property
    def evaluated(self) -> list[str]:
        """The arms, each after the stages that it comes from, since a gain is measured from there."""
        return list(dict.fromkeys(name for arm in self.arms for name in reversed(self.lineage(arm))))

    def seeds_of(self, *names: str) -> list[int]:
        primary = {*self.primary, *map(self.start_of, self.primary)}
        return list(dict.fromkeys(self.seeds + (self.primary_seeds if set(names) <= primary else [])))

    @cached_property
    def prior_digests(self) -> dict[str, str]:
        return {prior.name: prior.digest for prior in map(load_prior, self.priors)}

    @property
    def games(self) -> int:
        return self.games_per_class * sum(DEV_CLASSES[tier] for tier in self.tiers)

    @property
    def detectable(self) -> float:
        """The primary difference that the study should find four times in five."""
        seeds = len(self.seeds_of(*self.primary))
        by_class = (
            sum(self.class_deviation**2 / DEV_CLASSES[tier] for tier in self.tiers) / len(self.tiers) ** 2
        )
        by_seed = self.seed_deviation**2 / seeds
        classes = sum(DEV_CLASSES[tier] for tier in self.tiers)
        df = (by_class + by_seed) ** 2 / (by_class**2 / (classes - 1) + by_seed**2 / (seeds - 1))
        return (t_quantile(df) + t_quantile(df, 0.8)) * math.sqrt(by_class + by_seed)


def load_plan(name: str) -> tuple[str, Plan]:
    path = find_file(name, CONFIGS / "studies", "plan")
    content = read_yaml(path)
    with located(name):
        plan = Plan.parse(content)
        recipe = plan.recipe_for(0)
        stages = recipe.stages
        if any("seed" in keys for keys in (plan.recipe, *plan.recipe["stages"])):
            raise UserError("seed has no effect in a study's recipe: give `seeds`")
        if recipe.report:
            raise UserError("report has no effect in a study's recipe: every arm is evaluated")
        for key in ("arms", "primary", "seeds", "tiers"):
            if len(set(getattr(plan, key))) < len(getattr(plan, key)):
                raise UserError(f"{key} holds the same value twice")
        pairs = [plan.primary, *plan.exploratory]
        compared = {arm for pair in pairs for arm in pair}
        if unknown := (set(plan.arms) - stages.keys()) | (compared - set(plan.arms)):
            raise UserError(f"{min(unknown)} must be a stage of the recipe, and one of the arms")
        for first, second in pairs:
            if stages[first].flops != stages[second].flops:
                raise UserError(f"{first} and {second} are compared, so they need the same flops")
        if any(stage.output_dir for stage in stages.values()):
            raise UserError("every seed would share that output_dir: choose the study's folder with --out")
        check_tiers(plan.tiers)
        plan.game_settings  # noqa: B018  # refuses arms that differ
        for prior in plan.priors:
            load_prior(prior)
    recipe.print_notes()
    return path.stem, plan
