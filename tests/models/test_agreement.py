"""The model that plays is the model that was trained, or it is refused by name."""

import json
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from support import NOISE, SHAPES, SMALL_RECIPE, cli, cli_error, lines, random_adapter
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.models.tiny import save_tiny
from zendo_rl.models.torch_model import load_for_play

PLAY = ("--tiers", "T2", "--first", 1, "--max-answer-tokens", 3, "--temperature", 1)
BRIEF = ("--config", SMALL_RECIPE, "--max_steps", 1, "--dev_first", 1, "--data", "[{games: 4}]")
BRIEF += ("--sampling.max_answer_tokens", 2, "--grpo.per_device_train_batch_size", 4)
BRIEF += ("--grpo.num_generations", 4, "--rewards", json.dumps(NOISE))


def tiny(name, **changes):
    save_tiny(Path(name), **SHAPES["llama"] | changes)
    return name


def collecting(model, backend):
    return "collect", "--player", model, "--backend", backend, *PLAY, "--out", f"{model}.{backend}.jsonl"


def replies(model, backend="torch"):
    cli(*collecting(model, backend))
    return [turn["reply"] for turn in lines(f"{model}.{backend}.jsonl")[1]["turns"]]


@torch.no_grad()
def logits(model):
    return model.eval()(torch.arange(250, 330)[None]).logits


def edit_json(path, **changes):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | changes))


@pytest.fixture
def without_torch(monkeypatch):
    monkeypatch.setattr("zendo_rl.models.reference.find_spec", lambda _: None)


@pytest.mark.parametrize(
    ("family", "key", "value"), [("granite", "logits_scaling", 8.0), ("cohere", "logit_scale", 1 / 8)]
)
def test_models_with_the_same_logits_play_the_same_games_however_they_scale_them(family, key, value):
    tiny("plain", model_type=family, tie_word_embeddings=False, **{key: 1.0})
    shutil.copytree("plain", "scaled")
    edit_json("scaled/config.json", **{key: value})
    tensors = load_file("plain/model.safetensors")
    tensors["lm_head.weight"] = tensors["lm_head.weight"] * 8
    save_file(tensors, "scaled/model.safetensors")
    assert replies("scaled") == replies("plain")


@pytest.mark.parametrize("start", ["pissa", "olora"])
def test_an_adapter_that_changed_its_base_plays_in_torch_and_on_mlx_only_once_merged(start):
    config = LoraConfig(r=4, target_modules="all-linear", init_lora_weights=start, task_type="CAUSAL_LM")
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(tiny("base")), config)
    for weight in model.parameters():
        weight.data += weight.requires_grad * 0.05 * torch.randn_like(weight)
    model.save_pretrained("adapter")
    assert torch.allclose(logits(load_for_play(Checkpoint("adapter"))), logits(model), atol=1e-3)
    assert f"init_lora_weights {start}" in cli_error(*collecting("adapter", "mlx"))
    cli("export", "adapter", "--out", "merged")
    assert replies("merged", "mlx") == replies("adapter")


def test_an_adapter_whose_base_cannot_be_rebuilt_is_refused():
    edit_json(
        random_adapter(tiny("base"), "adapter") / "adapter_config.json", init_lora_weights="pissa_niter_4"
    )
    assert "pissa_niter_4" in cli_error(*collecting("adapter", "torch"))


@pytest.fixture
def four_bit():
    config = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    model = AutoModelForCausalLM.from_pretrained(tiny("base"), quantization_config=config, device_map="cpu")
    model.save_pretrained("four-bit")
    Checkpoint("base").tokenizer.save_pretrained("four-bit")
    return "four-bit"


def test_an_adapter_on_a_4_bit_base_keeps_its_logits_in_play_and_in_an_export(four_bit):
    adapter = random_adapter(four_bit, "adapter")
    file = adapter / "adapter_model.safetensors"
    save_file({name: tensor * 0.3 for name, tensor in load_file(file).items()}, file)
    base = AutoModelForCausalLM.from_pretrained(four_bit)
    plain, expected = logits(base), logits(PeftModel.from_pretrained(base, adapter))
    effect = (expected - plain).abs().mean()
    assert (logits(load_for_play(Checkpoint(adapter))) - expected).abs().mean() < 0.01 * effect
    cli("export", adapter, "--out", "merged")
    assert (logits(AutoModelForCausalLM.from_pretrained("merged")) - expected).abs().mean() < 0.1 * effect
    assert replies(adapter)
    assert lines("adapter.torch.jsonl")[0]["precision"] == "nf4 in float32"
    assert "bitsandbytes" in cli_error(*collecting(adapter, "mlx"))


def test_a_4_bit_base_trains_only_an_adapter_and_its_flops_count_every_weight(four_bit):
    command = ("pipeline", *BRIEF, "--optimizer", "adamw", "--bf16", "false", "--out")
    assert "set lora" in cli_error(*command, "whole", "--model", four_bit)
    for model in (four_bit, "base"):
        cli(*command, f"on-{model}", "--model", model, "--lora.rank", 2)
    assert Checkpoint("on-four-bit/sft").card.flops == Checkpoint("on-base/sft").card.flops


def rope(kind, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 1000.0, **settings}}


