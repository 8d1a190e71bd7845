import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file
from support import BIN, NOISE, ROOT, SHAPES, SMALL_RECIPE, cli, cli_error, cli_json, lines, write_lines

from zendo_rl.cli.launch import launch
from zendo_rl.files import CONFIGS
from zendo_rl.game.prior import benchmark
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.tasks import task_for
from zendo_rl.train.ledger import Ledger
from zendo_rl.train.stage_settings import parse_stage

BRIEF = (
    "--max_steps",
    2,
    "--dev_first",
    1,
    "--data",
    "[{games: 30}]",
    "--grpo.per_device_train_batch_size",
    4,
    "--sampling.max_answer_tokens",
    2,
)


def run_script(kind, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", [f"{kind}.py", *map(str, arguments)])
        launch(kind)


def weights(folder):
    return torch.cat(
        [tensor.flatten() for _, tensor in sorted(load_file(Path(folder, "model.safetensors")).items())]
    )


def test_sft_learns_and_grpo_on_the_win_cures_haste(trained):
    assert cli_json("score", trained / "sft.dev.jsonl", "--verify")["headline"]["estimate"] > 0.15
    common = ("--config", SMALL_RECIPE, "--dev_first", 1)
    hasty = ("--data", "[{player: hasty, games: 1200, wrong_submissions: imitate}]", "--max_steps", 100)
    run_script("sft", *common, "--model", trained / "sft", *hasty, "--learning_rate", "6e-4")
    run_script("grpo", *common, "--max_steps", 20, "--lr_scheduler_type", "constant")
    for stage in ("sft", "grpo"):
        games = ("--games", "train", "--tiers", "T2", "--first", 400, "--temperature", 1)
        cli("collect", "--player", f"runs/small/{stage}", *games, "--out", stage)
    before, after = (cli_json("diagnose", stage)["all"] for stage in ("sft", "grpo"))
    assert after["settled"] > before["settled"] + 0.1
    assert cli_json("compare", "sft", "grpo")["comparisons"][0]["ci"][0] > 0
    logged = lines(trained / "grpo" / "metrics.jsonl")[0]
    assert {
        "experiments",
        "alive_at_first",
        "never_submit",
        "submit_at_once",
        "malformed",
        "skipped_groups",
    } <= logged.keys()


def test_a_checkpoint_records_only_training_classes(trained):
    recorded = {rule for rule, _ in Checkpoint(trained / "grpo").card.rules()}
    assert recorded == {cls.rule for cls in benchmark().classes if (cls.tier, cls.split) == ("T2", "train")}


@pytest.mark.parametrize("kind", ["sft", "grpo"])
def test_an_interrupted_run_ends_as_an_unbroken_one_does(trained, kind, monkeypatch):
    own = ("--data", "[{games: 20}]") if kind == "sft" else ("--per_device_train_batch_size", 8)
    common = (
        "--config",
        SMALL_RECIPE,
        "--model",
        trained / "sft",
        "--max_steps",
        5,
        "--save_steps",
        2,
        "--logging_steps",
        1,
        "--dev_first",
        1,
        *own,
    )
    run_script(kind, *common, "--out", "unbroken")
    usual = Ledger.on_step_end

    def interrupt(self, args, state, *more, **options):
        if state.global_step == 4:
            raise KeyboardInterrupt
        usual(self, args, state, *more, **options)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Ledger, "on_step_end", interrupt)
        run_script(kind, *common, "--out", "broken")
    Path("broken", kind, "checkpoints", "checkpoint-4").mkdir()  # as a kill while saving leaves it
    run_script(kind, *common, "--out", "broken")
    assert torch.equal(weights(f"broken/{kind}"), weights(f"unbroken/{kind}"))
    assert not torch.equal(weights(f"broken/{kind}"), weights(trained / "sft"))
    assert Checkpoint(f"broken/{kind}").card == Checkpoint(f"unbroken/{kind}").card
    broken, unbroken = (
        [(x["step"], x.get("loss")) for x in lines(f"{out}/{kind}/metrics.jsonl")]
        for out in ("broken", "unbroken")
    )
    assert broken == unbroken


