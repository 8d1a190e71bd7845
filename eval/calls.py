"""A run's calls to a model: those of its finished games, and those that only its journal holds."""

from collections.abc import Iterator

from zendo_rl.core.records import Record
from zendo_rl.core.usage import Call, Usage, dollars
from zendo_rl.errors import located
from zendo_rl.players.hosted.journal import journal_of, stored_calls
from zendo_rl.rollout.collector import play_id_of
from zendo_rl.rollout.runfile import RunFile


def game_calls(record: Record) -> list[Call]:
    """A local model's replies, and those of version 0.1, record only their tokens."""
    if "calls" in record:
        return list(map(Call.parse, record["calls"]))
    replies = [reply for turn in record.get("turns", ()) for reply in (*turn.get("rejected", ()), turn)]
    return [Call(input=usage[0], output=usage[1]) for reply in replies if (usage := reply.get("usage"))]


def run_calls(run: RunFile) -> Iterator[Call]:
    finished, unfinished = set(), {}
    for record in run.records():
        play_id = play_id_of(record["id"], run.header.get("seed", 0))
        with located(f"{run.path}, game {record['id']}"):
            calls = game_calls(record)
        if record["outcome"] == "unfinished":
            unfinished[play_id] = calls
        else:
            finished.add(play_id)
            yield from calls
    for entry in stored_calls(journal_of(run.path), run.header):
        if entry["play"] not in finished:
            unfinished.pop(entry["play"], None)
            yield Call.parse(entry["call"])
    yield from (call for calls in unfinished.values() for call in calls)


def run_usage(run: RunFile) -> Record:
    return Usage().add(run_calls(run)).to_json()


def usage_cells(usage: Record | None) -> dict[str, str]:
    """As every table shows it."""
    if not usage or not usage["calls"]:
        return {}
    cost = "not reported" if usage["cost"] is None else dollars(usage["cost"])
    if usage["cost"] is not None and usage["unpriced_calls"]:
        cost += f", and {usage['unpriced_calls']:,} calls of unknown cost"
    failed = f" ({usage['failed_calls']:,} failed)" if usage["failed_calls"] else ""
    counts = {
        "input tokens": usage["input_tokens"],
        "cached input": usage["cached_tokens"],
        "output tokens": usage["output_tokens"],
        "reasoning in output": usage["reasoning_tokens"],
    }
    cells = {
        "calls": f"{usage['calls']:,}{failed}",
        **{name: "-" if count is None else f"{count:,}" for name, count in counts.items()},
        "time in calls": "-" if usage["seconds"] is None else duration(usage["seconds"]),
        "cost": cost,
    }
    served = ", ".join(f"{name} {count:,}" for name, count in usage["providers"].items())
    return cells | {"served by": served} if served else cells


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
