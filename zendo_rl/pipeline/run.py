"""Running a recipe's stages in a folder: finished ones are kept, and stopped ones resume."""

import hashlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from accelerate import PartialState

from zendo_rl.core.records import Record
from zendo_rl.core.seeding import digest
from zendo_rl.data.mixing import load_mix, shares_of, split_mix
from zendo_rl.errors import UserError, located, note
from zendo_rl.eval.collect import collect_run, run_header
from zendo_rl.files import locked, read_text, read_yaml
from zendo_rl.game.prior_files import load_excluded, load_prior, load_world
from zendo_rl.models.card import CARD_FILE, Card
from zendo_rl.models.checkpoint import Checkpoint, read_card
from zendo_rl.models.game_tokens import save_with_game_tokens
from zendo_rl.models.tiny import save_tiny
from zendo_rl.pipeline.stage_folder import CONFIG_FILE, Config, StageFolder
from zendo_rl.players.loader import PlayerLoader, PlayerSpec
from zendo_rl.players.strategies import STRATEGIES
from zendo_rl.plugins import source_of
from zendo_rl.report.model_card import write_model_card
from zendo_rl.rollout.runfile import RunFile, check_run_file, recorded_header, run_differences
from zendo_rl.tasks import dev_games, task_for
from zendo_rl.train.arguments import trainer_arguments
from zendo_rl.train.recipe import Recipe
from zendo_rl.train.stage import train_stage
from zendo_rl.train.stage_settings import STUDENT, TINY, Stage
from zendo_rl.train.vllm_rollouts import check_vllm_training


