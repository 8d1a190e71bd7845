"""Training steps against stock TRL, with the same model, games, batches and optimizer."""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest.mock import patch

import numpy as np
import psutil
import torch
from bench_peers import LockStep
from bench_turns import Piece, Report, in_turns
from datasets import Dataset
from transformers import PrinterCallback, TrainerCallback
from trl import GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer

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
# More steps than any side will take.
SFT_SHAPE = {"max_steps": 2000, "per_device_train_batch_size": 16}
GRPO_SHAPE = {
    "max_steps": 500,
    "num_generations": 8,
    "per_device_train_batch_size": 32,
    "gradient_accumulation_steps": 4,
}
SFT_WARM_UP = 100  # steps, in which oneDNN meets most shapes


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


def report_steps(
    trainer: Any, warm_up: int, report: Report, work: Callable[[int], tuple[float, Any]]
) -> None:
    """`work` gives the amount and the result of a step, counted from 0."""

    class Reporting(Stopwatch):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            super().on_step_end()
            if len(self.times) > warm_up:
                report(Piece(self.times[-2], self.times[-1], *work(len(self.times) - 1)))

    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(Reporting())
    trainer.train()


def our_trainer(model: Path, kind: str, **keys: Any) -> Any:
    stage = parse_stage({"name": kind, "tiers": ["T2", "T3", "T4"], **QUIET, **keys})
    return build_trainer(task_for(stage, Path(tempfile.mkdtemp()), Checkpoint(model)).setup)[0]


def _place() -> dict[str, Any]:
    return {"output_dir": tempfile.mkdtemp(), "use_cpu": torch_device().type == "cpu", **QUIET}


def _sft(side: str, model: Path, report: Report) -> None:
    """All sides take our trainer's batches and precision."""
    checkpoint, rows = Checkpoint(model), SFT_SHAPE["per_device_train_batch_size"]
    trainer = our_trainer(model, "sft", data=[{"games": 2000}], **SFT_SHAPE)
    data, bf16 = trainer.train_dataset, trainer.args.bf16
    tokens = np.reshape(data["length"], (-1, rows)).sum(1).tolist()
    if side == "bare":
        return _bare_loop(load_torch_model(checkpoint), data.batch(rows), bf16, report)
    if side == "stock":
        # Its default is bf16, which is several times slower on a CPU without instructions for it.
        config = SFTConfig(**SFT_SHAPE, bf16=bf16, train_sampling_strategy="sequential", **_place())
        trainer = SFTTrainer(
            load_torch_model(checkpoint), config, train_dataset=data, processing_class=checkpoint.tokenizer
        )
    report_steps(trainer, SFT_WARM_UP, report, lambda step: (tokens[step], None))


