"""A stage's folder: whether it is ours, whether it holds this very run, and replacing what it holds."""

import shutil
from pathlib import Path
from typing import Any

import orjson
import yaml

from zendo_rl.errors import UserError
from zendo_rl.files import read_text, read_yaml
from zendo_rl.game.settings import GameSettings
from zendo_rl.models.card import CARD_FILE, METRICS_FILE
from zendo_rl.models.checkpoint import ADAPTER_CONFIG
from zendo_rl.outputs import SCRATCH_PREFIX, Replacement, files_matching, remove, write_whole
from zendo_rl.report.model_card import EXTENDED, unedited_card
from zendo_rl.rollout.runfile import differing
from zendo_rl.train.ledger import last_checkpoint, step_of
from zendo_rl.train.stage_settings import Source, Stage

Config = dict[str, Any]  # a stage's flat settings, and under `inputs` the digests of what it reads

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
    "run_name",
    "disable_tqdm",
    EXTENDED,
)
_LENGTHS = ("max_steps", "num_train_epochs", "flops")
_HARMLESS_IN_DATA = dict.fromkeys(
    ("name", "concurrency", "timeout", "retries", "key_variable", "prices", "max_cost")
)
_OF_THE_START = ("start_weights", "start_card")
_SHAPE_TRACES = ("name", "seed", "tiers", "exclude", "dialect", "data", "inputs")
_OF_THE_GAME = ("env", "prior", "world", "held_out", "validation", *GameSettings._fields)
_TRACES = r"traces-\d+\.jsonl(\.calls)?"
_SAVED = r"""(?x:
    (zendo|probe)\.json | base_weights\.txt | chat_template\.jinja
    | (generation_|adapter_|tokenizer_)?config\.json | (tokenizer|special_tokens_map|trainer_state)\.json
    | (adapter_)?model(-\d+-of-\d+)?\.safetensors(\.index\.json)?
    | training_args\.bin | (optimizer|scheduler|scaler|best)\.pt | rng_state(_\d+)?\.pth | round-\d+\.pt
)"""
# Anything else is the user's, or a record that stays true, such as wandb's.
_WRITTEN = rf"{_TRACES}|metrics\.jsonl|(init/|checkpoints/checkpoint-\d+/(ref/)?)?{_SAVED}"


class StageFolder:
    def __init__(self, path: Path, extend: bool = False) -> None:
        """`extend`: a finished run that only has to be longer goes on from its last saved state."""
        self.path, self._extend = path, extend
        self.replacement = Replacement(path, last=CARD_FILE)

    def place_for(self, config: Config, overwrite: bool) -> Path:
        """Where this run trains: in the folder, or in its draft if the folder holds other work."""
        draft = self.replacement.draft
        if not _recorded(self.path):
            self._check_empty(config)
            return self.path
        if not (differences := _differences(self.path, config)):
            return self.path
        if _recorded(draft) and not _differences(draft, config):
            return draft
        if not _has_work(self.path):
            return self.path
        if self._extend and self._is_shorter(config):
            if not last_checkpoint(self.path / "checkpoints"):
                raise UserError(f"{self.path} has no saved state to extend: start a new stage from it")
        elif not overwrite:
            more = ", or --extend to train it further" if self._is_shorter(config) else ""
            more += f". --extend can only raise {' or '.join(_LENGTHS)}" if self._extend else ""
            raise UserError(
                f"{self.path} holds a different run ({differences}): choose another, or add --overwrite{more}"
            )
        return draft

    def _is_shorter(self, config: Config) -> bool:
        """Whether it holds the same run, finished sooner."""
        old = _recorded(self.path) or {}
        if last := last_checkpoint(self.path / "checkpoints"):
            lengths = {"max_steps": step_of(last)} | old
        else:
            lengths = old
        changed = [key for key in _LENGTHS if old.get(key) != config.get(key)]
        as_long = {key: value for key, value in config.items() if key not in _LENGTHS}
        return (
            bool(changed)
            and all(0 < (lengths.get(key) or 0) < (config.get(key) or 0) for key in changed)
            and self.holds(as_long | {key: old[key] for key in _LENGTHS if key in old})
        )

    def holds(self, config: Config) -> bool:
        """This very run, complete."""
        return (self.path / CARD_FILE).exists() and not _differences(self.path, config)

    def _check_empty(self, config: Config) -> None:
        for file in self.path.iterdir() if self.path.exists() else ():
            ours = file.name.startswith((".lock-", SCRATCH_PREFIX))
            torn = file.name == CONFIG_FILE and _as_yaml(config).encode().startswith(file.read_bytes())
            if not ours and not torn:
                raise UserError(f"{self.path} holds files that are not a stage's: choose another folder")

    def begin(self, place: Path, config: Config) -> None:
        """Make `place` ready for this run, unless it has begun there."""
        if _recorded(place) and not _differences(place, config):
            return
        if place == self.path:
            remove(files_matching(place, _WRITTEN), place)
        else:
            self.replacement.discard()
            place.mkdir()
            if not _differences(self.path, config, only=_SHAPE_TRACES + _OF_THE_GAME):
                for traces in files_matching(self.path, _TRACES):  # a teacher's games may have been paid for
                    shutil.copy(traces, place)
            if (
                self._extend
                and self._is_shorter(config)
                and (last := last_checkpoint(self.path / "checkpoints"))
            ):
                shutil.copytree(last, place / "checkpoints" / last.name)
                shutil.copy(self.path / METRICS_FILE, place)
                config = config | {EXTENDED: [*(_recorded(self.path) or {}).get(EXTENDED, ()), step_of(last)]}
        write_whole(place / CONFIG_FILE, _as_yaml(config))

    def replace_by_draft(self, also_stale: list[Path]) -> None:
        draft = self.replacement.draft
        for path in draft.rglob(ADAPTER_CONFIG):
            adapter = orjson.loads(read_text(path))
            if Path(adapter["base_model_name_or_path"]) == (draft / "init").resolve():
                adapter["base_model_name_or_path"] = str((self.path / "init").resolve())
                write_whole(path, orjson.dumps(adapter, option=orjson.OPT_INDENT_2))
        self.replacement.commit(
            [*also_stale, *unedited_card(self.path), *files_matching(self.path, _WRITTEN)]
        )


