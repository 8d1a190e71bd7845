"""The command line of train/sft.py and train/grpo.py."""

import os
import sys
from pathlib import Path
from typing import Any

from accelerate import PartialState

from zendo_rl.errors import UserError, errors_as_one_line, located
from zendo_rl.eval.tables import print_run
from zendo_rl.pipeline.dry_run import dry_run
from zendo_rl.pipeline.run import Pipeline
from zendo_rl.rollout.runfile import RunFile
from zendo_rl.train.flags import as_list, parse_flags
from zendo_rl.train.recipe import DEFAULT_RECIPE, Recipe, read_recipe, recipe_from, stage_kinds

USAGE = """\
usage: accelerate launch train/{kind}.py [--config FILE] [--stage NAME] [--out DIR]
                                       [--dry-run] [--overwrite] [--extend] [--key value]

Trains the last {kind} stage of a recipe (by default the quick start's), and first any
missing stage that it starts from. A key is one of the recipe's or of TRL's, and
applies to this stage only: see docs/training.md."""


def launch(kind: str) -> None:
    with errors_as_one_line():
        arguments = sys.argv[1:]
        if {"-h", "--help"} & set(arguments):
            print(USAGE.format(kind=kind))
            return
        flags = parse_flags(arguments)
        config, out, dry, overwrite, extend = (
            flags.pop(key, None) for key in ("config", "out", "dry_run", "overwrite", "extend")
        )
        if not all(isinstance(switch, bool | None) for switch in (dry, overwrite, extend)):
            raise UserError("--dry-run, --overwrite and --extend take no value")
        recipe, name, own_keys = recipe_for(kind, config, out, flags)
        pipeline = Pipeline(
            recipe,
            Path(str(out or Path("runs", recipe.name))),
            [name] if overwrite else [],
            extend=bool(extend),
        )
        missing = _missing_starts(pipeline, name)
        if missing and own_keys:
            recipe.notes.append(
                f"{', '.join(own_keys)}: for stage {name} only, and not for {' or '.join(missing)}, which is "
                "made first. `zendo-rl pipeline` sets a key in every stage"
            )
        if os.environ.get("RANK", "0") == "0":  # the processes are not connected yet
            recipe.print_notes()
        if dry:
            dry_run(pipeline, [name])
            return
        pipeline.check([*missing, name])
        for start in missing:
            if PartialState().is_main_process:
                print(
                    f"The checkpoint {pipeline.folder(start)} is missing, so it is made first.",
                    file=sys.stderr,
                )
            pipeline.run(start)
        pipeline.run(name)
        if PartialState().is_main_process:
            print_run(RunFile(pipeline.dev_file(name)))
            print(f"Checkpoint: {pipeline.folder(name)}")
        PartialState().destroy_process_group()


def _missing_starts(pipeline: Pipeline, name: str) -> list[str]:
    start = pipeline.recipe.stages[name].start
    return [*_missing_starts(pipeline, start), start] if start and not pipeline.is_finished(start) else []


def recipe_for(
    kind: str, config: str | None, out: str | None, flags: dict[str, Any]
) -> tuple[Recipe, str, list[str]]:
    """The recipe, the stage to train, and the keys that change that stage alone.

    A config without `stages` is TRL's flat kind: its keys change the quick start's stage.
    """
    path, content = read_recipe(config)
    with located(config or DEFAULT_RECIPE):
        folder = {}
        if "stages" not in content:
            folder = {} if out else {"output_dir": str(Path("runs", path.stem, kind))}
            flags = _over_flat(content, flags)
            path, content = read_recipe(None)
        kinds = stage_kinds(content)
        stages = [name for name in kinds if kinds[name] == kind]
        name = str(flags.pop("stage", None) or next(reversed(stages), ""))
        if name not in stages:
            raise UserError(f"there is no {kind} stage {name}")
        tracking = {key: flags.pop(key) for key in ("wandb",) if key in flags}  # also of stages made first
        own_keys = [key for key in flags if key != "output_dir"]
        flags = _with_model_key(flags)
        start = (content | content["stages"][list(kinds).index(name)]).get("start")
        if skips := start and "model" in flags and "start" not in flags:
            flags["start"] = None
        own = {f"{name}.{key}": value for key, value in (folder | flags).items()}
        recipe = recipe_from(path.stem, content, tracking | own)
    if skips:
        recipe.notes.append(f"stage {name} starts from {flags['model']}, so stage {start} is skipped")
    return recipe, name, own_keys


def _over_flat(content: dict[str, Any], flags: dict[str, Any]) -> dict[str, Any]:
    flat = _with_model_key({str(key): value for key, value in content.items()})
    if flags.keys() & {"data", "traces"}:
        flat = {key: value for key, value in flat.items() if key not in ("data", "traces")}
    excluded = [*as_list(flat.get("exclude")), *as_list(flags.get("exclude"))]
    return flat | _with_model_key(flags) | ({"exclude": excluded} if excluded else {})


def _with_model_key(keys: dict[str, Any]) -> dict[str, Any]:
    """TRL's name for `model` is taken too."""
    if {"model", "model_name_or_path"} <= keys.keys():
        raise UserError("give model or model_name_or_path, not both")
    return {"model" if key == "model_name_or_path" else key: value for key, value in keys.items()}