def _bare_loop(model: Any, batches: Any, bf16: bool, report: Report) -> None:
    model = model.to(torch_device()).train()
    if model.device.type == "cpu" and bf16:
        model.set_attn_implementation("eager")  # the quicker there
    optimizer = torch.optim.AdamW(model.parameters(), 2e-5, fused=True)
    for step, rows in enumerate(batches):
        examples = [
            {"input_ids": ids, "labels": labels} for ids, labels in zip(rows["input_ids"], rows["labels"])
        ]
        started = time.perf_counter()
        batch = {name: part.to(model.device) for name, part in pad_batch(examples).items()}
        with torch.autocast(model.device.type, torch.bfloat16, enabled=bf16):
            loss = model(**batch, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if step >= SFT_WARM_UP:
            report(Piece(started, time.perf_counter(), sum(rows["length"])))


def sft(checkpoint: Checkpoint) -> dict[str, Any]:
    sides = (partial(_sft, side, checkpoint.folder) for side in ("ours", "stock", "bare"))
    ours, stock, bare = (side.a_second for side in in_turns(*sides, pieces=100))
    return {"ours": ours, "peer": stock, "bare_loop": bare, "unit": "real tokens/s"}


def sft_beside_another(checkpoint: Checkpoint) -> dict[str, Any]:
    """Another process rests and spins by turns. The peer is a fair share of the speed while it rests."""
    turn, turns = 10, 20
    keys = SFT_SHAPE | {"data": [{"games": 2000}], "optimizer": "muon", "max_steps": turn * (turns + 1)}

    class TakeTurns(Stopwatch):
        def on_step_begin(self, *_: Any, **__: Any) -> None:
            (other.resume if len(self.times) // turn % 2 else other.suspend)()

    with tempfile.TemporaryDirectory() as scratch, patch("tempfile.tempdir", scratch):
        trainer = our_trainer(checkpoint.folder, "sft", **keys)
        trainer.add_callback(watch := TakeTurns())
        other = psutil.Popen([sys.executable, "-c", "while True: pass"])
        try:
            trainer.train()
        finally:
            other.kill()
    seconds, threads = np.diff(watch.times[turn - 1 :: turn]), torch.get_num_threads()
    quiet, busy = turn / seconds[1::2].mean(), turn / seconds[::2].mean()
    return {"ours": busy, "peer": quiet * threads / (threads + 1), "unit": "steps/s", "quiet": quiet}


def _our_grpo(model: Path, report: Report) -> None:
    trainer = our_trainer(model, "grpo", **GRPO_SHAPE)

    def work(_: int) -> tuple[float, float]:
        return trainer.last_round.tally.games, trainer.groups.metrics([trainer.last_round.tally])["win_rate"]

    report_steps(trainer, 1, report, work)


def _stock_grpo(model: Path, report: Report) -> None:
    checkpoint, ours = Checkpoint(model), our_trainer(model, "grpo", **GRPO_SHAPE)
    dealt = ours.groups.task.training_games(ours.groups.name)
    wins: list[float] = []

    def rollout(prompts: list[str], trainer: Any) -> dict[str, Any]:
        envs = [game.start() for number in prompts[::8] for game in [dealt[int(number)]] * 8]
        sampler = LockStep(trainer.model.eval(), len(envs), temperature=1.0)
        played = sorted(
            collect(enumerate(envs), ModelPlayer(sampler, ours.groups.task.prompter, ours.sampling)),
            key=lambda r: r.play_id,
        )
        trainer.model.train()
        wins[:] = [float(env.outcome == "win") for env in envs]
        turns = [[turn.reply.tokens for turn in game.turns] for game in played]
        chosen = [{position for tokens in game for position in tokens.positions} for game in turns]
        return {
            "prompt_ids": [game[-1].ids[: min(own)] for game, own in zip(turns, chosen)],
            "completion_ids": [game[-1].ids[min(own) :] for game, own in zip(turns, chosen)],
            "env_mask": [
                [int(position in own) for position in range(min(own), max(own) + 1)] for own in chosen
            ],
            "logprobs": None,
            "won": list(wins),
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
        GRPOConfig(**GRPO_SHAPE, **tuned, **_place()),
        Dataset.from_dict({"prompt": [str(number) for number in range(1000)]}),
        processing_class=checkpoint.tokenizer,
        rollout_func=rollout,
    )
    report_steps(stock, 1, report, lambda _: (len(wins), fmean(wins)))


def grpo_step(checkpoint: Checkpoint) -> dict[str, Any]:
    steps = 4
    ours, stock = in_turns(
        *(partial(side, checkpoint.folder) for side in (_our_grpo, _stock_grpo)), pieces=steps
    )
    wins = fmean(ours.results[:steps]), fmean(stock.results[:steps])
    if abs(wins[0] - wins[1]) > 0.1:
        raise RuntimeError(f"the two sides did different work: they won {wins[0]:.0%} and {wins[1]:.0%}")
    return {"ours": ours.a_second, "peer": stock.a_second, "unit": "games/s", "win_rates": wins}