def test_nothing_overwrites_an_earlier_result_unasked():
    command = ("pipeline", "--config", SMALL_RECIPE, *BRIEF)
    cli(*command)
    before = Path("runs/small/sft/model.safetensors").stat().st_mtime_ns
    cli(*command)
    assert "learning_rate was" in cli_error(*command, "--learning_rate", "1e-5")
    assert Path("runs/small/sft/model.safetensors").stat().st_mtime_ns == before
    cli(*command, "--learning_rate", "1e-5", "--overwrite")
    assert yaml.safe_load(Path("runs/small/grpo/config.yaml").read_text())["learning_rate"] == 1e-5
    Path("mine/sft").mkdir(parents=True)
    Path("mine/sft/notes.txt").write_text("keep")
    assert "not a stage's" in cli_error(*command, "--out", "mine", "--overwrite")


@pytest.mark.parametrize(
    ("setting", "name"),
    [
        (("--rewards", "{mine.py:reward: 1}"), "reward"),
        (("--data", "[{player: mine.py:Teacher, games: 30}]"), "Teacher"),
    ],
)
def test_a_stage_is_not_kept_once_the_code_that_trained_it_is_edited(setting, name):
    code = "from zendo_rl.players.scientist import Scientist as Teacher\nreward = lambda episode, beliefs: {}"
    command = ("pipeline", "--config", SMALL_RECIPE, *BRIEF, *setting)
    Path("mine.py").write_text(code.format(1))
    cli(*command)
    cli(*command)
    Path("mine.py").write_text(code.format(2))
    assert f"inputs.mine.py:{name} was" in cli_error(*command)


def test_overwriting_keeps_a_stage_whose_teacher_is_gone():
    command = ("pipeline", "--config", SMALL_RECIPE, *BRIEF)
    cli(*command)
    assert "no such checkpoint" in cli_error(*command, "--data", "[{player: ./teacher}]", "--overwrite")
    assert Checkpoint("runs/small/sft").card.games == 30


def test_grpo_with_no_arguments_makes_the_missing_sft_first(monkeypatch, capsys):
    recipe = yaml.safe_load(SMALL_RECIPE.read_text()) | {"dev_first": 1, "sampling": {"max_answer_tokens": 2}}
    recipe["stages"][0] |= {"max_steps": 2, "data": [{"games": 10}]}
    recipe["stages"][1] |= {"max_steps": 1, "per_device_train_batch_size": 4}
    Path("quickstart.yaml").write_text(yaml.safe_dump(recipe))
    monkeypatch.setattr("zendo_rl.train.recipe.CONFIGS", Path())
    run_script("grpo")
    assert "runs/quickstart/sft is missing" in capsys.readouterr().err
    assert Path("runs/quickstart/grpo.dev.jsonl").exists()
    Path("flat.yaml").write_text("learning_rate: 1e-5\nrewards: {stop: 1}\n")
    run_script("grpo", "--config", "flat.yaml")
    assert yaml.safe_load(Path("runs/flat/grpo/config.yaml").read_text())["rewards"] == {"stop": 1}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--learning_rat", 1), "unknown key learning_rat"),
        (("--grpo.rewards", "{wim: 1}"), "reward wim: unknown"),
        (("--sft.beta", 1), "unknown key beta for sft"),
        (("--max_steps", "many"), "max_steps: Input should be a valid integer"),
        (("--sampling.temprature", 1), "unknown key temprature"),
        (("--tiny.hiden_size", 8), "unknown key tiny.hiden_size"),
        (("--tiers", "T9"), "unknown tier"),
        (("--exclude", "nothing.txt"), "no such prior"),
        (("--traces", "nothing.jsonl"), "nothing.jsonl: No such file"),
        (("--model", "nowhere"), "no such checkpoint"),
        (("--top_k", 5), "top_k can't be changed"),
        (("--loss_type", "grpo"), "loss_type"),
        (("--grpo.start", "later"), "not an earlier stage"),
    ],
)
def test_a_bad_setting_is_named_before_anything_trains(flags, cause):
    assert cause in cli_error("pipeline", "--config", SMALL_RECIPE, *flags)
    assert not list(Path().rglob("traces-*"))


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("*.yaml")), ids=lambda path: path.stem)
def test_shipped_recipes_pass_a_dry_run(path):
    shown = cli(
        "pipeline",
        "--config",
        path.stem,
        "--dry-run",
        *(("--model", "tiny") if "smollm2" in path.stem else ()),
    )
    assert re.search(r"submit (\(|.* [A-Z]+)", shown) and "total: " in shown
    assert not list(Path().iterdir())


def accelerate(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "OMP_NUM_THREADS": "1",
    }
    command = [BIN / "accelerate", "launch", "--main_process_port", port, *arguments]
    return subprocess.run(
        list(map(str, command)), env=environment, capture_output=True, text=True, timeout=300
    )


