"""TRL's AsyncGRPOTrainer on a stand-in game, with a vLLM server of its own on the same GPU."""

import asyncio
import os
import random
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import psutil
import requests
import stand_in
import torch
from bench_training import QUIET, seconds_after
from datasets import Dataset
from peft import LoraConfig
from transformers import TrainerCallback
from trl import AsyncGRPOConfig, AsyncGRPOTrainer
from trl.trainer import async_grpo_trainer as peer

from zendo_rl.core.chat import ChatFormat
from zendo_rl.core.trajectory import Reply, Tokens
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.rollout.text_game import TextGames
from zendo_rl.rollout.text_prompter import ChatPrompter, FreeText
from zendo_rl.train.stage_settings import Lora

VLLM = [sys.executable, "-m", "vllm.entrypoints.cli.main"]
SHARED_SETTINGS = """num_generations max_completion_length temperature bf16 use_cpu activation_checkpointing
    learning_rate adam_beta1 optim seed""".split()  # noqa: SIM905
START_SECONDS = 300
STALENESS = AsyncGRPOConfig.max_staleness  # how many steps play may run ahead of training


@dataclass
class Config(AsyncGRPOConfig):
    env: str = ""


class Game:
    """A group's game, in ids that only grow. Qwen's template rewrites past turns, which would fork rows."""

    def __init__(self, games: TextGames, chat: ChatFormat, group: int) -> None:
        self.env, self.chat = games[group].start(), chat

    def prompts(self) -> Iterator[list[int]]:
        while not self.env.outcome:
            yield ChatPrompter(self.chat).prompt(self.env.observe()).ids

    def answer(self, prompt: list[int], sampled: list[int]) -> None:
        ids, cut = prompt + sampled, sampled[-1] not in self.chat.stop_ids
        _, text = self.chat.read(sampled if cut else sampled[:-1], cut)
        tokens = Tokens(ids, range(len(prompt), len(ids)), [], len(prompt), {})
        self.env.step(Reply(FreeText(), text, tokens=tokens))


class GameLoop(peer.AsyncRolloutLoop):
    async def setup(self) -> None:
        self.games, self.chat = TextGames(self.config.env, "train", "check"), ChatFormat(self.tokenizer)

    async def generate_one(self, prompt: Any, tools: Any, group_id: int = 0) -> Any:
        game, turns = Game(self.games, self.chat, group_id), []
        for ids in game.prompts():
            async with asyncio.timeout(self.config.vllm_server_timeout):  # TRL retries a dead server for long
                turns.append(turn := await self.generate_one_turn(ids))
            game.answer(ids, turn.output_ids)
        sampled = [token for turn in turns for token in turn.output_ids]
        return peer.Rollout([], sampled, turns, reward=stand_in.even_tokens(game.env.trajectory(), ()))


class GameTrainer(AsyncGRPOTrainer):
    loop_cls = GameLoop


class GpuMemory(TrainerCallback):
    """Asks the driver, since torch's own peak leaves out the server."""

    most = 0

    def on_step_end(self, args: Any, *_: Any, **__: Any) -> None:
        if not args.use_cpu:
            free, total = torch.cuda.mem_get_info()
            self.most = max(self.most, total - free)


def missing() -> str | None:
    """What the peer needs and doesn't have."""
    for package in ("vllm", "kernels"):
        if not find_spec(package):
            return f"{package} is not installed"
    try:
        peer._flash_attn(False)
    except FileNotFoundError, ValueError:
        return "the kernel hub's local cache has no kernels-community/flash-attn3 for this torch"
    return None


