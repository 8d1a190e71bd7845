"""Traces as a `datasets` dataset of token ids and labels, for SFT."""

from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from zendo_rl.core.prompts import Prompter
from zendo_rl.core.rows import Row, rows_of
from zendo_rl.core.task import Rules
from zendo_rl.core.trajectory import Tokens, Trajectory
from zendo_rl.errors import UserError

IGNORED = -100


def trace_rows(trace: Trajectory, prompter: Prompter) -> Iterator[Row]:
    """Its targets, in the contexts that sampling would build. A correction branches off in its own row."""
    ids: list[int] = []
    imitated: list[tuple[Tokens, list[float]]] = []
    for seen, played, target in zip(trace.observations(), trace.turns, trace.targets):
        if prompter.starts_afresh(seen):
            yield from rows_of(imitated)
            ids, imitated = [], []
        asked = ids + prompter.question(seen)
        ids = asked + prompter.answer(played, seen)
        if target is played:
            imitated.append(_to_imitate(ids, len(asked)))
        elif target:
            yield from rows_of([_to_imitate(asked + prompter.answer(target, seen), len(asked))])
    yield from rows_of(imitated)


def _to_imitate(ids: list[int], start: int) -> tuple[Tokens, list[float]]:
    return Tokens(ids, range(start, len(ids)), [], start, {}), [1.0] * (len(ids) - start)


def rows_within(
    max_length: int, trace: Trajectory, prompter: Prompter, counts: Counter[str]
) -> Iterator[Row]:
    """Overlong rows are counted, never cut."""
    for row in trace_rows(trace, prompter):
        if len(row.ids) > max_length:
            counts[f"rows over {max_length} tokens left out"] += 1
        else:
            yield row


def token_dataset(
    traces: Iterable[Trajectory],
    prompter: Prompter,
    rules_of: Callable[[Any], Rules],
    max_length: int,
    counts: Counter[str],
) -> tuple[Any, Rules]:
    """The dataset, and the rules of the games in it."""
    import pyarrow as pa
    from datasets import Dataset

    all_ids, all_labels, ends = array("i"), array("i"), array("q", [0])
    rules: Rules = set()
    for trace in traces:
        rows_before = len(ends)
        for row in rows_within(max_length, trace, prompter, counts):
            labels = [IGNORED] * len(row.ids)
            for position in row.positions:
                labels[position] = row.ids[position]
            all_ids.fromlist(row.ids)
            all_labels.fromlist(labels)
            ends.append(len(all_ids))
        if len(ends) > rows_before:
            counts["games"] += 1
            rules |= rules_of(trace)
    if len(ends) == 1:
        raise UserError(f"the traces leave nothing to train on ({describe(counts) or 'they hold no game'})")
    counts["tokens"] += len(all_ids)
    offsets = np.asarray(ends)
    columns = {"input_ids": all_ids, "labels": all_labels}
    table = pa.table(
        {name: pa.LargeListArray.from_arrays(offsets, np.asarray(flat)) for name, flat in columns.items()}
    )
    # Without a fingerprint, `datasets` would hash every token to make one.
    return Dataset(table.append_column("length", pa.array(np.diff(offsets))), fingerprint="traces"), rules


def describe(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {what}" for what, count in sorted(counts.items()))


def pad_batch(examples: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Padded on the right, where a causal model can't see it."""
    import torch

    lengths = [len(example["input_ids"]) for example in examples]
    shape = len(lengths), max(lengths)
    ids, labels = np.zeros(shape, np.int64), np.full(shape, IGNORED)
    for row, (example, length) in enumerate(zip(examples, lengths)):
        ids[row, :length], labels[row, :length] = example["input_ids"], example["labels"]
    if (labels[:, 1:] == IGNORED).all():
        raise ValueError("a batch has no labels")
    return {"input_ids": torch.from_numpy(ids), "labels": torch.from_numpy(labels)}
