"""Keeping the best weights, extending, sweeping, model cards and the dry run."""

import json
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file
from support import NOISE, cli, cli_error, lines

from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.tasks import task_for
from zendo_rl.tasks.zendo import ZendoTask
from zendo_rl.train.ledger import Ledger
from zendo_rl.train.recipe import recipe_from

SFT = {"name": "sft", "max_steps": 2, "data": [{"games": 12}]}
GRPO = {"name": "grpo", "start": "sft", "rewards": NOISE, "max_steps": 2, "num_generations": 4}
RECIPE = {
    "wandb": False,
    "tiers": ["T2"],
    "dev_first": 2,
    "tiny": {"num_hidden_layers": 1},
    "sampling": {"max_answer_tokens": 2},
    "per_device_train_batch_size": 4,
    "gradient_accumulation_steps": 1,
    "learning_rate": 3e-3,
    "lr_scheduler_type": "constant",
    "logging_steps": 1,
    "budget": 6,
}


def command(*stages, verb="pipeline"):
    Path("recipe.yaml").write_text(yaml.safe_dump(RECIPE | {"stages": list(stages)}))
    return verb, "--config", "recipe.yaml"


def same_weights(*folders):
    first, second = (load_file(next(Path(folder).glob("*.safetensors"))) for folder in folders)
    return all(torch.equal(weight, second[name]) for name, weight in first.items())


def curve(folder, name):
    return {line["step"]: line[name] for line in lines(f"{folder}/metrics.jsonl") if name in line}


@pytest.mark.parametrize("lora", [None, {"rank": 2}])
def test_the_best_weights_are_kept_even_across_a_stop(lora, monkeypatch):
    wins, on_save = [0.1, 0.5, 0.2, 0.3], Ledger.on_save
    monkeypatch.setattr(ZendoTask, "play_validation", lambda *_: wins.pop(0))

    def save_and_stop(self, args, state, control, **others):
        on_save(self, args, state, control, **others)
        if state.global_step == 3:
            raise InterruptedError

    monkeypatch.setattr(Ledger, "on_save", save_and_stop)
    run = (
        *command(SFT | {"max_steps": 4, "validation": 0.2, "save_total_limit": 9, "lora": lora}),
        "--out",
        "run",
    )
    with pytest.raises(SystemExit):
        cli(*run)
    cli(*run)
    assert curve("run/sft", "validation/win_rate") == {1: 0.1, 2: 0.5, 3: 0.2, 4: 0.3}
    assert same_weights("run/sft", "run/sft/checkpoints/checkpoint-2")
    assert not same_weights("run/sft", "run/sft/checkpoints/checkpoint-4")
    assert "of step 2, which won 50.0%" in Path("run/sft/README.md").read_text()


def test_validation_classes_are_training_classes_that_no_stage_trains_on(capsys):
    games = "--games train --tiers T2 --first 40 --budget 6 --exclude unseen-value"
    cli("collect", "--player", "scientist", *games.split(), "--out", "t.jsonl")
    stages = [SFT | {"data": [{"games": 40}, {"file": "t.jsonl"}]}, GRPO]
    flags = {"validation": 0.4, "validation_games": 4, "exclude": ["unseen-value"]}
    cli(*command(*stages), "--out", "run", *(f"--{key}={value}" for key, value in flags.items()))
    assert "games of validation classes left out" in capsys.readouterr().err
    recipe, last = recipe_from("", RECIPE | {"stages": stages}, flags), Checkpoint("run/grpo")
    classes = task_for(recipe.stages["grpo"], Path(), Checkpoint("run/sft"))._validation
    assert len(classes) > 20 and all(cls.split == "train" and "YELLOW" not in cls.rule for cls in classes)
    trained = last.card.trained_classes()
    assert not any(trained.holds(cls.rule, cls.world) for cls in classes)
    assert list(curve("run/grpo", "validation/win_rate")) == [1, 2]


@pytest.mark.parametrize("stage", ["sft", "grpo"])
def test_an_extended_stage_has_the_weights_of_one_that_was_as_long(stage):
    stages = [SFT] if stage == "sft" else [SFT, GRPO | {"num_iterations": 3}]
    longer = *command(*stages), f"--{stage}.max_steps", 4
    cli(*longer, "--out", "whole")
    cli(*command(*stages), "--out", "run")
    assert "--extend to train it further" in cli_error(*longer, "--out", "run")
    assert "can only raise" in cli_error(*longer, f"--{stage}.weight_decay", 0.5, "--out", "run", "--extend")
    cli(*longer, "--out", "run", "--extend")
    assert same_weights(f"whole/{stage}", f"run/{stage}") and list(curve(f"run/{stage}", "loss")) == [
        1,
        2,
        3,
        4,
    ]
    assert Checkpoint(f"run/{stage}").card == Checkpoint(f"whole/{stage}").card
    assert lines(f"run/{stage}.dev.jsonl")[0]["weights"] == Checkpoint(f"run/{stage}").digest
    assert "4, extended at 2" in Path(f"run/{stage}/README.md").read_text()
    assert "can only raise" in cli_error(*command(*stages), "--out", "run", "--extend")


