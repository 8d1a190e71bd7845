import shutil
import subprocess
import sys
from pathlib import Path

import mlx.core as mx
import numpy as np
import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file, save_file
from support import SHAPES, cli, cli_error, cli_json, dev_games, lines, random_adapter
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from zendo_rl.errors import UserError
from zendo_rl.game.dialects import DIALECTS
from zendo_rl.game.dialects.base import conversation
from zendo_rl.game.episode import Observation
from zendo_rl.models.checkpoint import ADAPTER_WEIGHTS, BASE_FILE, Checkpoint
from zendo_rl.models.mlx_model import load_mlx_model
from zendo_rl.models.tiny import save_tiny
from zendo_rl.models.torch_model import load_for_play
from zendo_rl.players.agent import Agent

IDS = [list(range(250, 330))]


@torch.no_grad()
def torch_logits(model):
    return model(torch.tensor(IDS)).logits.numpy()


def mlx_logits(folder):
    return np.array(load_mlx_model(Checkpoint(folder))(mx.array(IDS)))


@pytest.mark.parametrize("name", SHAPES)
def test_logits_match_on_mlx_and_in_exports_with_and_without_an_adapter(random_models, name):
    base = AutoModelForCausalLM.from_pretrained(random_models / name)
    plain = torch_logits(base)
    assert np.abs(mlx_logits(random_models / name) - plain).max() < 1e-3
    adapter = random_adapter(random_models / name, "adapter")
    adapted = torch_logits(PeftModel.from_pretrained(base, adapter))
    assert np.abs(adapted - plain).max() > 0.1
    cli("export", adapter, "--out", "hf")
    cli("export", adapter, "--out", "mlx", "--format", "mlx")
    merged = AutoModelForCausalLM.from_pretrained("hf")
    for logits in (
        mlx_logits(adapter),
        torch_logits(load_for_play(Checkpoint(adapter))),
        torch_logits(merged),
        mlx_logits("mlx"),
    ):
        assert np.abs(logits - adapted).max() < 1e-3


def test_an_export_that_rounds_the_fine_tune_away_is_not_kept(random_models):
    adapter = random_adapter(random_models / "llama", "adapter")
    cli("export", adapter, "--out", "eight", "--format", "mlx", "--quantize", 8)
    save_file(
        {name: tensor * 0.03 for name, tensor in load_file(adapter / ADAPTER_WEIGHTS).items()},
        adapter / ADAPTER_WEIGHTS,
    )
    assert "not kept" in cli_error("export", adapter, "--out", "faint", "--format", "mlx", "--quantize", 8)
    assert not Path("faint").exists()
    assert "already exists" in cli_error("export", adapter, "--out", "eight")


@pytest.mark.parametrize("load", [load_for_play, load_mlx_model])
def test_a_missing_tensor_raises(random_models, load):
    shutil.copytree(random_models / "llama", "full")
    for file in (
        random_adapter(random_models / "llama", "adapter") / ADAPTER_WEIGHTS,
        Path("full/model.safetensors"),
    ):
        save_file(
            {name: tensor.clone() for name, tensor in load_file(file).items() if "1.mlp.up_proj" not in name},
            file,
        )
        with pytest.raises(UserError, match=r"1\.mlp\.up_proj"):
            load(Checkpoint(file.parent))


@pytest.mark.parametrize("load", [load_for_play, load_mlx_model])
def test_an_adapter_on_the_wrong_base_raises(load):
    save_tiny(Path("base"))
    adapter = random_adapter("base", "adapter")
    save_tiny(Path("base"), seed=1)
    with pytest.raises(UserError, match="other weights"):
        load(Checkpoint(adapter))
    (adapter / BASE_FILE).unlink()
    save_tiny(Path("base"), hidden_size=32)
    with pytest.raises(UserError, match="doesn't fit its base"):
        load(Checkpoint(adapter))


def replies(path):
    return {game["id"]: [turn["reply"] for turn in game["turns"]] for game in lines(path)[1:]}


def test_mlx_plays_the_same_games_as_torch_and_needs_no_torch(trained):
    command = [
        "collect",
        "--player",
        str(trained / "grpo"),
        "--tiers",
        "T2",
        "--backend",
        "mlx",
        "--out",
        "mlx.jsonl",
    ]
    script = f"import sys; sys.modules['torch'] = None\nfrom zendo_rl.cli.main import main; main({command})"
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
    on_mlx, on_torch = replies("mlx.jsonl"), replies(trained / "grpo.dev.jsonl")
    assert sum(on_mlx[id] == on_torch[id] for id in on_torch) >= 0.98 * 60
    (found,) = cli_json("compare", trained / "grpo.dev.jsonl", "mlx.jsonl")["comparisons"]
    assert found["conditions"] == {"backend": ["torch", "mlx"]}


def test_a_seed_samples_alike_on_both_backends(trained):
    sampling = ("--temperature", 1.3, "--top-k", 5, "--top-p", 0.97, "--presence-penalty", 0.5)
    for backend in ("torch", "mlx"):
        cli(
            "collect",
            "--player",
            trained / "sft",
            "--tiers",
            "T2",
            "--first",
            4,
            *sampling,
            "--backend",
            backend,
            "--out",
            backend,
        )
    assert replies("torch") == replies("mlx")


def test_a_checkpoint_as_an_agent_function(trained):
    agent, game = Agent(str(trained / "grpo"), "torch"), dev_games("T2")[0]
    messages = conversation(DIALECTS["compact"], Observation(game.hidden.world, game.seeds))
    assert agent(messages) == replies(trained / "grpo.dev.jsonl")[game.id][0]
    assert "Trained on ZendoBench's classes" in agent.description


def test_a_missing_extra_names_its_install_command(random_models):
    assert "pip install '.[vllm]'" in cli_error(
        "collect", "--player", random_models / "llama", "--backend", "vllm", "--out", "x"
    )


def test_qwen_as_it_is_published_with_a_vision_tower(random_models):
    text = AutoConfig.from_pretrained(random_models / "qwen3.5")
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 64}
    published = text.to_dict() | {"full_attention_interval": 2}
    config = AutoConfig.for_model(
        "qwen3_5", text_config=published, vision_config=vision, tie_word_embeddings=True
    )
    whole = AutoModelForImageTextToText.from_config(config).eval()
    whole.save_pretrained("published")
    Checkpoint(random_models / "qwen3.5").tokenizer.save_pretrained("published")
    assert np.abs(torch_logits(load_for_play(Checkpoint("published"))) - torch_logits(whole)).max() < 1e-3
    adapter = random_adapter("published", "adapter")
    cli("export", adapter, "--out", "text-only")
    adapted = torch_logits(load_for_play(Checkpoint(adapter)))
    for logits in (mlx_logits(adapter), mlx_logits("text-only")):
        assert np.abs(logits - adapted).max() < 1e-3
    Checkpoint("text-only").check_text_only()
    with pytest.raises(UserError, match="text-only"):
        Checkpoint(adapter).check_text_only()
    sampling = ("--max-answer-tokens", 2, "--tiers", "T2", "--first", 1)
    assert "Wins" in cli(
        "collect", "--player", adapter, *sampling, "--backend", "torch", "--out", "run.jsonl"
    )
