import copy
import random
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from support import NOISE, SMALL_RECIPE, random_adapter
from torch.nn.utils import parameters_to_vector

from zendo_rl.core.rows import Row
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.rollout.samplers.torch_sampler import TorchSampler
from zendo_rl.tasks import task_for
from zendo_rl.train import grpo
from zendo_rl.train.recipe import load_recipe
from zendo_rl.train.stage import build_trainer


def trainer_for(start, **keys):
    keys = {
        "per_device_train_batch_size": 8,
        "num_generations": 4,
        "max_steps": 1,
        "rewards": {"win": 1, "stop": 1},
        **keys,
    }
    stage = load_recipe(str(SMALL_RECIPE), {f"grpo.{key}": value for key, value in keys.items()}).stages[
        "grpo"
    ]
    trainer = build_trainer(task_for(stage, Path("grpo"), Checkpoint(start)).setup)[0]
    trainer.current_gradient_accumulation_steps = trainer.args.gradient_accumulation_steps
    return trainer


def sampled_batch(trainer, groups=4):
    return trainer._generate_and_score_completions(
        [{"game": n} for n in range(groups) for _ in range(trainer.num_generations)]
    )


def mismatch(trainer, batch):
    assert batch["completion_mask"].sum() > 50
    errors = trainer.logprobs(trainer.model, batch) - batch["sampling_per_token_logps"]
    return errors[batch["completion_mask"] > 0].abs().max().item()


def gradient(trainer, batch):
    trainer.model.zero_grad()
    trainer.compute_loss(trainer.model, batch).backward()
    return torch.cat([weight.grad.flatten() for weight in trainer.model.parameters()])


@pytest.mark.parametrize(
    "sampling",
    [
        {"top_k": 2, "top_p": 0.5},
        {"grammar": True},
        {"grammar": True, "thinking": True, "thinking_budget": 2},
    ],
    ids=["truncated for evaluation", "grammar", "grammar and thinking"],
)
@pytest.mark.parametrize("fused_on", [(), ("cpu",)], ids=["plain head", "the GPU's fused head"])
def test_the_ratio_is_one_before_any_update(trained, sampling, fused_on, monkeypatch):
    monkeypatch.setattr("zendo_rl.train.logprobs.FUSED_HEAD_DEVICES", fused_on)
    trainer = trainer_for(trained / "sft", temperature=0.6, sampling=sampling, rewards=NOISE)
    assert mismatch(trainer, sampled_batch(trainer)) < 2e-3


def test_loss_falls_on_exactly_the_tokens_that_the_model_sampled(trained):
    trainer = trainer_for(trained / "sft", temperature=1.2)
    batch, chat = sampled_batch(trainer), trainer.groups.task.prompter.chat
    assert not batch["advantages"][batch["completion_mask"] == 0].any()
    for ids, mask, row in zip(batch["completion_ids"], batch["completion_mask"], trainer.last_round.rows):
        assert ids[mask > 0].tolist() == [row.ids[position] for position in row.positions]
        assert chat.decode(ids[mask > 0].tolist()).startswith("test")
        assert chat.decode([row.ids[0], *ids[mask == 0].tolist()]).startswith("3 unordered\nyes: ")


def test_from_an_adapter_kl_starts_at_zero_and_rollouts_follow_the_updates(trained):
    adapter = random_adapter(trained / "sft", "adapter")
    trainer = trainer_for(adapter, beta=0.1, learning_rate=1e-2, max_completion_length=4, rewards=NOISE)
    before, weights = sampled_batch(trainer), copy.deepcopy(trainer.model.state_dict())
    trainer.train()
    assert trainer.state.log_history[0]["kl"] == pytest.approx(0, abs=1e-7)
    changed = [
        name for name, weight in trainer.model.state_dict().items() if not torch.equal(weight, weights[name])
    ]
    assert changed and all("lora" in name and "ref" not in name for name in changed)
    assert mismatch(trainer, before) > 0.05
    assert mismatch(trainer, sampled_batch(trainer)) < 2e-3


def test_neither_splitting_nor_merging_rows_changes_the_gradient(trained, monkeypatch):
    # Eight games on three random streams: some are twins, and the rest differ.
    streams = SimpleNamespace(Random=lambda play_id: random.Random(play_id % 3))
    monkeypatch.setattr("zendo_rl.players.model.random", streams)
    trainer = trainer_for(trained / "sft", temperature=1.0, num_generations=8, rewards=NOISE)
    batch = sampled_batch(trainer)
    expected, merged_rows = gradient(trainer, batch), trainer.last_round.rows
    assert expected.abs().max() > 1e-3
    monkeypatch.setattr("zendo_rl.train.groups._merged", lambda rows: rows)
    assert torch.allclose(gradient(trainer, sampled_batch(trainer)), expected, atol=1e-6)
    assert len(trainer.last_round.rows) > len(merged_rows)
    halves = [
        Row(
            row.ids[: row.positions[part][-1] + 1],
            row.positions[part],
            row.weights[part],
            row.logprobs[part],
        )
        for row in merged_rows
        for part in (slice(5), slice(5, None))
    ]
    assert torch.allclose(
        gradient(trainer, batch | grpo.rows_as_batch(halves, len(halves) + 3)), expected, atol=1e-6
    )