def _as_yaml(config: Config) -> str:
    return yaml.safe_dump(config, sort_keys=False)


def _recorded(folder: Path) -> Config | None:
    """Its config, if a stage wrote that."""
    try:
        config = read_yaml(folder / CONFIG_FILE)
    except FileNotFoundError, UserError:
        return None
    inputs = config.get("inputs")
    is_ours = config.get("kind") in ("sft", "grpo") and isinstance(inputs, dict) and "start_weights" in inputs
    return config if is_ours else None


def _has_work(folder: Path) -> bool:
    return bool(
        files_matching(folder, rf"{CARD_FILE}|{_TRACES}|[^/]+\.safetensors")
        or last_checkpoint(folder / "checkpoints")
    )


def _differences(folder: Path, config: Config, only: tuple[str, ...] = ()) -> str:
    """Between the run that began in this folder and `config`."""
    old, new = _recorded(folder) or {}, yaml.safe_load(_as_yaml(config))
    before, now = old.setdefault("inputs", {}), new["inputs"]
    old = _renamed(old, _moved_inputs(before, now))
    for key in _OF_THE_START:  # compared only where both know it
        if key not in before or key not in now:
            old["inputs"].pop(key, None)
            now.pop(key, None)
    old, new = _essential(old), _essential(new)
    if only:
        old, new = ({key: values.get(key) for key in only} for values in (old, new))
    return differing(old, new)


def _moved_inputs(before: dict[str, str], now: dict[str, str]) -> dict[str, str]:
    """The new name of each input whose content is the same under another path."""

    def identity(name: str, inputs: dict[str, str]) -> tuple[str, str]:
        return inputs[name], name.partition(":")[2]  # one file may define several plugins

    new = {identity(name, now): name for name in now if name not in (*before, *_OF_THE_START)}
    gone = [name for name in before if name not in (*now, *_OF_THE_START)]
    return {name: new.get(identity(name, before), name) for name in gone}


def _renamed(value: Any, names: dict[str, str]) -> Any:
    match value:
        case dict():
            return {_renamed(key, names): _renamed(item, names) for key, item in value.items()}
        case list():
            return [_renamed(item, names) for item in value]
    return names.get(value, value)


def _essential(config: Config) -> Config:
    """With defaults filled in, since a config may have been written before a setting existed."""
    defaults = Stage.model_construct(name="", kind=config.get("kind")).flat()
    essential = {key: value for key, value in (defaults | config).items() if key not in _HARMLESS}
    if "data" in essential:
        essential["data"] = {
            number: Source().model_dump() | source | _HARMLESS_IN_DATA
            for number, source in enumerate(essential["data"], 1)
        }
    return essential
