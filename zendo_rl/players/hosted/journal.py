"""The calls of a run that is not finished, kept beside its file so that none is paid for twice."""

import os
from collections import defaultdict
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import orjson

from zendo_rl.core.records import Record
from zendo_rl.core.usage import Call
from zendo_rl.errors import UserError
from zendo_rl.files import locked
from zendo_rl.players.hosted.completion import Answer
from zendo_rl.rollout.collector import PlayId
from zendo_rl.rollout.runfile import header_differences

_START = b'{"type":"calls",'


def journal_of(run: Path) -> Path:
    return run.with_name(f"{run.name}.calls")


def next_journal_of(run: Path) -> Path:
    """Of a run that has no file yet: a dry run's, or one that is to replace the file."""
    return run.with_name(f"{run.name}.next-calls")


def crossover_journal_of(run: Path) -> Path:
    return run.with_name(f"{run.name}.crossover-calls")


def begin_journal(run: Path) -> None:
    """As this run's file is started: an earlier run's calls go, and those made for this one come."""
    remove_journal(journal_of(run))
    if next_journal_of(run).exists():
        _refuse_other_file(next_journal_of(run))
        next_journal_of(run).replace(journal_of(run))


def remove_journal(path: Path) -> None:
    _refuse_other_file(path)
    path.unlink(missing_ok=True)


def _refuse_other_file(path: Path) -> None:
    if path.exists():
        with path.open("rb") as file:
            if not _START.startswith(file.read(len(_START))):
                raise UserError(
                    f"{path} is not a journal of calls, so it is left alone: choose another --out"
                )


def stored_calls(path: Path, header: Record) -> Iterator[Record]:
    """Nothing, if the journal is of another run than `header` describes."""
    if not path.exists():
        return
    with path.open("rb") as file:
        if _is_of(file.readline(), header):
            for number, line in enumerate(file, 2):
                try:
                    yield from [orjson.loads(line)] if line.endswith(b"\n") else []
                except orjson.JSONDecodeError:
                    raise UserError(f"{path}, line {number}: not a JSON object") from None


def _first_line(header: Record) -> bytes:
    return orjson.dumps({"type": "calls", "run": header}, option=orjson.OPT_APPEND_NEWLINE)


def _is_of(line: bytes, header: Record) -> bool:
    is_whole = line.startswith(_START) and line.endswith(b"\n")
    return is_whole and not header_differences(orjson.loads(line)["run"], header)


class Journal:
    """Without a file it stores nothing, and only notes each game's calls."""

    def __init__(self, file: BinaryIO | None = None) -> None:
        self._file = file
        self.calls: dict[PlayId, list[Call]] = defaultdict(list)
        self.answers: dict[str, list[tuple[Answer, Call]]] = {}  # of earlier commands, by request

    def store(self, play_id: PlayId, request: str, call: Call, answer: Answer | None) -> None:
        self.calls[play_id].append(call)
        if self._file:
            entry = {"play": play_id, "request": request, "call": call.to_json()}
            entry["answer"] = answer and answer._asdict()
            self._file.write(orjson.dumps(entry, option=orjson.OPT_APPEND_NEWLINE))
            self._file.flush()

    def sync(self) -> None:
        """So that a power cut loses nothing either."""
        if self._file:
            os.fsync(self._file.fileno())


@contextmanager
def journaling(path: Path, header: Record, finished: Container[PlayId] = ()) -> Iterator[Journal]:
    """Continue this run's journal, or start one. The calls of `finished` games are in the run file."""
    _refuse_other_file(path)
    with locked(path) as file:
        file.seek(0)
        first = file.readline()
        if _is_of(first, header):
            file.truncate(len(first) + sum(len(line) for line in file if line.endswith(b"\n")))
        else:
            file.truncate(0)
            file.write(_first_line(header))
            file.flush()
        journal = Journal(file)
        for entry in stored_calls(path, header):
            if entry["play"] not in finished:
                call = Call.parse(entry["call"])
                journal.calls[entry["play"]].append(call)
                if entry["answer"]:
                    journal.answers.setdefault(entry["request"], []).append((Answer(**entry["answer"]), call))
        yield journal
