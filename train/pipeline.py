"""Running a recipe's stages in a folder: finished ones are kept, and stopped ones resume."""

import hashlib
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from accelerate import PartialState

from zendo_rl.data.prior_files import load_prior
from zendo_rl.errors import UserError
from zendo_rl.eval.collect import collect_run
from zendo_rl.files import locked, read_yaml
from zendo_rl.game.seeding import digest
from zendo_rl.models.card import CARD_FILE
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.players.choose import Contestant, PlayerSpec
from zendo_rl.players.strategies import STRATEGIES
from zendo_rl.plugins import source_of
from zendo_rl.rollout.runfile import RunFile, differing
from zendo_rl.train.arguments import trainer_arguments
from zendo_rl.train.ledger import last_checkpoint
from zendo_rl.train.recipe import STUDENT, TINY, Recipe, Stage
from zendo_rl.train.setup_stage import StageSetup
from zendo_rl.train.stage import dev_games, train_stage
from zendo_rl.train.tiny import save_tiny

CONFIG_FILE = "config.yaml"
# These don't change the weights, so a stage may resume under others.
_HARMLESS = (
    "wandb",
    "dev_steps",
    "dev_first",
    "output_dir",
    "start",
    "model",
    "logging_steps",
    "save_steps",
    "save_total_limit",
)


@dataclass
class Pipeline:
    recipe: Recipe
    out: Path
    overwrite: Sequence[str] = ()  # the stages that may be trained anew
    overwrite_changed: bool = False  # and so may any whose settings or inputs have changed

    def folder(self, name: str) -> Path:
        return Path(self.recipe.stages[name].output_dir or self.out / name)

    def dev_file(self, name: str) -> Path:
        folder = self.folder(name).resolve()
        return folder.with_name(f"{folder.name}.dev.jsonl")

    def contestant(self, name: str) -> Contestant:
        return Contestant(PlayerSpec(player=str(self.folder(name)), backend="torch"))

    def is_finished(self, name: str) -> bool:
        return (self.folder(name) / CARD_FILE).exists()

    def check(self, names: Sequence[str]) -> None:
        """Find bad settings before any training starts. This also connects the processes."""
        if len({self.folder(name) for name in names}) < len(names):
            raise UserError("two stages have the same output_dir")
        for name in names:
            stage = self.recipe.stages[name]
            trainer_arguments(stage, self.folder(name), parameters=0)
            input_digests(stage)

    def run(self, name: str, play_dev: bool = True) -> None:
        stage, folder, main = self.recipe.stages[name], self.folder(name), PartialState().is_main_process
        start = (
            None
            if not stage.start and stage.model == TINY
            else Checkpoint(self.folder(stage.start) if stage.start else stage.model)
        )
        if main:
            self._claim(stage, folder, start)
        PartialState().wait_for_everyone()
        if not self.is_finished(name):
            with locked(folder / f".lock-{PartialState().process_index}"):
                train_stage(StageSetup(stage, folder, start or Checkpoint(folder / "init")))
        elif main:
            print(f"{name}: already trained, in {folder}", file=sys.stderr)
        if main and play_dev and not stage.env:
            games, path = dev_games(stage), self.dev_file(name)
            if (
                path.exists()
                and path.stat().st_size
                and RunFile(path).header.get("games") != games.description
            ):
                raise UserError(f"{path} holds other dev games: remove that file, and the stage is kept")
            collect_run(self.contestant(name), games, path)
        PartialState().wait_for_everyone()

    def _claim(self, stage: Stage, folder: Path, start: Checkpoint | None) -> None:
        """Make the folder this stage's, unless it holds other work."""
        inputs = input_digests(stage)
        config = stage.flat() | {"inputs": {"start_weights": start and start.digest, **inputs}}
        if start and folder.resolve() in (
            start.folder,
            *start.folder.parents,
            *start.base.folder.parents,
            start.base.folder,
        ):
            raise UserError(
                f"{folder} holds the model that this stage starts from: choose another --output_dir"
            )
        if inside := [name for name in inputs if Path(name).resolve().is_relative_to(folder.resolve())]:
            raise UserError(
                f"{folder} holds {inside[0]}, which this stage reads: choose another --output_dir"
            )
        if folder.exists() and any(folder.iterdir()):
            before = read_yaml(folder / CONFIG_FILE) if (folder / CONFIG_FILE).exists() else {}
            if "inputs" not in before:
                raise UserError(f"{folder} holds files that are not a stage's: choose another folder")
            differences = differing(_essential(before), _essential(config))
            has_work = (
                (folder / CARD_FILE).exists()
                or last_checkpoint(folder / "checkpoints")
                or any(folder.glob("traces-*"))
            )
            if stage.name in self.overwrite or (differences and (self.overwrite_changed or not has_work)):
                for source in stage.data:
                    if not source.file and source.player != STUDENT:
                        Contestant(source)  # a teacher that is gone must not cost the stage that it taught
                with locked(folder / ".lock-0"):
                    shutil.rmtree(folder)
                self.dev_file(stage.name).unlink(missing_ok=True)
            elif differences:
                raise UserError(
                    f"{folder} holds a different run ({differences}): choose another, or add --overwrite"
                )
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / CONFIG_FILE).exists():
            (folder / CONFIG_FILE).write_text(yaml.safe_dump(config, sort_keys=False), encoding="utf-8")
        if not start and not (folder / CARD_FILE).exists():
            save_tiny(folder / "init", stage.seed, **stage.tiny)


def _essential(config: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key not in _HARMLESS}


def input_digests(stage: Stage) -> dict[str, str]:
    """Digests of the files that a stage reads, since their names don't tell if they changed."""
    found = {name: digest(*(cls.rule for cls in load_prior(name).classes)) for name in stage.exclude or ()}
    plugins = [name for name in (*stage.rewards, stage.env) if name and ":" in name]
    found |= {name: digest(source_of(name)) for name in plugins}
    for source in stage.data:
        if source.file:
            with Path(source.file).open("rb") as file:
                found[source.file] = hashlib.file_digest(file, "sha256").hexdigest()[:16]
        elif source.is_plugin:
            found[source.player] = digest(source_of(source.player))
        elif source.player not in (STUDENT, *STRATEGIES) and Path(source.player, CARD_FILE).exists():
            found[source.player] = Checkpoint(source.player).digest
    return found
