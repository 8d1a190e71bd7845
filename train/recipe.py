"""Recipes: named stages, each starting from a model or from an earlier stage."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from zendo_rl.errors import UserError, located, note
from zendo_rl.files import CONFIGS, find_file, read_yaml
from zendo_rl.models.card import CARD_FILE, Card
from zendo_rl.models.checkpoint import SHIPPED, Checkpoint
from zendo_rl.models.sampling import Sampling
from zendo_rl.train.flags import as_list, set_dotted
from zendo_rl.train.stage_settings import STAGE_NAME, Stage, has_zendo_teacher, parse_stage, takes_key
from zendo_rl.train.trl_keys import OBEYED
from zendo_rl.train.unused import unused_keys

DEFAULT_RECIPE = "quickstart"


@dataclass
class Recipe:
    name: str
    stages: dict[str, Stage]
    report: list[str]  # the stages to evaluate at the end
    notes: list[str] = field(default_factory=list)  # on keys that a stage leaves unused

    def print_notes(self) -> None:
        for text in self.notes:
            note(text)


class _Origin(NamedTuple):
    """Where a stage got a key."""

    flag: bool
    stage: str | None  # None where it was given to all


def _takers(key: str, kinds: dict[str, Any]) -> list[str]:
    """The stages that a key for all reaches. Those that can't obey it get it only if none can."""
    knowing = [name for name, kind in kinds.items() if takes_key(kind, key)]
    if not knowing:
        raise UserError(f"unknown key {key}")
    return [name for name in knowing if key in OBEYED[kinds[name]]] or knowing


def _layers(
    name: str, kinds: dict[str, Any], shared: dict[str, Any], own: dict[str, Any], flags: dict[str, Any]
) -> Iterator[tuple[_Origin, dict[str, Any]]]:
    """What a stage is given, weakest first."""
    yield _Origin(False, None), {key: value for key, value in shared.items() if name in _takers(key, kinds)}
    yield _Origin(False, name), {str(key): value for key, value in own.items()}
    plain, aimed = {}, {}
    for key, value in flags.items():
        head, _, rest = key.partition(".")
        if rest and head == name:
            aimed[rest] = value
        elif not (rest and head in kinds) and name in _takers(head, kinds):
            plain[key] = value
    yield _Origin(True, None), plain
    yield _Origin(True, name), aimed


def _merged(layers: list[tuple[_Origin, dict[str, Any]]]) -> tuple[dict[str, Any], dict[str, _Origin]]:
    values: dict[str, Any] = {}
    origins: dict[str, _Origin] = {}
    for origin, layer in layers:
        if {"traces", "data"} <= layer.keys():
            raise UserError("give data or traces, not both")
        # A whole mapping goes before a change to one of its keys.
        for key in sorted(layer, key=lambda key: key.count(".")):
            value = layer[key]
            if key == "traces":
                key, value = "data", [{"file": file} for file in as_list(value, split=False)]
            elif key == "exclude" and value is not None:
                value = list(dict.fromkeys(map(str, [*as_list(values.get(key)), *as_list(value)])))
            elif key == "exclude":
                continue
            if origin.flag:
                set_dotted(values, key, value)
            else:
                values[key] = value
            origins[key.partition(".")[0]] = origin
    return values, origins


def _manner(stage: Stage, earlier: dict[str, Stage]) -> tuple[str, Sampling]:
    """Its dialect and sampling, with what it inherits."""
    if stage.start:
        dialect, sampling = _manner(earlier[stage.start], earlier)
    else:
        known = stage.model in SHIPPED or Path(stage.model, CARD_FILE).is_file()
        card = Checkpoint(stage.model, weights=False).card if known else Card()
        dialect, sampling = card.dialect, card.sampling
    return stage.own_dialect or dialect, sampling.updated(stage.sampling)


def _check_manner(stage: Stage, earlier: dict[str, Stage]) -> None:
    dialect, sampling = _manner(stage, earlier)
    if any(source.reasoning for source in stage.data) and not sampling.thinking:
        raise UserError("reasoning: true has no effect unless sampling.thinking is true")
    for key, given in (("distil", stage.distil), ("sampling.guesses", sampling.guesses)):
        if given and (dialect != "terse" or sampling.thinking):
            raise UserError(f"{key} needs dialect: terse, without thinking")
    if stage.distil and stage.trainer.get("max_steps", 0) <= 0:
        raise UserError("distil needs max_steps")