_STRETCHED = {"factor": 4.0, "original_max_position_embeddings": 2048}
ROTARY = {
    "linear": rope("linear", factor=4.0),
    "llama3": rope("llama3", low_freq_factor=1.0, high_freq_factor=4.0, **_STRETCHED),
    "yarn": rope("yarn", **_STRETCHED),
    "partial": rope("default", partial_rotary_factor=0.5) | {"model_type": "phi3"},
}
UNMATCHED_ROTARY = {
    "dynamic": rope("dynamic", factor=4.0),
    "longrope": rope("longrope", short_factor=[2.0] * 16, long_factor=[4.0] * 16, **_STRETCHED),
    "yarn": rope("yarn", attention_factor=2.0, **_STRETCHED),
}


@pytest.mark.parametrize("name", ROTARY)
def test_mlx_plays_torchs_games_under_other_rotary_settings(name):
    assert replies(tiny(name, **ROTARY[name]), "mlx") == replies(name)


@pytest.mark.parametrize("name", UNMATCHED_ROTARY)
def test_rotary_settings_that_mlx_reads_otherwise_are_refused_in_play_and_in_an_export(name):
    assert replies(tiny("model", **UNMATCHED_ROTARY[name]))
    assert f"rope_type {name}" in cli_error(*collecting("model", "mlx"))
    assert f"rope_type {name}" in cli_error("export", "model", "--format", "mlx", "--out", "exported")
    assert not Path("exported").exists()


def test_without_torch_mlx_is_held_to_the_stored_probe(without_torch):
    for name, settings in [("good", ROTARY["yarn"]), ("bad", UNMATCHED_ROTARY["yarn"])]:
        assert "no probe.json" in cli_error(*collecting(tiny(f"bare-{name}", **settings), "mlx"))
        cli("export", f"bare-{name}", "--out", name)
    assert replies("good", "mlx") == replies("good")
    assert "disagrees with the model's own forward pass" in cli_error(*collecting("bad", "mlx"))


def test_a_stage_stores_a_probe_that_holds_until_the_model_is_edited():
    cli("pipeline", *BRIEF, "--out", "run")
    stored = json.loads(Path("run/sft/probe.json").read_text())
    edit_json("run/sft/probe.json", logprobs=(np.array(stored["logprobs"]) - 1).tolist())
    for backend in ("torch", "mlx"):
        assert "disagrees" in cli_error(*collecting("run/sft", backend))
    edit_json("run/sft/config.json", **ROTARY["linear"])
    assert replies("run/sft", "mlx") == replies("run/sft")


def test_a_sampler_that_computes_another_model_is_refused_before_play_and_training(monkeypatch):
    from zendo_rl.rollout.samplers.torch_sampler import TorchSampler

    forward = TorchSampler._forward
    monkeypatch.setattr(TorchSampler, "_forward", lambda *arguments: forward(*arguments) * 2)
    assert "the torch sampler" in cli_error(*collecting(tiny("model"), "torch"))
    assert "the torch sampler" in cli_error("pipeline", *BRIEF, "--dev_steps", 1, "--out", "run")
    assert not Path("run/sft/zendo.json").exists()


def test_a_trainer_that_scores_another_model_is_refused(monkeypatch):
    from zendo_rl.train.logprobs import token_logprobs

    monkeypatch.setattr(
        "zendo_rl.train.agreement.token_logprobs", lambda *arguments: token_logprobs(*arguments[:3], 0.5)
    )
    assert "the trainer of" in cli_error("pipeline", *BRIEF, "--out", "run")


@pytest.mark.parametrize("scale", [1, 3])
def test_vllm_is_held_to_the_probe(scale, monkeypatch):
    """With a stand-in for vLLM, whose logits are right or scaled."""
    from zendo_rl.errors import UserError
    from zendo_rl.models.reference import reference_probe
    from zendo_rl.models.sampling import Sampling
    from zendo_rl.rollout.samplers.vllm_sampler import VllmSampler

    model = AutoModelForCausalLM.from_pretrained(tiny("model"))

    def generate(prompts, parameters, **_):
        for prompt in prompts:
            last = model(torch.tensor([prompt["prompt_token_ids"]])).logits[0, -1]
            values, tokens = (last * scale).log_softmax(-1).topk(parameters.logprobs)
            listed = {t: SimpleNamespace(logprob=v) for t, v in zip(tokens.tolist(), values.tolist())}
            yield SimpleNamespace(outputs=[SimpleNamespace(logprobs=[listed])])

    engine = SimpleNamespace(model_config=SimpleNamespace(max_model_len=100))
    llm = SimpleNamespace(generate=generate, llm_engine=engine)
    monkeypatch.setitem(
        sys.modules, "vllm", SimpleNamespace(LLM=lambda **_: llm, SamplingParams=SimpleNamespace)
    )
    monkeypatch.setitem(sys.modules, "vllm.lora.request", SimpleNamespace(LoRARequest=None))
    sampler, probe = VllmSampler("model", None, 0, Sampling(), 1), reference_probe(Checkpoint("model"))
    with pytest.raises(UserError, match="vLLM disagrees") if scale != 1 else nullcontext():
        sampler.check(probe, "vLLM")
