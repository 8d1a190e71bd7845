"""The command line of train/sft.py and train/grpo.py."""

import sys
from pathlib import Path
from typing import Any

from accelerate import PartialState

from zendo_rl.errors import UserError, errors_as_one_line, located
from zendo_rl.eval.tables import print_run
from zendo_rl.rollout.runfile import RunFile
from zendo_rl.train.dry_run import dry_run
from zendo_rl.train.flags import parse_flags
from zendo_rl.train.pipeline import Pipeline
from zendo_rl.train.recipe import DEFAULT_RECIPE, Recipe, read_recipe, recipe_from

USAGE = """\
usage: accelerate launch train/{kind}.py [--config FILE] [--stage NAME] [--out DIR]
                                       [--dry-run] [--overwrite] [--key value]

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
        config, out, dry, overwrite = (
            flags.pop(key, None) for key in ("config", "out", "dry_run", "overwrite")
        )
        recipe, name = _recipe_for(kind, config and str(config), flags)
        pipeline = Pipeline(recipe, Path(str(out or Path("runs", recipe.name))), [name] if overwrite else [])
        if dry:
            dry_run(pipeline, [name])
            return
        missing = _missing_starts(pipeline, name)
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
            if not recipe.stages[name].env:
                print_run(RunFile(pipeline.dev_file(name)))
            print(f"Checkpoint: {pipeline.folder(name)}")
        PartialState().destroy_process_group()


def _missing_starts(pipeline: Pipeline, name: str) -> list[str]:
    start = pipeline.recipe.stages[name].start
    return [*_missing_starts(pipeline, start), start] if start and not pipeline.is_finished(start) else []


def _recipe_for(kind: str, config: str | None, flags: dict[str, Any]) -> tuple[Recipe, str]:
    """A config without `stages` is TRL's flat kind: its keys change the quick start's stage."""
    path, content = read_recipe(config)
    with located(config or DEFAULT_RECIPE):
        if "stages" not in content:
            flags = {"output_dir": str(Path("runs", path.stem, kind)), **content, **flags}
            path, content = read_recipe(None)
        stages = [
            stage.name for stage in recipe_from(path.stem, content, {}).stages.values() if stage.kind == kind
        ]
        name = str(flags.pop("stage", None) or next(reversed(stages), ""))
        if name not in stages:
            raise UserError(f"there is no {kind} stage {name}")
        tracking = {key: flags.pop(key) for key in ("wandb",) if key in flags}  # also of stages made first
        if "model_name_or_path" in flags:
            flags["model"] = flags.pop("model_name_or_path")
        if "model" in flags:
            flags["start"] = None
        own = {f"{name}.{key}": value for key, value in flags.items()}
        return recipe_from(path.stem, content, tracking | own), name
