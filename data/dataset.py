"""Traces as `datasets` datasets: token ids with labels for SFT, or messages for any other trainer."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from zendo_rl.data.quotes import quoted_rules
from zendo_rl.data.traces import Trace
from zendo_rl.errors import UserError
from zendo_rl.game.dialects.base import Dialect, answer_text, conversation
from zendo_rl.game.episode import Submit
from zendo_rl.game.prompter import ZendoPrompter
from zendo_rl.game.world import World

IGNORED = -100


def trace_rows(trace: Trace, prompter: ZendoPrompter) -> Iterator[tuple[list[int], list[int]]]:
    """Ids and labels, in the contexts that sampling would build. A correction branches off in its own row."""
    ids: list[int] = []
    labels: list[int] = []
    taught = 0  # the length of the row up to its last label
    for seen, played, target in trace.lessons:
        if prompter.starts_afresh(seen):
            if taught:
                yield ids[:taught], labels[:taught]
            ids, labels, taught = [], [], 0
        question = prompter.question(seen)
        ids += question
        labels += [IGNORED] * len(question)
        if target and target is not played:
            correction = prompter.answer(target, seen.world)
            yield ids + correction, [IGNORED] * len(ids) + correction
        answer = prompter.answer(played, seen.world)
        ids += answer
        labels += answer if target is played else [IGNORED] * len(answer)
        taught = len(ids) if target is played else taught
    if taught:
        yield ids[:taught], labels[:taught]


def token_dataset(
    traces: Iterable[Trace], prompter: ZendoPrompter, max_length: int, counts: Counter[str]
) -> tuple[Any, set[tuple[str, World]]]:
    """The dataset, and every rule that it hides or states. Overlong rows are counted, never cut."""
    import pyarrow as pa
    from datasets import Dataset

    all_ids, all_labels, ends = array("i"), array("i"), array("q", [0])
    rules: set[tuple[str, World]] = set()
    for trace in traces:
        rows_before = len(ends)
        for ids, labels in trace_rows(trace, prompter):
            if len(ids) > max_length:
                counts[f"rows over {max_length} tokens left out"] += 1
                continue
            all_ids.extend(ids)
            all_labels.extend(labels)
            ends.append(len(all_ids))
        if len(ends) > rows_before:
            counts["games"] += 1
            hidden = trace.trajectory.game.hidden
            targets = [lesson.target for lesson in trace.lessons if lesson.target]
            stated = [target.action.rule for target in targets if isinstance(target.action, Submit)]
            stated += [rule for target in targets for rule in quoted_rules(target, hidden.world)]
            rules |= {(rule, hidden.world) for rule in [hidden.rule, *stated]}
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


def message_dataset(traces: Iterable[Trace], dialect: Dialect) -> Any:
    """TRL's prompt-completion form, one row a decision, so that masked turns stay out of the loss."""
    from datasets import Dataset

    rows = []
    for trajectory, lessons in traces:
        for seen, _, target in lessons:
            if target:
                reasoning = (
                    f"<think>\n{target.reply.reasoning}\n</think>\n\n" if target.reply.reasoning else ""
                )
                reply = {"role": "assistant", "content": reasoning + answer_text(dialect, target, seen.world)}
                about = {"game": trajectory.game.id, "tier": trajectory.game.hidden.tier}
                rows.append({"prompt": conversation(dialect, seen), "completion": [reply], **about})
    if not rows:
        raise UserError("the filters leave nothing")
    return Dataset.from_list(rows)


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
