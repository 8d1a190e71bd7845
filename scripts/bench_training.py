"""Training steps against stock TRL, with the same model, games, batches and optimizer."""

import os
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean, harmonic_mean
from typing import Any
from unittest.mock import patch

import numpy as np
import psutil
import torch
from bench_peers import LockStep
from datasets import Dataset
from transformers import PrinterCallback, TrainerCallback
from trl import GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer

from zendo_rl import SPINS
from zendo_rl.data.dataset import pad_batch
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.models.hardware import torch_device
from zendo_rl.models.torch_model import load_torch_model
from zendo_rl.players.model import ModelPlayer
from zendo_rl.rollout.collector import collect
from zendo_rl.tasks import task_for
from zendo_rl.train.stage import build_trainer
from zendo_rl.train.stage_settings import parse_stage

QUIET = {"save_strategy": "no", "disable_tqdm": True}


class Stopwatch(TrainerCallback):
    def __init__(self) -> None:
        self.times: list[float] = []

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.times.append(time.perf_counter())


def seconds_after(warm_up: int, trainer: Any) -> float:
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(watch := Stopwatch())
    trainer.train()
    return watch.times[-1] - watch.times[warm_up - 1]


@contextmanager
def our_trainer(checkpoint: Checkpoint, kind: str, **keys: Any) -> Iterator[tuple[Any, dict[str, Any]]]:
    """With the settings that a peer needs to run in the same place."""
    with tempfile.TemporaryDirectory() as scratch:
        stage = parse_stage({"name": kind, "tiers": ["T2", "T3", "T4"], **QUIET, **keys})
        trainer, _ = build_trainer(task_for(stage, Path(scratch), checkpoint).setup)
        yield trainer, {"output_dir": scratch, "use_cpu": torch_device().type == "cpu", **QUIET}


def sft(checkpoint: Checkpoint) -> dict[str, Any]:
    """The sides take turns, since a shared machine's speed drifts."""
    turns = [_sft_turn(checkpoint, seed) for seed in range(5)]
    return {side: harmonic_mean([turn[side] for turn in turns]) for side in turns[0]} | {
        "unit": "real tokens/s"
    }