def test_groups_with_no_signal_are_skipped_and_counted(random_models):
    trainer = trainer_for(
        random_models / "llama", rewards={"win": 1}, max_completion_length=1, per_device_train_batch_size=2
    )
    weights = copy.deepcopy(trainer.model.state_dict())
    trainer.train()
    assert trainer.state.log_history[0]["skipped_groups"] == 1 and not trainer.last_round.rows
    assert all(torch.equal(weight, weights[name]) for name, weight in trainer.model.state_dict().items())


@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
def test_momentum_and_decay_move_nothing_in_a_step_with_no_signal(random_models, optimizer):
    keys = {"optimizer": optimizer, "weight_decay": 0.1, "max_completion_length": 1, "budget": 4}
    trainer = trainer_for(random_models / "llama", rewards=NOISE, max_steps=2, **keys)
    play, weights = trainer._play, []

    def signal_only_once(numbers):
        weights.append(parameters_to_vector(trainer.model.parameters()).detach())
        played = play(numbers)
        played.rows = played.rows if len(weights) == 1 else []
        return played

    trainer._play = signal_only_once
    trainer.train()
    assert not torch.equal(*weights)
    assert torch.equal(weights[1], parameters_to_vector(trainer.model.parameters()))


def test_the_learning_rate_decays_with_the_compute_spent(random_models):
    keys = {"max_completion_length": 1, "budget": 4, "learning_rate": 1e-4, "max_steps": 1000}
    trainer = trainer_for(random_models / "llama", rewards=NOISE, flops=1e9, **keys)
    trainer.train()
    rates = [line["learning_rate"] for line in trainer.state.log_history if "loss" in line]
    assert 2 < len(rates) < 20 and rates[0] == 1e-4 and rates[-1] < 4e-5


def test_forks_are_scored_as_they_were_sampled(trained):
    trainer = trainer_for(trained / "sft", credit="decision", temperature=1.0, retries=16)
    batch = sampled_batch(trainer, groups=32)  # few games have a fork that is paid
    decode = trainer.groups.task.prompter.chat.decode
    assert any(decode([row.ids[row.positions[0] - 1]]) == "submit" for row in trainer.last_round.rows)
    assert mismatch(trainer, batch) < 2e-3


class FakeGeneration:
    """TRL's VLLMGeneration, as its source reads, with the torch sampler standing in for vLLM."""

    def __init__(self, model, temperature, generation_kwargs, **_):
        self.trained, self.temperature, self.generation_kwargs = model, temperature, generation_kwargs
        self.syncs, self.return_sampling_mask = 0, False

    def sync_weights(self):
        # A deep copy would keep TRL's forward, which is bound to the original.
        self.model = type(self.trained)(copy.deepcopy(self.trained.config)).eval()
        self.model.load_state_dict(self.trained.state_dict())
        self.syncs += 1

    def sleep(self):
        del self.model

    def generate(self, prompts, images, num_generations):
        from zendo_rl.models.sampling import Sampling
        from zendo_rl.rollout.samplers.base import Request

        sampler, rng = (
            TorchSampler(self.model, Sampling(temperature=self.temperature), len(prompts)),
            random.Random(0),
        )
        stop_ids = frozenset(self.generation_kwargs["stop_token_ids"])
        requests = [
            Request(play_id, ids, 0, stop_ids, self.max_completion_length, rng)
            for play_id, ids in enumerate(prompts)
        ]
        for request in requests:
            sampler.submit(request)
        while done := sampler.finished():
            for request in done:
                sampler.release(request.play_id)
        return (
            prompts,
            [r.sampled for r in requests],
            [[[p] for p in r.logprobs] for r in requests],
            None,
            None,
        )


def test_vllm_rollouts_sync_weights_and_feed_the_mismatch_correction(trained, monkeypatch):
    monkeypatch.setattr("trl.trainer.grpo_trainer.VLLMGeneration", FakeGeneration)
    monkeypatch.setattr(grpo, "check_vllm_training", lambda *_: None)
    trainer = trainer_for(
        trained / "sft", use_vllm=True, max_steps=2, learning_rate=1e-3, per_device_train_batch_size=4
    )
    trainer.train()
    assert trainer.vllm_generation.syncs == 2
    for logged in trainer.state.log_history[:2]:
        assert logged["sampling/importance_sampling_ratio/mean"] == pytest.approx(1, abs=1e-3)
        assert logged["sampling/sampling_logp_difference/max"] < 2e-3


def test_both_heads_give_the_same_gradient_under_a_grammar(trained, monkeypatch):
    trainer = trainer_for(trained / "sft", temperature=0.8, rewards=NOISE, sampling={"grammar": True})
    batch = sampled_batch(trainer)
    plain = gradient(trainer, batch)
    monkeypatch.setattr("zendo_rl.train.logprobs.FUSED_HEAD_DEVICES", ("cpu",))
    assert (gradient(trainer, batch) - plain).norm() < 1e-3 * plain.norm()
