"""A sweep: one recipe, trained for each mix of some keys' values and for each seed."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from zendo_rl.core.seeding import digest
from zendo_rl.errors import UserError, located, note, printable
from zendo_rl.eval.folder import REPORT_FILE, is_report
from zendo_rl.eval.tables import print_table
from zendo_rl.files import locked
from zendo_rl.models.card import CARD_FILE
from zendo_rl.outputs import write_whole
from zendo_rl.pipeline.run import Pipeline
from zendo_rl.privacy import public
from zendo_rl.report.page import write_report
from zendo_rl.report.sources import SWEEP_FILE, load_results
from zendo_rl.report.tables import differences, wins
from zendo_rl.train.recipe import DEFAULT_RECIPE, Recipe, read_recipe, recipe_from

Setting = dict[str, Any]  # a value for each varied key


class Sweep:
    """A stage's folder is named by the keys that reach it, so settings share the stages that none does."""

    def __init__(
        self,
        config: str | None,
        flags: dict[str, Any],
        varied: dict[str, list[Any]],
        seeds: list[int],
        stage: str | None,
        out: Path | None,
    ) -> None:
        if "seed" in (*flags, *varied):
            raise UserError("give seeds as --seeds")
        if twice := flags.keys() & varied.keys():
            raise UserError(f"{min(twice)} is both set and varied")
        path, self._content = read_recipe(config)
        self._config, self._flags, self._varied, self._seeds = config or DEFAULT_RECIPE, flags, varied, seeds
        self.out = out or Path("runs", f"{path.stem}-sweep")
        settings = [dict(zip(varied, values)) for values in product(*varied.values())]
        self._settings = {self._label(setting) or path.stem: setting for setting in settings}
        first = self._recipe(settings[0], seeds[0])
        self._stage = stage or list(first.stages)[-1]
        if self._stage not in first.stages:
            raise UserError(f"there is no stage {self._stage}")
        if len(self._settings) < len(settings):
            raise UserError("two settings would have the same name")
        if idle := [
            key for key in (*varied, *["seed"][: len(seeds) > 1]) if key not in self._reaching[self._stage]
        ]:
            raise UserError(f"{idle[0]} has no effect on stage {self._stage}")
        first.print_notes()

    def _recipe(self, setting: Setting, seed: int) -> Recipe:
        with located(self._config):
            recipe = recipe_from(self.out.name, self._content, self._flags | setting | {"seed": seed})
        if any(stage.output_dir for stage in recipe.stages.values()):
            raise UserError("every setting would share that output_dir: choose the sweep's folder with --out")
        return recipe

    def _label(self, setting: Setting) -> str:
        short = {key: key.rpartition(":")[2].removeprefix("rewards.") for key in self._varied}
        names = short if len(set(short.values())) == len(short) else dict(zip(short, short))
        texts = {key: v if isinstance(v, str) else json.dumps(v) for key, v in public(setting).items()}
        return ", ".join(f"{names[key]}={text}" for key, text in texts.items())

    @cached_property
    def _reaching(self) -> dict[str, set[str]]:
        """For each stage, the keys whose value changes it or any stage before it."""
        found: dict[str, set[str]] = {}
        for setting in self._settings.values():
            recipe = self._recipe(setting, 0)
            others = {
                key: self._recipe(setting | {key: values[0]}, 0) for key, values in self._varied.items()
            }
            for key, other in (others | {"seed": self._recipe(setting, 1)}).items():
                for name in recipe.stages:
                    differs = _history(recipe, name) != _history(other, name)
                    found.setdefault(name, set()).update([key] if differs else [])
        return found

    def _pipeline(self, setting: Setting, seed: int) -> Pipeline:
        recipe = self._recipe(setting, seed)
        for name, stage in recipe.stages.items():
            keys = self._reaching[name]
            label = self._label({key: value for key, value in setting.items() if key in keys})
            folder = self.out / f"seed-{seed}" if "seed" in keys else self.out
            stage.output_dir = str(folder / _folder_name(label) / name)
        return Pipeline(recipe, self.out)

    def _runs(self) -> Iterator[tuple[str, int, Pipeline, list[str]]]:
        for seed, (label, setting) in product(self._seeds, self._settings.items()):
            pipeline = self._pipeline(setting, seed)
            yield label, seed, pipeline, _lineage(pipeline.recipe, self._stage)

    def describe(self) -> None:
        for folder in dict.fromkeys(p.folder(name) for *_, p, names in self._runs() for name in names):
            print(printable(f"{folder}{' (already there)' if (folder / CARD_FILE).exists() else ''}"))

    def run(self, overwrite: bool, extend: bool) -> None:
        report, listed = self.out / REPORT_FILE, self.out / SWEEP_FILE
        if (report.exists() and not (is_report(report) and listed.exists())) or (
            listed.exists() and b'"settings"' not in listed.read_bytes()
        ):
            raise UserError(f"{self.out} holds another kind of result: choose another --out")
        runs = [
            (label, seed, replace(pipeline, overwrite_changed=overwrite, extend=extend), names)
            for label, seed, pipeline, names in self._runs()
        ]
        with locked(self.out / ".lock"):
            for *_, pipeline, names in runs:
                pipeline.check(names)
            files: dict[str, dict[int, str]] = {label: {} for label in self._settings}
            troubles = []
            for number, (label, seed, pipeline, names) in enumerate(runs, 1):
                note(f"run {number} of {len(runs)}: {label}, seed {seed}")
                try:
                    for name in names:
                        pipeline.run(name, play_dev=name == self._stage)
                    files[label][seed] = str(pipeline.dev_file(self._stage).relative_to(self.out.resolve()))
                except UserError as error:  # a rate that diverges is no reason to stop the others
                    troubles.append(f"{label}, seed {seed}: {error}")
                    note(troubles[-1])
            if whole := {label: own for label, own in files.items() if len(own) == len(self._seeds)}:
                write_whole(listed, json.dumps({"settings": whole}, indent=1))
                self._report()
        if troubles:
            raise UserError(
                f"{len(troubles)} of {len(runs)} runs failed, and their settings are left out. {troubles[0]}"
            )

    def _report(self) -> None:
        results = load_results([self.out])
        write_report(results, self.out / REPORT_FILE)
        for table in (table for table in (wins(results), differences(results)) if table.rows):
            columns, *rows = table.texts()
            print_table(f"{table.title}. {table.reading}", columns, rows)
        print(f"\nReport: {self.out / REPORT_FILE}")


def _lineage(recipe: Recipe, name: str) -> list[str]:
    start = recipe.stages[name].start
    return [*(_lineage(recipe, start) if start else ()), name]


def _history(recipe: Recipe, name: str) -> list[dict[str, Any]]:
    return [recipe.stages[stage].flat() for stage in _lineage(recipe, name)]


def _folder_name(label: str) -> str:
    """Where anything but spaces had to go, a digest keeps it apart from others."""
    plain = label.replace(", ", ",")
    name = re.sub(r"[^\w.,=+-]+", "_", plain)[:100]
    return name if name == plain else f"{name}-{digest(label)[:6]}"
