"""Try the CUDA paths with no downloads: the tiny model from nothing, then LoRA GRPO at Qwen3.5-2B's size.

python scripts/gpu_check.py
"""

import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from zendo_rl.eval.score import score
from zendo_rl.eval.tables import percent, print_table
from zendo_rl.files import CONFIGS, read_json_lines, read_yaml
from zendo_rl.game.belief import Belief
from zendo_rl.game.env import ZendoTrajectory
from zendo_rl.models.card import METRICS_FILE
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.models.hardware import torch_device
from zendo_rl.models.tiny import tiny_parts
from zendo_rl.pipeline.run import Pipeline
from zendo_rl.rollout.runfile import RunFile
from zendo_rl.tasks import task_for
from zendo_rl.train.grpo import rows_as_batch
from zendo_rl.train.recipe import load_recipe
from zendo_rl.train.stage import build_trainer

QWEN_2B = read_yaml(CONFIGS / "shapes" / "qwen3.5-2b.yaml")


def even_tokens(trajectory: ZendoTrajectory, beliefs: Sequence[Belief]) -> float:
    """Random weights never win, and groups without signal are skipped. This gives every group some."""
    replies = [turn.reply.tokens for turn in trajectory.turns if turn.reply.tokens]
    return sum(reply.ids[position] % 2 == 0 for reply in replies for position in reply.positions) / 100


def peak_memory() -> str:
    peak = torch.cuda.max_memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    return f"{peak / 2**30:.2f} GB"


def check_tiny(out: Path, steps: int = 1000, groups: int = 16, budget: int = 30) -> dict[str, Any]:
    flags = {
        "wandb": False,
        "budget": budget,
        "tiers": ["T2", "T3", "T4"],
        "sft.data": [{"games": 16 * steps}],
        "sft.max_steps": steps,
        "sft.per_device_train_batch_size": 16,
        "sft.gradient_accumulation_steps": 1,
        "sft.lr_scheduler_kwargs.num_decay_steps": steps // 2,
        "sft.warmup_steps": steps // 30,
        "grpo.max_steps": 4,
        "grpo.per_device_train_batch_size": 2 * groups,
    }
    pipeline = Pipeline(load_recipe("quickstart", flags), out)
    pipeline.check(["sft", "grpo"])
    figures = {}
    for stage in ("sft", "grpo"):
        pipeline.run(stage)
        lines = read_json_lines(out / stage / METRICS_FILE)
        seconds = lines[-1]["train_runtime"]
        if stage == "sft":
            figures["tiny SFT, games/s"] = 16 * steps / seconds
        else:
            figures["tiny GRPO, games/s"] = (
                lines[-1]["games"] - Checkpoint(out / "sft").card.games
            ) / seconds
        figures[f"tiny {stage}, dev T2-T4 wins"] = percent(
            score(RunFile(pipeline.dev_file(stage)))["headline"]
        )
    return figures | {"tiny, peak memory": peak_memory()}


def check_qwen_shape(
    out: Path, shape: dict[str, Any] = QWEN_2B, groups: int = 16, budget: int = 30
) -> dict[str, Any]:
    tokenizer, config = tiny_parts(**shape)
    tokenizer.save_pretrained(out / "base")
    with torch_device():
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(out / "base")
    peak_memory()
    # Every reply is malformed, so a game lasts 28 turns. Short replies keep it near a real game's length.
    flags = {
        "grpo.start": None,
        "grpo.budget": budget,
        "grpo.instructions": False,
        "grpo.max_steps": 2,
        "grpo.gradient_accumulation_steps": 2 * groups,
        "grpo.max_completion_length": 6,
        "grpo.rewards": {f"{__file__}:even_tokens": 1},
    }
    stage = load_recipe("qwen3.5-2b-h100", flags).stages["grpo"]
    trainer, ledger = build_trainer(task_for(stage, out / "grpo", Checkpoint(out / "base")).setup)
    started = time.perf_counter()
    played = trainer._play(list(range(groups)))
    rollout_seconds = time.perf_counter() - started
    batch = {name: tensor.to(torch_device()) for name, tensor in rows_as_batch(played.rows[:8], 8).items()}
    errors = (trainer.logprobs(trainer.model, batch) - batch["sampling_per_token_logps"])[
        batch["completion_mask"] > 0
    ]
    seconds = trainer.train().metrics["train_runtime"] / trainer.args.max_steps
    if not any(weight.any() for name, weight in trainer.model.named_parameters() if "lora_B" in name):
        sys.exit("GRPO didn't change the adapter")
    tokens = played.tally.read_tokens
    return {
        "2B shape, parameters": f"{trainer.model.num_parameters():,}",
        "2B shape, games a step and tokens a game": f"{played.tally.games}, {tokens // played.tally.games}",
        "2B shape, rollout tokens/s": tokens / rollout_seconds,
        "2B shape, sampler against trainer, mean log-prob error": errors.abs().mean().item(),
        "2B shape, seconds a GRPO step": seconds,
        "2B shape, games/s in training": ledger.card.games / trainer.args.max_steps / seconds,
        "2B shape, peak memory": peak_memory(),
    }


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("error: this check needs a CUDA GPU")
    started = time.perf_counter()
    for check in (check_tiny, check_qwen_shape):
        with tempfile.TemporaryDirectory() as scratch:
            print_table(
                f"{torch.cuda.get_device_name()}, torch {torch.__version__}",
                ["", ""],
                check(Path(scratch)).items(),
            )
    print(f"\nFinished in {time.perf_counter() - started:.0f} s.")


if __name__ == "__main__":
    main()
