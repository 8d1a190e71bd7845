"""Joining the shards of one run."""

from collections.abc import Sequence
from pathlib import Path

from zendo_rl.errors import UserError
from zendo_rl.outputs import refuse_inputs
from zendo_rl.rollout.runfile import RunFile, replace_run, run_differences, writing


def merge_shards(shards: Sequence[Path], out: Path, overwrite: bool = False) -> None:
    refuse_inputs(out, shards)
    runs = [RunFile(shard) for shard in shards]
    header = {key: value for key, value in runs[0].header.items() if key != "shard"}
    seen: set[str] = set()
    for run in runs:
        if differences := run_differences(run.path, header | {"shard": run.header.get("shard")}):
            raise UserError(f"{run.path} is not a shard of the same run as {runs[0].path} ({differences})")
        ids = {record["id"] for record in run.records()}
        if ids & seen:
            raise UserError(f"{run.path} repeats game {min(ids & seen)}")
        seen |= ids
    records = (record for run in runs for record in run.records())
    if overwrite:
        replace_run(out, header, records)
        return
    with writing(out, header) as merged:
        for record in records:
            if record["id"] not in merged.finished:
                merged.write_record(record)
