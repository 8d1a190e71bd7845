"""SFT on traces, with TRL's SFTTrainer.

accelerate launch train/sft.py [--config FILE] [--key value]
"""

import zendo_rl  # noqa: F401  # it sets variables that torch reads as it is imported

# isort: split
import math
import sys
from collections import Counter
from typing import Any

import numpy as np
from torch import Tensor
from trl import SFTTrainer

from zendo_rl.data.dataset import IGNORED, describe, pad_batch, token_dataset
from zendo_rl.train.ledger import Ledger
from zendo_rl.train.logprobs import token_logprobs
from zendo_rl.train.packing import packs
from zendo_rl.train.setup_stage import StageSetup

_SHORT_ROW = 1024  # tokens; plain attention's memory grows with the square


class TraceTrainer(SFTTrainer):
    def __init__(self, *, rows: Any, order: np.ndarray, **arguments: Any) -> None:
        """It trains on the dataset `rows` in this order, which holds every epoch."""
        self.rows = rows
        arguments["args"].train_sampling_strategy = "sequential"
        ordered = rows.select(order, new_fingerprint="ordered")
        super().__init__(train_dataset=ordered, data_collator=pad_batch, **arguments)

    def compute_loss(self, model: Any, inputs: dict[str, Tensor], *, num_items_in_batch: Tensor) -> Tensor:
        """The mean over the labels of a whole step, on all processes."""
        with self.accelerator.autocast():
            logprobs, _ = token_logprobs(model, inputs["input_ids"], inputs["labels"] != IGNORED)
        return -logprobs.sum() / num_items_in_batch * self.accelerator.num_processes


def batch_order(lengths: np.ndarray, steps: int, rows_per_step: int, seed: int) -> np.ndarray:
    """Every row of the run, in order. Each step is a random batch, sorted to need little padding.

    Grouping whole steps by length would make each one mostly a single family of rules.
    """
    rng, needed = np.random.default_rng(seed), steps * rows_per_step
    epochs = [rng.permutation(len(lengths)) for _ in range(math.ceil(needed / len(lengths)))]
    by_step = np.concatenate(epochs)[:needed].reshape(steps, rows_per_step)
    return np.take_along_axis(by_step, lengths[by_step].argsort(axis=1, kind="stable"), axis=1).ravel()


def sft_trainer(setup: StageSetup, arguments: Any, model: Any, ledger: Ledger) -> TraceTrainer:
    counts: Counter[str] = Counter()
    longest = min(arguments.max_length or sys.maxsize, setup.start.context_length)
    task = setup.task
    dataset, rules = token_dataset(task.traces(counts), task.prompter, task.rules, longest, counts)
    ledger.add(read=task.student_tokens())
    if arguments.should_save:
        print(f"{setup.stage.name}: {describe(counts)}", file=sys.stderr)
    lengths = dataset.data["length"].to_numpy()
    if arguments.use_cpu and arguments.bf16 and not packs(model) and lengths.max() <= _SHORT_ROW:
        model.set_attn_implementation("eager")  # the CPU's fused attention is slow in bf16
    rows_per_step = arguments.train_batch_size * arguments.gradient_accumulation_steps * arguments.world_size
    if ledger.flops_left is not None:
        arguments.max_steps = max(
            1, int(ledger.flops_left / ledger.flops_per_trained / lengths.mean() / rows_per_step)
        )
    elif arguments.max_steps <= 0:
        arguments.max_steps = math.ceil(arguments.num_train_epochs * len(dataset) / rows_per_step)
    order = batch_order(lengths, arguments.max_steps, rows_per_step, arguments.seed)
    ledger.add(rules, counts["games"])
    ledger.tokens_by_step = lengths[order].reshape(arguments.max_steps, -1).sum(axis=1).tolist()
    return TraceTrainer(
        rows=dataset,
        order=order,
        model=model,
        args=arguments,
        processing_class=setup.start.tokenizer,
        optimizers=setup.optimizers(model, arguments),
    )


if __name__ == "__main__":
    from zendo_rl.cli.launch import launch

    launch("sft")