UNEVEN = f"""
import runpy
GuessNumber = runpy.run_path({str(ROOT / "tests" / "guess_number.py")!r})["GuessNumber"]

class Uneven(GuessNumber):
    '''Even games take one turn and odd ones ten, each turn in a row of its own.'''
    def __init__(self, seed):
        super().__init__(seed)
        self.turns, self.reward = 10 if seed % 2 else 1, 0.0
    def step(self, reply):
        self.turns, self.reward = self.turns - 1, self.reward + len(reply.text) / 100
        self.outcome = None if self.turns else "loss"
"""


@pytest.mark.parametrize("task", ["zendo", "uneven"])
def test_two_processes_make_the_same_update_as_one(trained, task):
    Path("uneven.py").write_text(UNEVEN)
    own = ("--rewards", "{win: 1, stop: 1}") if task == "zendo" else ("--env", "uneven.py:Uneven")
    common = (
        "--config",
        SMALL_RECIPE,
        "--model",
        trained / "sft",
        "--max_steps",
        2,
        "--dev_first",
        1,
        "--temperature",
        1.3,
        *own,
    )
    # Plain SGD without clipping, so that the update is the gradient.
    common += ("--optimizer", "adamw", "--optim", "sgd", "--max_grad_norm", 0, "--learning_rate", 0.01)
    run_script("grpo", *common, "--per_device_train_batch_size", 8, "--out", "one")
    launcher = ("--config_file", CONFIGS / "accelerate" / "two-cpus.yaml", ROOT / "train" / "grpo.py")
    launched = accelerate(*launcher, *common, "--per_device_train_batch_size", 4, "--out", "two")
    assert launched.returncode == 0, launched.stderr
    one, two = (weights(f"{out}/grpo") - weights(trained / "sft") for out in ("one", "two"))
    assert one.norm() > 1e-4 and (one - two).norm() < 0.01 * one.norm()
    assert Checkpoint("one/grpo").card == Checkpoint("two/grpo").card


def test_a_launch_that_would_silently_get_one_process_is_an_error():
    launched = accelerate("--num_processes", 2, ROOT / "train" / "sft.py")
    assert launched.returncode and "asks for 2 processes" in launched.stderr


def test_training_on_another_game(random_models):
    env = f"{ROOT / 'tests' / 'guess_number.py'}:GuessNumber"
    keys = (
        "--max_completion_length",
        3,
        "--learning_rate",
        "1e-2",
        "--max_steps",
        25,
        "--num_generations",
        64,
        "--dev_first",
        20,
    )
    run_script("grpo", "--config", SMALL_RECIPE, "--model", random_models / "llama", "--env", env, *keys)
    wins = [line["win_rate"] for line in lines("runs/small/grpo/metrics.jsonl") if "win_rate" in line]
    assert wins[0] < 0.2 and wins[-1] > 0.6


def test_dagger_and_expert_iteration_go_on_from_the_student(trained):
    data = (
        "[{player: student, teacher: scientist, games: 8}, {player: student, won: true, games: 8, "
        "sampling: {temperature: 0.5}}]"
    )
    run_script(
        "sft",
        "--config",
        SMALL_RECIPE,
        "--model",
        trained / "sft",
        "--data",
        data,
        "--max_steps",
        1,
        "--dev_first",
        1,
    )
    header, *own_games = lines("runs/small/sft/traces-2.jsonl")
    assert header["weights"] == Checkpoint(trained / "sft").digest
    added = Checkpoint("runs/small/sft").card.games - Checkpoint(trained / "sft").card.games
    assert added == 8 + sum(game["outcome"] == "win" for game in own_games)


@pytest.mark.parametrize(("dialect", "tokens"), [("compact", 27), ("json", 42)])
def test_a_students_refused_games_count_towards_its_flops(random_models, dialect, tokens):
    run = Path("traces-1.jsonl")
    turns = [{"usage": [10, 5]}, {"usage": [20, 7]}, {"action": "refusal"}]
    cli("collect", "--player", "scientist", "--tiers", "T2", "--first", 1, "--out", run)
    header, game = lines(run)
    write_lines(run, [header, game | {"turns": [game["turns"][0] | turn for turn in turns]}])
    stage = parse_stage({"name": "sft", "dialect": dialect, "data": [{"player": "student"}]})
    assert task_for(stage, Path(), Checkpoint(random_models / "llama")).student_tokens() == tokens