def _notes_on_unused(stages: dict[str, Stage], origins: dict[str, dict[str, _Origin]]) -> Iterator[str]:
    """A key that does nothing is refused, unless another stage uses it, or a flag has set it aside."""
    unused = {
        name: {found.key: found for found in unused_keys(stage.flat())} for name, stage in stages.items()
    }

    def is_flag(name: str, key: str) -> bool:
        return key in origins[name] and origins[name][key].flag

    def yields_to_flag(name: str, key: str) -> bool:
        """In this stage, a flag replaces the key or sets it aside."""
        return is_flag(name, unused[name][key].cause if key in unused[name] else key)

    for name, stage in stages.items():
        for key, cause, why in unused[name].values():
            origin = origins[name].get(key) or (
                origins[name].get("trainer") if key in stage.trainer else None
            )
            if not origin or not stage.flat()[key]:
                continue
            problem = f"stage {name}: {key} has no effect {why}"
            if any(origins[other].get(key) == origin and key not in unused[other] for other in stages):
                if key == "exclude":
                    yield problem
            elif not origin.flag and is_flag(name, cause):
                yield problem
            elif origin != _Origin(False, None) or not any(yields_to_flag(other, key) for other in stages):
                raise UserError(problem)


def stage_kinds(content: dict[str, Any]) -> dict[str, Any]:
    listed = content.get("stages")
    if not listed or not isinstance(listed, list) or not all(isinstance(stage, dict) for stage in listed):
        raise UserError("a recipe needs a list of `stages`")
    kinds: dict[str, Any] = {}
    for number, own in enumerate(listed, 1):
        name = str(own.get("name"))
        if own.get("name") is None or name in kinds or not re.fullmatch(STAGE_NAME, name):
            raise UserError(f"stage {number} needs a name of its own, of letters, digits, _ and -")
        kinds[name] = own.get("kind", name)
        if kinds[name] not in ("sft", "grpo"):
            raise UserError(f"stage {name} needs a kind: sft or grpo")
    return kinds


def recipe_from(name: str, content: dict[str, Any], flags: dict[str, Any]) -> Recipe:
    """Top-level keys and plain flags reach each stage that has such a key; `--STAGE.key` reaches one."""
    shared = {str(key): value for key, value in content.items() if key not in ("stages", "report")}
    kinds, flags = stage_kinds(content), dict(flags)
    report = flags.pop("report", content.get("report")) or []
    stages: dict[str, Stage] = {}
    origins: dict[str, dict[str, _Origin]] = {}
    for own, stage_name in zip(content["stages"], kinds):
        layers = list(_layers(stage_name, kinds, shared, own, flags))
        with located(f"stage {stage_name}"):
            values, origins[stage_name] = _merged(layers)
            shared_env = (
                values.get("env") and not origins[stage_name]["env"].stage and "grpo" in kinds.values()
            )
            if shared_env and kinds[stage_name] == "sft" and has_zendo_teacher(values):
                del values["env"]
            stage = parse_stage(values)
            if (stage.name, stage.kind) != (stage_name, kinds[stage_name]):
                raise UserError("only the stage itself can give its name and kind")
            if stage.start and stage.start not in stages:
                raise UserError(f"it starts from {stage.start}, which is not an earlier stage")
            _check_manner(stage, stages)
        stages[stage_name] = stage
    if not isinstance(report, list) or not all(
        isinstance(stage, str) and stage in stages for stage in report
    ):
        raise UserError("`report` must list names of stages")
    return Recipe(name, stages, report, list(_notes_on_unused(stages, origins)))


def read_recipe(config: str | None) -> tuple[Path, dict[str, Any]]:
    path = find_file(config or DEFAULT_RECIPE, CONFIGS, "config")
    return path, read_yaml(path)


def load_recipe(config: str | None, flags: dict[str, Any]) -> Recipe:
    path, content = read_recipe(config)
    with located(config or DEFAULT_RECIPE):
        recipe = recipe_from(path.stem, content, flags)
    recipe.print_notes()
    return recipe
