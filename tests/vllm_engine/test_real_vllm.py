"""Through the real vLLM, on a CPU. Set VLLM_PYTHON to the Python of an environment with `.[vllm]`."""

import json
import os
import re
import subprocess
from pathlib import Path

import psutil
import pytest
from support import ROOT, SHAPES, cli, lines

from zendo_rl.models.tiny import save_tiny

pytestmark = pytest.mark.skipif("VLLM_PYTHON" not in os.environ, reason="VLLM_PYTHON is not set")
GAMES = ("--tiers", "T2", "--first", 2, "--budget", 6, "--max-answer-tokens", 4)
SHAPE = {"head_dim": 64, "max_position_embeddings": 1024}


def run(script, *arguments):
    command = [os.environ["VLLM_PYTHON"], Path(__file__).with_name(script), *map(str, arguments)]
    path = os.pathsep.join(map(str, [ROOT, ROOT / "scripts"]))
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-6000:]
    return done.stdout


def with_vllm(*arguments):
    run("on_cpu.py", *arguments)
    return lines("vllm-calls.jsonl")


def replies(path):
    return {game["id"]: [turn["reply"] for turn in game["turns"]] for game in lines(path)[1:]}


@pytest.mark.parametrize("name", ["qwen3", "qwen3.5"])
def test_vllm_plays_torchs_games(name):
    save_tiny(Path("model"), **SHAPES[name] | SHAPE)
    with_vllm("collect", "--player", "model", "--backend", "vllm", *GAMES, "--out", "vllm.jsonl")
    cli("collect", "--player", "model", *GAMES, "--out", "torch.jsonl")
    assert replies("vllm.jsonl") == replies("torch.jsonl")


def test_two_colocated_lora_steps_sample_what_the_trainer_scores():
    save_tiny(Path("model"), **SHAPES["qwen3"] | SHAPE)
    Path("mine.py").write_text("def noise(game, _): return sum(game.turns[0].reply.text.encode()) % 10")
    stage = {
        "name": "grpo",
        "model": "./model",
        "lora": {"rank": 2},
        "rewards": {"mine.py:noise": 1},
        "wandb": False,
    }
    stage |= {"tiers": ["T2"], "budget": 6, "dev_first": 1, "instructions": False, "bf16": False}
    stage |= {"sampling": {"max_answer_tokens": 4}, "num_generations": 4, "per_device_train_batch_size": 4}
    stage |= {"max_steps": 2, "learning_rate": 0.05, "logging_steps": 1, "save_strategy": "no"}
    stage |= {"use_vllm": True, "vllm_mode": "colocate"}
    Path("recipe.yaml").write_text(json.dumps({"stages": [stage]}))
    calls = with_vllm("pipeline", "--config", "recipe.yaml", "--out", "run")
    assert [call["call"] for call in calls].count("__init__") == 1
    # The second step's games come from weights that the first changed much.
    first, second = [line for line in lines("run/grpo/metrics.jsonl") if "grad_norm" in line]
    assert first["grad_norm"] > 0
    assert max(step["sampling/sampling_logp_difference/mean"] for step in (first, second)) < 0.02


@pytest.mark.parametrize("name", ["qwen3", "qwen3.5"])
def test_the_async_peer_trains_on_whole_games_and_stops_its_server(name, tmp_path):
    shape = json.dumps(SHAPES[name] | {"head_dim": 64, "vocab_size": 512})  # more ids than its tokenizer has
    out = run("peers_on_cpu.py", shape, "async_grpo")
    print(out)
    figures = dict(re.findall(r"async_grpo: (.*): (.*)", out))
    assert float(figures["games an hour, played and trained on"].replace(",", "")) > 0
    assert 6 <= int(re.search(r"a step of (\d+) games", out)[1]) <= 12  # ours has 8
    assert float(figures["nats a token between server and trainer"]) < 0.05
    commands = [" ".join(process.info["cmdline"] or ()) for process in psutil.process_iter(["cmdline"])]
    assert not [command for command in commands if f"serve {tmp_path}" in command]
