"""SFT on traces, with TRL's SFTTrainer.

accelerate launch train/sft.py [--config FILE] [--key value]
"""

import math
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from trl import SFTTrainer

from zendo_rl.data.dataset import IGNORED, describe, pad_batch, token_dataset
from zendo_rl.data.traces import Trace, read_traces
from zendo_rl.eval.collect import collect_run
from zendo_rl.eval.gamesets import training_games
from zendo_rl.players.loader import PlayerLoader
from zendo_rl.rollout.runfile import RunFile
from zendo_rl.train.ledger import Ledger
from zendo_rl.train.logprobs import token_logprobs
from zendo_rl.train.recipe import STUDENT, Source
from zendo_rl.train.setup_stage import StageSetup

_SHORT_ROW = 1024  # tokens; plain attention's memory grows with the square


class TraceTrainer(SFTTrainer):
    def __init__(self, *, order: list[int], **arguments: Any) -> None:
        self._order = order
        super().__init__(data_collator=pad_batch, **arguments)

    def _get_train_sampler(self, train_dataset: Any = None) -> list[int]:
        return self._order

    def compute_loss(self, model: Any, inputs: dict[str, Tensor], *, num_items_in_batch: Tensor) -> Tensor:
        """The mean over the labels of a whole step, on all processes."""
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


def _trace_file(setup: StageSetup, number: int, source: Source) -> Path:
    return Path(source.file) if source.file else setup.folder / f"traces-{number}.jsonl"


def collect_traces(setup: StageSetup) -> None:
    stage = setup.stage
    for number, source in enumerate(stage.data, 1):
        if source.file:
            continue
        spec = source.model_copy()  # a dump would lose the secret part of an endpoint's URL
        spec.explain |= source.reasoning
        if source.player == STUDENT:
            spec.player, spec.dialect = setup.start.name, setup.card.dialect
            spec.backend = spec.backend or "torch"
        games = training_games(setup.curriculum, f"{stage.name}-{stage.seed}-{number}", source.games)
        collect_run(PlayerLoader(spec), games, _trace_file(setup, number, source), stage.seed)


def _traces(setup: StageSetup, ledger: Ledger, counts: Counter[str]) -> Iterator[Trace]:
    for number, source in enumerate(setup.stage.data, 1):
        path = _trace_file(setup, number, source)
        if source.player == STUDENT and not source.file:
            ledger.add(read=_tokens_read(path, setup.prompter.dialect.append_only))
        yield from read_traces(path, source, setup.curriculum, counts)


def _tokens_read(path: Path, append_only: bool) -> int:
    total = 0
    for record in RunFile(path).records():
        # A gate's refusal is a turn that no model wrote.
        lengths = [sum(turn["usage"]) for turn in record["turns"] if "usage" in turn]
        total += sum(lengths[-1:] if append_only else lengths)
    return total


def sft_trainer(setup: StageSetup, arguments: Any, model: Any, ledger: Ledger) -> TraceTrainer:
    counts: Counter[str] = Counter()
    longest = min(arguments.max_length or sys.maxsize, setup.start.context_length)
    dataset, rules = token_dataset(_traces(setup, ledger, counts), setup.prompter, longest, counts)
    if arguments.should_save:
        print(f"{setup.stage.name}: {describe(counts)}", file=sys.stderr)
    lengths = dataset.data["length"].to_numpy()
    if arguments.use_cpu and arguments.bf16 and lengths.max() <= _SHORT_ROW:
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
        order=order.tolist(),
        model=model,
        args=arguments,
        train_dataset=dataset,
        processing_class=setup.start.tokenizer,
        optimizers=setup.optimizers(model, arguments),
    )


if __name__ == "__main__":
    from zendo_rl.cli.launch import launch

    launch("sft")
