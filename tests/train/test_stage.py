"""A stage is marked complete only with the weights that an unbroken, healthy run gives."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from support import NOISE, SMALL_RECIPE, cli, cli_error

from zendo_rl.train.ledger import Ledger

BRIEF = ("pipeline", "--config", SMALL_RECIPE, "--dev_first", 1, "--data", "[{games: 20}]")
BRIEF += ("--sampling.max_answer_tokens", 2, "--rewards", json.dumps(NOISE), "--sft.warmup_steps", 0)
BRIEF += ("--grpo.per_device_train_batch_size", 4, "--grpo.num_generations", 4, "--tiny.num_hidden_layers", 1)


@pytest.mark.parametrize(
    ("stage", "rate", "cause"),
    [
        ("sft", 1e30, "nan|not finite"),
        ("sft", 3, "its loss rose"),
        ("grpo", 1e30, "nan|finite"),
        ("grpo", 3, "log-probabilities"),
    ],
)
def test_a_diverged_stage_is_not_marked_complete_now_or_when_run_again(stage, rate, cause):
    command = (*BRIEF, "--max_steps", 3, "--optimizer", "adamw", f"--{stage}.learning_rate", rate)
    for _ in range(2):
        message = cli_error(*command, "--out", "run")
        assert f"stage {stage} diverged" in message and any(word in message for word in cause.split("|"))
        assert not Path("run", stage, "zendo.json").exists()


@pytest.mark.parametrize("stop", [2, 3])
def test_grpo_stopped_within_its_iterations_resumes_to_the_unbroken_runs_weights(stop, monkeypatch):
    command = (*BRIEF, "--sft.max_steps", 1, "--grpo.max_steps", 4, "--grpo.num_iterations", 2)
    command += ("--grpo.save_steps", 1, "--grpo.learning_rate", 3e-3, "--out")
    cli(*command, "unbroken")
    on_save = Ledger.on_save

    def save_and_stop(self, args, state, control, **others):
        on_save(self, args, state, control, **others)
        if state.global_step == stop:
            raise InterruptedError

    with monkeypatch.context() as patch:
        patch.setattr(Ledger, "on_save", save_and_stop)
        with pytest.raises((InterruptedError, SystemExit)):
            cli(*command, "stopped")
    assert not Path("stopped/grpo/zendo.json").exists()
    cli(*command, "stopped")
    start, unbroken, resumed = (
        load_file(f"{folder}/model.safetensors")
        for folder in ("unbroken/sft", "unbroken/grpo", "stopped/grpo")
    )
    assert not torch.equal(start["lm_head.weight"], unbroken["lm_head.weight"])
    assert all(torch.equal(resumed[name], weight) for name, weight in unbroken.items())
    assert Path("stopped/grpo/zendo.json").read_text() == Path("unbroken/grpo/zendo.json").read_text()