def _sft_turn(checkpoint: Checkpoint, seed: int) -> dict[str, Any]:
    steps, warm_up, rows = 25, 5, 16
    shape = {"max_steps": steps, "per_device_train_batch_size": rows, "seed": seed}
    with our_trainer(checkpoint, "sft", data=[{"games": steps * rows}], **shape) as (ours, place):
        data = ours.train_dataset
        tokens = sum(data["length"][warm_up * rows :])
        # Its default is bf16, which is several times slower on a CPU without instructions for it.
        same = {"bf16": ours.args.bf16, "train_sampling_strategy": "sequential"}
        config = SFTConfig(**shape, **same, **place)
        stock = SFTTrainer(
            load_torch_model(checkpoint), config, train_dataset=data, processing_class=checkpoint.tokenizer
        )
        row = {"ours": tokens / seconds_after(warm_up, ours)}
        row["peer"] = tokens / seconds_after(warm_up, stock)
    model = load_torch_model(checkpoint).to(torch_device()).train()
    if ours.args.use_cpu and ours.args.bf16:
        model.set_attn_implementation("eager")  # the quicker there
    optimizer, examples = torch.optim.AdamW(model.parameters(), 2e-5, fused=True), data.to_list()
    for step in range(steps):
        if step == warm_up:
            started = time.perf_counter()
        batch = {
            name: part.to(model.device) for name, part in pad_batch(examples[step * rows :][:rows]).items()
        }
        with torch.autocast(model.device.type, torch.bfloat16, enabled=ours.args.bf16):
            loss = model(**batch, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    return row | {"bare_loop": tokens / (time.perf_counter() - started)}


def _quiet_and_busy(folder: Path) -> tuple[float, ...]:
    """Steps a second, while another process rests and spins by turns."""
    turn, turns = 10, 10
    keys = {"data": [{"games": 2000}], "per_device_train_batch_size": 16, "optimizer": "muon"}
    other = psutil.Popen([sys.executable, "-c", "while True: pass"])

    class TakeTurns(Stopwatch):
        def on_step_begin(self, *_: Any, **__: Any) -> None:
            (other.resume if len(self.times) // turn % 2 else other.suspend)()

    try:
        with our_trainer(Checkpoint(folder), "sft", max_steps=turn * (turns + 1), **keys) as (trainer, _):
            trainer.add_callback(watch := TakeTurns())
            seconds_after(1, trainer)
    finally:
        other.kill()
    seconds = np.diff(watch.times[turn - 1 :: turn])
    return tuple(turn / part.mean() for part in (seconds[1::2], seconds[::2]))


def sft_beside_another(checkpoint: Checkpoint) -> dict[str, Any]:
    """In a process with our own wait for threads. The peer is a fair share of the quiet speed."""
    with patch.dict(os.environ), ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        os.environ["GOMP_SPINCOUNT"] = SPINS
        quiet, busy = fresh.submit(_quiet_and_busy, checkpoint.folder).result()
    threads = torch.get_num_threads()
    return {"ours": busy, "peer": quiet * threads / (threads + 1), "unit": "steps/s", "quiet": quiet}


def grpo_step(checkpoint: Checkpoint) -> dict[str, Any]:
    shape = {
        "max_steps": 3,
        "num_generations": 8,
        "per_device_train_batch_size": 32,
        "gradient_accumulation_steps": 4,
    }
    games = 2 * 128
    with our_trainer(checkpoint, "grpo", logging_steps=1, **shape) as (ours, place):
        row: dict[str, Any] = {"ours": games / seconds_after(1, ours), "unit": "games/s"}
        stock_wins: list[float] = []
        dealt = ours.groups.task.training_games(ours.groups.name)

        def rollout(prompts: list[str], trainer: Any) -> dict[str, Any]:
            envs = [game.start() for number in prompts[::8] for game in [dealt[int(number)]] * 8]
            sampler = LockStep(trainer.model.eval(), len(envs), temperature=1.0)
            played = sorted(
                collect(enumerate(envs), ModelPlayer(sampler, ours.groups.task.prompter, ours.sampling)),
                key=lambda r: r.play_id,
            )
            trainer.model.train()
            stock_wins.extend(float(env.outcome == "win") for env in envs)
            turns = [[turn.reply.tokens for turn in game.turns] for game in played]
            chosen = [{position for tokens in game for position in tokens.positions} for game in turns]
            return {
                "prompt_ids": [game[-1].ids[: min(own)] for game, own in zip(turns, chosen)],
                "completion_ids": [game[-1].ids[min(own) :] for game, own in zip(turns, chosen)],
                "env_mask": [
                    [int(position in own) for position in range(min(own), max(own) + 1)] for own in chosen
                ],
                "logprobs": None,
                "won": stock_wins[-len(envs) :],
            }

        tuned = {
            "bf16": False,
            "activation_checkpointing": False,
            "scale_rewards": "none",
            "shuffle_dataset": False,
        }
        stock = GRPOTrainer(
            load_torch_model(checkpoint),
            lambda won, **_: won,
            GRPOConfig(**shape, **tuned, **place),
            Dataset.from_dict({"prompt": [str(number) for number in range(48)]}),
            processing_class=checkpoint.tokenizer,
            rollout_func=rollout,
        )
        row["peer"] = games / seconds_after(1, stock)
    wins = fmean(logged["win_rate"] for logged in ours.state.log_history[:3]), fmean(stock_wins)
    if len(stock_wins) != 3 * 128 or abs(wins[0] - wins[1]) > 0.1:
        raise RuntimeError(f"the two sides did different work: they won {wins[0]:.0%} and {wins[1]:.0%}")
    return row | {"win_rates": wins}
