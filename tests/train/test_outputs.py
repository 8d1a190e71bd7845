"""No mistake, interruption or full disk costs a trained stage, or a file of the user's."""

import errno
import shutil
from pathlib import Path

import pytest
import yaml
from support import cli, cli_error, lines

from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.train.ledger import Ledger

SFT = {"name": "sft", "max_steps": 2, "data": [{"games": 6}]}
RECIPE = {
    "wandb": False,
    "dev_first": 1,
    "sampling": {"max_answer_tokens": 2},
    "stages": [SFT, SFT | {"name": "more", "kind": "sft", "start": "sft", "lora": {"rank": 2}}],
}
COMMAND = ("pipeline", "--config", "recipe.yaml", "--out", "run")
CHANGE = ("--sft.learning_rate", "1e-4")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = tmp_path_factory.mktemp("original")
    (root / "recipe.yaml").write_text(yaml.safe_dump(RECIPE))
    cli("pipeline", "--config", root / "recipe.yaml", "--out", root / "first")
    return (root / "first").rename(root / "moved")


@pytest.fixture(autouse=True)
def recipe(in_scratch_folder):
    Path("recipe.yaml").write_text(yaml.safe_dump(RECIPE))


@pytest.fixture
def run(original):
    return shutil.copytree(original, Path("run"))


def contents(folder):
    """Without hidden files, which hold locks and drafts."""
    files = [path for path in Path(folder).rglob("*") if path.is_file() and "/." not in str(path)]
    return {path: path.read_bytes() for path in files}


def test_a_moved_and_copied_run_is_the_same_run(run):
    before = contents(run)
    cli(*COMMAND)
    assert contents(run) == before
    assert Checkpoint(run / "more").base.folder == (run / "sft").resolve()


def test_a_copied_adapter_takes_the_nearest_base_with_its_weights(run):
    cli(*COMMAND, "--more.learning_rate", "1e-4", "--overwrite")  # its base is now recorded as run/sft
    copy = shutil.copytree(run, Path("copy")).resolve()
    for adapter in (copy / "more", *copy.glob("more/checkpoints/checkpoint-*")):
        assert Checkpoint(adapter).base.folder == copy / "sft"
    (copy / "sft/model.safetensors").write_text("other weights")
    assert Checkpoint(copy / "more").base.folder == (run / "sft").resolve()


def test_a_config_from_before_a_setting_existed_is_the_same_run(run):
    for path in run.glob("*/config.yaml"):
        config = yaml.safe_load(path.read_text())
        del config["flops"], config["data"][0]["teacher"]
        config["inputs"].pop("start_card", None)
        path.write_text(yaml.safe_dump(config))
    before = contents(run)
    cli(*COMMAND)
    assert contents(run) == before


def test_an_input_is_known_by_its_content_and_not_by_its_path(run):
    shutil.copy(run / "sft/traces-1.jsonl", "here.jsonl")
    cli(*COMMAND, "--more.traces", "here.jsonl", "--overwrite")
    before = contents(run)
    Path("here.jsonl").rename("there.jsonl")
    cli(*COMMAND, "--more.traces", "there.jsonl")
    assert contents(run) == before


@pytest.mark.parametrize("config", ["inputs: [a.csv]\n", "kind: sft\ninputs: {a: b}\n", "- a list\n"])
@pytest.mark.parametrize("flags", [(), ("--overwrite",)])
def test_somebody_elses_folder_is_refused_before_any_training(config, flags):
    Path("run/more").mkdir(parents=True)
    Path("run/more/config.yaml").write_text(config)
    before = contents("run")
    assert "not a stage's" in cli_error(*COMMAND, *flags)
    assert contents("run") == before


@pytest.mark.parametrize(
    "typo",
    [
        ("--sft.lora.targets", "[nowhere]"),
        ("--sft.tiny.hiden_size", 32),
        ("--sft.traces", "dev.jsonl"),
        (*CHANGE, "--more.data", "[{player: scientst}]"),
    ],
)
def test_a_typo_costs_nothing(run, typo):
    shutil.copy(run / "sft.dev.jsonl", "dev.jsonl")
    before = contents(run)
    cli_error(*COMMAND, *typo, "--overwrite")
    cli(*COMMAND)
    assert contents(run) == before


def test_overwriting_keeps_unchanged_stages_and_the_users_files(run):
    checkpoint = next(run.glob("more/checkpoints/checkpoint-*"))
    mine = [run / "more/README.md", run / "more/export/model.safetensors", checkpoint / "notes.txt"]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    trained = (run / "sft/model.safetensors").stat().st_mtime_ns
    cli(*COMMAND, "--more.lora", "null", "--overwrite")
    assert (run / "sft/model.safetensors").stat().st_mtime_ns == trained
    assert [path.read_text() for path in mine] == ["mine"] * 3
    assert not list(run.rglob("adapter_*")) and not list(run.rglob(".zendo-*"))
    assert lines(run / "more.dev.jsonl")[0]["weights"] == Checkpoint(run / "more").digest


def test_a_stage_is_retrained_when_only_what_it_inherits_has_changed(run):
    weights = Checkpoint(run / "sft").digest
    cli(*COMMAND, "--sft.sampling.temperature", 0.25, "--overwrite")
    assert Checkpoint(run / "sft").digest == weights
    assert Checkpoint(run / "more").card.sampling.temperature == 0.25


@pytest.mark.parametrize("where", [(Ledger, "on_step_end"), (Path, "move")])
def test_an_interrupted_overwrite_never_mixes_runs_and_continues(run, monkeypatch, where):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    before, change = contents(run), (*CHANGE, "--sft.lora.rank", 2)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(*where, interrupt)
        cli(*COMMAND, *change, "--overwrite")
    assert contents(run) == before if where[0] is Ledger else not (run / "sft/zendo.json").exists()
    assert "more holds a different run" in cli_error(*COMMAND, *change)
    assert Checkpoint(run / "sft").adapter["base_model_name_or_path"] == str((run / "sft/init").resolve())


def test_a_full_disk_does_not_block_the_resume(monkeypatch):
    def fill(path, *_, **__):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fill)
        patch.setattr(Path, "write_text", fill)
        assert "No space" in cli_error(*COMMAND)
    Path("run/more").mkdir()
    Path("run/more/config.yaml").touch()
    cli(*COMMAND)
    assert Checkpoint("run/more").card.games == 12