def test_a_model_card_follows_its_checkpoint_until_a_person_edits_it():
    run, card = (*command(SFT | {"lora": {"rank": 2}}), "--out", "run"), Path("run/sft/README.md")
    cli(*run)
    assert yaml.safe_load(card.read_text().split("---")[1])["library_name"] == "peft"
    assert "| headline (T2) | 0.0 [" in card.read_text() and str(Path.cwd()) not in card.read_text()
    cli(*run, "--seed", 5, "--overwrite")
    assert "seed 5" in card.read_text()
    card.write_text(mine := card.read_text().replace("A Zendo player", "Mine"))
    cli(*run, "--seed", 6, "--overwrite")
    cli("export", "run/sft", "--out", "merged")
    assert card.read_text() == mine and "library_name: transformers" in Path("merged/README.md").read_text()


def test_the_dry_run_reads_its_trace_file():
    collect = "collect", "--player", "bayes", "--tiers", "T2", "--first", 20, "--budget", 9, "--out"
    cli(*collect, "train.jsonl", "--games", "train")
    won = [game for game in lines("train.jsonl")[1:] if game["outcome"] == "win"]
    dry = *command(SFT), "--dry-run", "--budget", 9, "--data"
    shown = cli(*dry, "[{file: train.jsonl, won: true}]")
    assert f"gives {len(won)} games, {20 - len(won)} games filtered out" in shown
    assert any(game["rule"] in shown for game in won)
    assert "nothing to train on" in cli_error(*dry, "[{file: train.jsonl}]", "--max_length", 8)
    cli(*collect, "dev.jsonl")
    assert "can't be trained on" in cli_error(*dry, "[{file: dev.jsonl}]")


@pytest.mark.parametrize(
    ("before", "flag", "after"),
    [
        ({"win": 1}, "rewards.mine.py:mine", {"win": 1, "mine.py:mine": 2}),
        ({"mine.py:mine": 5}, "grpo.rewards.mine.py:mine.unit", {"mine.py:mine": {"weight": 5, "unit": 2}}),
        ({"mine.py:mine": {"unit": 3}}, "rewards.mine.py:mine", {"mine.py:mine": {"weight": 2, "unit": 3}}),
    ],
)
def test_a_flag_reaches_into_ones_own_reward_and_loses_nothing(before, flag, after):
    Path("mine.py").write_text("def mine(trajectory, beliefs, unit=1): return unit")
    recipe = recipe_from("", {"stages": [{"name": "grpo", "rewards": before}]}, {flag: 2})
    assert recipe.stages["grpo"].rewards == after


def test_a_sweep_shares_what_its_keys_do_not_reach_and_survives_a_failure(capsys):
    sweep = *command(SFT, GRPO, verb="sweep"), "--out", "out", "--seeds", "0,1", "--sft.seed", 0, "--vary"
    cli(*sweep, "grpo.learning_rate=0.001,0.003")
    capsys.readouterr()
    assert "2 of 6 runs failed" in cli_error(*sweep, "grpo.learning_rate=0.001,1e30,0.003")
    assert capsys.readouterr().err.count("grpo: already trained") == 4
    folders = [f"seed-{seed}/grpo.learning_rate={rate}/grpo" for seed in (0, 1) for rate in (0.001, 0.003)]
    found = [str(card.parent.relative_to("out")) for card in Path("out").rglob("README.md")]
    assert sorted(found) == [*folders, "sft"] and not same_weights(f"out/{folders[0]}", f"out/{folders[2]}")
    assert yaml.safe_load(Path(f"out/{folders[3]}/config.yaml").read_text())["learning_rate"] == 0.003
    assert len(json.loads(Path("out/sweep.json").read_text())["settings"]) == 2
    cli("report", "out", "--out", "curves.svg", "--figure", "curves")
    assert all(f"grpo.learning_rate={rate}<" in Path("curves.svg").read_text() for rate in (0.001, 0.003))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--vary learning_rate=1", "two or more different values"),
        ("--vary learning_rate=1,[", "not valid YAML"),
        ("--vary nonsense=1,2", "unknown key nonsense"),
        ("--vary seed=1,2", "--seeds"),
        ("--vary beta=0,1 --stage sft", "beta has no effect on stage sft"),
        ("--vary beta=0,1 --beta 2", "both set and varied"),
    ],
)
def test_a_sweep_that_makes_no_sense_is_refused(options, cause):
    assert cause in cli_error(*command(SFT, GRPO, verb="sweep"), *options.split())
    assert not Path("runs").exists()