@dataclass
class Pipeline:
    recipe: Recipe
    out: Path
    overwrite: Sequence[str] = ()  # the stages that may be trained anew, if they have changed
    overwrite_changed: bool = False  # all of them may
    extend: bool = False  # a finished stage that only has to be longer trains on

    def folder(self, name: str) -> Path:
        return Path(self.recipe.stages[name].output_dir or self.out / name)

    def dev_file(self, name: str) -> Path:
        folder = self.folder(name).resolve()
        return folder.with_name(f"{folder.name}.dev.jsonl")

    def loader(self, name: str, for_env: bool = False) -> PlayerLoader:
        return PlayerLoader(PlayerSpec(player=str(self.folder(name)), backend="torch"), for_env)

    def is_finished(self, name: str) -> bool:
        return (self.folder(name) / CARD_FILE).exists()

    def check(self, names: Sequence[str]) -> None:
        """Find bad settings and occupied folders before any training. This also connects the processes."""
        if len({self.folder(name).resolve() for name in names}) < len(names):
            raise UserError("two stages have the same output_dir")
        for name in names:
            stage = self.recipe.stages[name]
            trainer_arguments(stage, self.folder(name), parameters=0)
            if stage.trainer.get("use_vllm"):
                self._check_for_vllm(stage)
        if PartialState().is_main_process:
            for name in self.recipe.stages:
                StageFolder(self.folder(name)).replacement.recover()
        PartialState().wait_for_everyone()
        for name in names:
            self._check_outputs(self.recipe.stages[name])

    def _check_for_vllm(self, stage: Stage) -> None:
        """By the model and the settings that it will inherit."""
        changes = stage.sampling
        while stage.start:
            stage = self.recipe.stages[stage.start]
            changes = stage.sampling | changes
        exists = stage.model != TINY and not self._is_stage(stage.model)
        first = Checkpoint(stage.model, weights=False) if exists else None
        check_vllm_training(first, (first.card if first else Card()).sampling.updated(changes))

    def _check_outputs(self, stage: Stage) -> None:
        folder, dev_file = self.folder(stage.name), self.dev_file(stage.name)
        inputs = input_digests(stage)
        if inside := [name for name in inputs if Path(name).resolve().is_relative_to(folder.resolve())]:
            raise UserError(
                f"{folder} holds {inside[0]}, which this stage reads: choose another --output_dir"
            )
        overwrite = self._may_overwrite(stage.name)
        config = stage.flat() | {"inputs": inputs}
        StageFolder(folder, self.extend).place_for(config, overwrite)
        if not StageFolder(folder).holds(config):
            self._check_models(stage)
            self._check_prior(stage)
        check_run_file(dev_file)
        played = recorded_header(dev_file)
        if played and not overwrite and self._holds_other_games(stage, played):
            raise UserError(f"{dev_file} holds other dev games: add --overwrite, and the stage is kept")

    def _holds_other_games(self, stage: Stage, header: Record) -> bool:
        if self.is_finished(stage.name):
            card = read_card(self.folder(stage.name))  # its base may have been replaced
            return header.get("games") != dev_games(stage, card).description
        # Only the finished stage knows the classes that it held out.
        return "prior" not in header and header.get("games") != dev_games(stage, Card()).description

    def _check_prior(self, stage: Stage) -> None:
        with located(f"stage {stage.name}"):
            excluded = load_excluded(stage.exclude or ())
            split_mix(load_mix(stage.prior, stage.world), stage.tier_weights, excluded, stage.held_out)

    def _check_models(self, stage: Stage) -> None:
        """Those that it starts from or learns from, unless another stage is to make them."""
        if not stage.start and stage.model != TINY and not self._is_stage(stage.model):
            Checkpoint(stage.model)
        for source in stage.data if stage.kind == "sft" else ():
            if not source.file and source.player != STUDENT and not self._is_stage(source.player):
                PlayerLoader(source, for_env=bool(stage.env))

    def _is_stage(self, model: str) -> bool:
        return Path(model).resolve() in {self.folder(name).resolve() for name in self.recipe.stages}

    def _may_overwrite(self, name: str) -> bool:
        return self.overwrite_changed or name in self.overwrite

    def run(self, name: str, play_dev: bool = True) -> None:
        stage, folder = self.recipe.stages[name], StageFolder(self.folder(name), self.extend)
        start = (
            None
            if not stage.start and stage.model == TINY
            else Checkpoint(self.folder(stage.start) if stage.start else stage.model)
        )
        config = _config(stage, folder.path, start)
        place, kept = folder.place_for(config, self._may_overwrite(name)), folder.holds(config)
        PartialState().wait_for_everyone()  # all have looked before any writes
        if not kept:
            with locked(folder.path / f".lock-{PartialState().process_index}"):
                self._train(stage, start, config, place)
        if PartialState().is_main_process:
            if kept:
                print(f"{name}: already trained, in {folder.path}", file=sys.stderr)
            if play_dev:
                self._play_dev(stage)
            dev = RunFile(self.dev_file(name)) if play_dev else None
            write_model_card(
                Checkpoint(folder.path, weights=False), read_yaml(folder.path / CONFIG_FILE), dev
            )
        PartialState().wait_for_everyone()

    def _train(self, stage: Stage, start: Checkpoint | None, config: Config, place: Path) -> None:
        folder, main = StageFolder(self.folder(stage.name), self.extend), PartialState().is_main_process
        if main:
            folder.begin(place, config)
            if not start:
                save_tiny(place / "init", stage.seed, **stage.tiny)
            elif stage.has_new_tokens:
                save_with_game_tokens(start, place / "init")
        PartialState().wait_for_everyone()
        if not (place / CARD_FILE).exists():
            first = start if start and not stage.has_new_tokens else Checkpoint(place / "init")
            task = task_for(stage, place, first)
            for text in task.notes() if main else ():
                note(text)
            train_stage(task.setup)
        if main and place != folder.path:
            folder.replace_by_draft(also_stale=[self.dev_file(stage.name)])

    def _play_dev(self, stage: Stage) -> None:
        loader = self.loader(stage.name, for_env=bool(stage.env))
        assert loader.checkpoint
        games, path = dev_games(stage, loader.checkpoint.card), self.dev_file(stage.name)
        changed = bool(run_differences(path, run_header(loader, games)))
        collect_run(loader, games, path, overwrite=changed and self._may_overwrite(stage.name))


def _config(stage: Stage, folder: Path, start: Checkpoint | None) -> Config:
    inputs: dict[str, str | None] = {"start_weights": start.digest if start else None}
    if start:
        if any(model.folder.is_relative_to(folder.resolve()) for model in (start, start.base)):
            raise UserError(
                f"{folder} holds the model that this stage starts from: choose another --output_dir"
            )
        if (start.folder / CARD_FILE).exists():  # the stage inherits its settings and history
            inputs["start_card"] = digest(read_text(start.folder / CARD_FILE))
    return stage.flat() | {"inputs": inputs | input_digests(stage)}


def input_digests(stage: Stage) -> dict[str, str]:
    """Digests of the files that a stage reads, since their names don't tell if they changed."""
    found = {name: digest(*(cls.rule for cls in load_prior(name).classes)) for name in stage.exclude or ()}
    mix = zip(shares_of(stage.prior), load_mix(stage.prior, stage.world))
    found |= {name: prior.digest for name, (prior, _) in mix if name != "benchmark"}
    if isinstance(stage.world, str) and Path(stage.world).is_file():
        found[stage.world] = digest(load_world(Path(stage.world)))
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