def row_settings(ours: Any, env: str, chat: ChatFormat) -> dict[str, int]:
    """TRL fills rows by tokens. Each gets those of our widest batch, and a step as many as hold our games."""
    games, rng, samples = TextGames(env, "train", "check"), random.Random(0), []
    words = sorted(set(range(len(chat.tokenizer))) - chat.stop_ids)
    steps = 4  # to average over
    for number in range(steps * ours.generation_batch_size):
        game = Game(games, chat, group := number // ours.num_generations)
        for prompt in game.prompts():
            game.answer(prompt, sampled := rng.choices(words, k=ours.max_completion_length))
        ids = np.array(prompt + sampled)
        samples.append({"input_ids": ids, "completion_mask": np.zeros_like(ids), "group_id": group})
    budget = ours.per_device_train_batch_size * max(len(sample["input_ids"]) for sample in samples)
    rows = [len(row.samples) for [row] in peer.TokenBudgetBatcher(samples, 1, budget, {})]
    accumulation = max(1, round(ours.generation_batch_size / fmean(rows)))
    return {"token_budget": budget, "gradient_accumulation_steps": accumulation}


@contextmanager
def serving(model: Path, port: int, rank: int, config: Config) -> Iterator[None]:
    """Adapters reach it through the disk. Whole weights would need NCCL, and so a second GPU."""
    options = {
        "host": "127.0.0.1",
        "port": port,
        "dtype": config.dtype,
        "generation-config": "vllm",
        "logprobs-mode": "processed_logprobs",
        "max-model-len": stand_in.CONTEXT_TOKENS,
        "max-num-seqs": config.max_concurrent_rollouts,
        "gpu-memory-utilization": 0.6,
        "max-lora-rank": peer.round_lora_rank(rank),
        "max-loras": config.max_staleness + 2,
    }
    command = [*VLLM, "serve", str(model), *(f"--{key}={value}" for key, value in options.items())]
    command += ["--enable-lora", "--enable-prefix-caching", "--disable-uvicorn-access-log"]
    switches = ("VLLM_SERVER_DEV_MODE", "VLLM_ALLOW_RUNTIME_LORA_UPDATING", "VLLM_NO_USAGE_STATS")
    env = os.environ | dict.fromkeys(switches, "1") | {"VLLM_HOST_IP": "127.0.0.1"}
    log = Path(config.output_dir, "vllm.log")
    with log.open("w") as file:
        server = psutil.Popen(command, env=env, stdout=file, stderr=subprocess.STDOUT)
    try:
        deadline = time.monotonic() + START_SECONDS
        while not is_healthy(config.vllm_server_base_url):
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError("vllm serve didn't start")
            time.sleep(0.5)
        yield
    except Exception as error:
        # Each request to a dead engine logs a traceback, which would bury the cause.
        lines = [line for line in log.read_text(errors="replace").splitlines() if "[vllm_error" not in line]
        error.add_note("\n".join(["The server's log ends:", *lines[-80:]]))
        raise
    finally:
        stop(server)


def is_healthy(url: str) -> bool:
    try:
        return requests.get(f"{url}/health", timeout=5).ok
    except requests.RequestException:
        return False


def stop(server: psutil.Popen) -> None:
    """With its engine, which is a process of its own and holds the GPU."""
    with suppress(psutil.NoSuchProcess):
        family = [server, *server.children(recursive=True)]
        server.terminate()
        for survivor in psutil.wait_procs(family, timeout=10)[1]:
            with suppress(psutil.NoSuchProcess):
                survivor.kill()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def figures(base: Checkpoint, lora: Lora, ours: Any, env: str, out: Path) -> Iterator[tuple[str, Any]]:
    """`ours` is the GRPOConfig to equal."""
    # The warm-up outlasts every game that queued up during the first step, while kernels compiled.
    # Timing as many steps again takes in a whole wave of games.
    warm_up = steps = STALENESS + 1
    port = free_port()
    config = Config(
        str(out),
        env=env,
        max_steps=warm_up + steps,
        max_staleness=STALENESS,
        dtype="bfloat16" if ours.bf16 else "float32",
        score_centering=False,  # the clipped loss, as ours. It also spares the server eight figures a token.
        vllm_server_base_url=f"http://127.0.0.1:{port}",
        vllm_server_timeout=180,
        report_to="none",
        **{key: getattr(ours, key) for key in SHARED_SETTINGS},
        **row_settings(ours, env, base.chat(thinking=False)),
        **QUIET,
    )
    with serving(base.folder, port, lora.rank, config):
        trainer = GameTrainer(
            str(base.folder),
            args=config,
            processing_class=base.tokenizer,
            train_dataset=Dataset.from_dict({"prompt": [[{"role": "user", "content": ""}]] * 100}),  # unread
            peft_config=LoraConfig(
                r=lora.rank, lora_alpha=lora.alpha, target_modules=lora.targets, task_type="CAUSAL_LM"
            ),
            callbacks=[memory := GpuMemory()],
        )
        seconds = seconds_after(warm_up, trainer)
    stand_in.check_trained(trainer.model)
    history = [step for step in trainer.state.log_history if "grad_norm" in step]
    if any(step.get("rollout/fork_frac") for step in history):
        raise RuntimeError("a game took several rows, so rows are no count of games")
    timed = history[warm_up:]

    def mean(key: str) -> float:
        return fmean(step.get(key, 0) for step in timed)

    games = mean("batch/samples_per_step")
    yield "tokens a game", round(mean("sample/forwarded_tokens_mean"))
    yield "nats a token between server and trainer", mean("sampling/sampling_logp_difference/mean")
    yield "games a step dropped as stale", mean("sample/dropped_stale_count")
    yield "games queued, by timed step", [round(step["rollout/queue_size"]) for step in timed]
    yield f"seconds a step of {games:.0f} games", seconds / steps
    yield stand_in.RATE, 3600 * games * steps / seconds
    if memory.most:
        yield "most GPU memory in use after a step, with the server's", f"{memory.most / 2**30:.1f} GiB"