def test_wandb_goes_offline_without_a_key_and_dev_is_played_during_training(trained, monkeypatch, tmp_path):
    import wandb

    started, usual = [], wandb.init
    # Whatever is chosen, the test itself stays offline.
    monkeypatch.setattr(
        wandb, "init", lambda **given: started.append(given) or usual(**given | {"mode": "offline"})
    )
    monkeypatch.setenv("WANDB_MODE", "online")
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    monkeypatch.setenv("NETRC", str(tmp_path / "none"))
    keys = (
        "--max_steps",
        2,
        "--dev_steps",
        1,
        "--dev_first",
        2,
        "--per_device_train_batch_size",
        4,
        "--wandb",
    )
    run_script("grpo", "--config", SMALL_RECIPE, "--model", trained / "sft", *keys)
    wandb.teardown()
    assert started[0]["mode"] == "offline" and started[0]["config"]["rewards"] == {"win": 1}
    (run,) = Path("runs/small/grpo/wandb").glob("offline-run-*")
    assert b"win_rate" in next(run.glob("*.wandb")).read_bytes() and list(run.rglob("sample_game*"))
    assert [line["step"] for line in lines("runs/small/grpo/metrics.jsonl") if "dev/headline" in line] == [
        1,
        2,
    ]


@pytest.mark.parametrize("dialect", ["compact", "json"])
def test_the_h100_recipe_from_end_to_end_on_a_tiny_qwen(dialect, monkeypatch):
    model = ("--model", "tiny", "--tiny", json.dumps(SHAPES["qwen3.5"]), "--dialect", dialect)
    model += ("--budget", 5)  # ends a random model's game after 3 replies
    if dialect == "compact":  # as near to the GPU's path as a CPU gets
        model += ("--bf16",)
        monkeypatch.setattr("zendo_rl.train.logprobs.FUSED_HEAD_DEVICES", ("cpu",))
    thinking = ("--sampling.thinking", "--sampling.thinking_budget", 3, "--sampling.max_answer_tokens", 3)
    small = (
        "--max_steps",
        2,
        "--warmup_steps",
        0,
        "--data",
        "[{games: 4, reasoning: true}]",
        "--tiers",
        "T2",
        "--dev_first",
        1,
        "--wandb",
        "false",
    )
    batch = ("--per_device_train_batch_size", 2, "--gradient_accumulation_steps", 1, "--num_generations", 2)
    cli(
        "pipeline",
        "--config",
        "qwen3.5-2b-h100",
        "--out",
        "run",
        *model,
        *thinking,
        *small,
        *batch,
        "--rewards",
        json.dumps(NOISE),
    )
    sft, grpo = (load_file(f"run/{stage}/adapter_model.safetensors") for stage in ("sft", "grpo"))
    assert any("linear_attn.in_proj_qkv" in name for name in sft)
    assert all(0 < (sft[name] - grpo[name]).abs().max() < 1e-3 for name in sft if "lora_B" in name)
    cli("export", "run/grpo", "--format", "mlx", "--out", "exported")
    games = ("--tiers", "T2", "--first", 1, "--budget", 5)
    cli("collect", "--player", "exported", "--backend", "mlx", *games, "--out", "mlx.jsonl")
    on_torch, on_mlx = lines("run/grpo.dev.jsonl"), lines("mlx.jsonl")
    assert on_mlx[0]["sampling"]["thinking"] and on_mlx[0]["dialect"] == dialect
    assert on_mlx[1]["turns"] == on_torch[1]["turns"] and on_mlx[1]["turns"][0]["reasoning"]


def test_an_exclusion_added_later_is_inherited(trained):
    brief = ("--config", SMALL_RECIPE, "--max_steps", 1, "--dev_first", 1, "--data", "[{games: 40}]")
    run_script("sft", *brief, "--model", trained / "sft", "--exclude", "withheld-tuning", "--out", "second")
    run_script("sft", *brief, "--model", "second/sft", "--out", "third")
    assert "forall-2-or" not in {game["family"] for game in lines("third/sft/traces-1.jsonl")[1:]}
    assert Checkpoint("third/sft").card.excluded == Checkpoint("second/sft").card.excluded != []
    with pytest.raises(SystemExit, match="which this stage reads"):
        run_script(
            "sft", *brief[:-2], "--traces", "third/sft/traces-1.jsonl", "--out", "third", "--overwrite"
        )
