"""Run files: a header, then one game a line, only ever appended to."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Literal

import orjson
from pydantic import Field

from zendo_rl.core.records import Record, lost_if_out_of_context
from zendo_rl.errors import UserError
from zendo_rl.files import locked
from zendo_rl.game.env import ZendoTrajectory
from zendo_rl.game.prior import TIER_WORLDS
from zendo_rl.game.records import trajectory_from_json, trajectory_to_json
from zendo_rl.game.settings import STANDARD, GameSettings
from zendo_rl.game.world import World
from zendo_rl.outputs import replacing
from zendo_rl.rollout.text_game import TextGame, TextTrajectory, text_from_json, text_to_json
from zendo_rl.settings import Settings

FORMAT = 1
_HEADER_START = re.compile(rb'\s*\{\s*"type"\s*:\s*"header"\s*,\s*"format"')
_LINE_ENDS = (b"\n", b"\r")
_BOM = b"\xef\xbb\xbf"
# These describe a run without changing its games, so a run may continue under others.
CIRCUMSTANCES = ("versions", "hardware", "unknown_history")


class _Games(Settings, extra="ignore", strict=True):
    count: int
    digest: str
    by_tier: dict[str, int] = Field(default_factory=dict)


class _Prior(Settings):
    name: str
    classes: list[tuple[str, str, str, float]]


class _Env(Settings):
    name: str
    source: str


class _Sampling(Settings, extra="ignore"):
    temperature: float | None = None


class _Header(Settings, extra="ignore"):
    """The optional fields that readers rely on."""

    games: _Games = _Games(count=0, digest="")
    prior: _Prior = _Prior(name="", classes=[])
    dialect: Literal["compact", "json", "terse"] = "compact"
    sampling: _Sampling = _Sampling()
    checks: list[str] = Field(default_factory=list)
    env: _Env | None = None
    game_settings: dict[str, int] = Field(default_factory=dict)


class RunFile:
    """Reads one line at a time. A torn last line, as a killed run leaves, is passed over."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.intact_bytes = 0  # how much of the file the latest pass found whole
        number, _, self.header = next(self._lines(), (1, 0, {}))
        with self._at(number):
            if self.header.get("type") != "header":
                raise UserError("not a run file: it must start with a header")
            if self.header.get("format") != FORMAT:
                raise UserError(
                    f"run file format {self.header.get('format')} is unknown: this version reads {FORMAT}"
                )
            _Header.parse(self.header)
            worlds = self.header.get("worlds", {})
            self.worlds = TIER_WORLDS | {tier: World.from_json(spec) for tier, spec in worlds.items()}
            self.settings = GameSettings.among(self.header.get("game_settings", {}))
            self.env: Record | None = self.header.get("env")  # of a text game; without it, the game is Zendo

    @contextmanager
    def _at(self, line: int) -> Iterator[None]:
        try:
            yield
        except KeyError as error:
            raise UserError(f"{self.path}, line {line}: {error} is missing") from None
        except (UserError, TypeError, ValueError, AttributeError) as error:
            raise UserError(f"{self.path}, line {line}: {error}") from None

    def _lines(self) -> Iterator[tuple[int, int, Record]]:
        """Each record, after its line's number and the offset where that line ends."""
        # Latin-1 gives one character a byte, and text mode ends a line at LF, CR or both.
        with self.path.open(encoding="latin-1", newline="") as file:
            end = 0
            for number, text in enumerate(file, 1):
                end += len(text)
                line = text.encode("latin-1").removeprefix(_BOM)
                if not line.strip():
                    continue
                try:
                    record = orjson.loads(line)
                except orjson.JSONDecodeError:
                    if _is_torn(line):
                        return
                    record = None
                if not isinstance(record, dict):
                    raise UserError(f"{self.path}, line {number}: not a JSON object")
                yield number, end, record

    def _games(self) -> Iterator[tuple[int, Record]]:
        """Each game once. An unfinished one comes last, and only if it was not played again."""
        finished: set[str] = set()
        unfinished: dict[str, tuple[int, Record]] = {}
        for position, (number, end, record) in enumerate(self._lines()):
            self.intact_bytes = end
            if position == 0:
                continue
            with self._at(number):
                if record["type"] != "game" or record["outcome"] not in ("win", "loss", "unfinished"):
                    raise UserError("expected a game whose outcome is win, loss or unfinished")
                if not all(isinstance(record[key], str) for key in ("id", "tier", "family", "rule")):
                    raise UserError("id, tier, family and rule must be text")
                if record["id"] in finished:
                    raise UserError(f"game {record['id']} is there twice")
            if record["outcome"] == "unfinished":
                unfinished[record["id"]] = number, record
            else:
                finished.add(record["id"])
                unfinished.pop(record["id"], None)
                yield number, record
        yield from ((number, lost_if_out_of_context(record)) for number, record in unfinished.values())

    def records(self) -> Iterator[Record]:
        return (record for _, record in self._games())

    def trajectories(self) -> Iterator[ZendoTrajectory]:
        if self.env:
            raise UserError(f"{self.path} holds games of {self.env['name']}, and this needs Zendo's")
        for number, record in self._games():
            with self._at(number):
                if record["tier"] not in self.worlds:
                    raise UserError(f"the header has no world for tier {record['tier']}")
                trajectory = trajectory_from_json(record, self.worlds[record["tier"]], self.settings)
            yield trajectory

    def text_trajectories(self) -> Iterator[TextTrajectory]:
        if not self.env:
            raise UserError(f"{self.path} holds games of Zendo, and not of an env")
        for number, record in self._games():
            with self._at(number):
                trajectory = text_from_json(record)
            yield trajectory


def record_of(trajectory: Any) -> Record:
    return (text_to_json if isinstance(trajectory.game, TextGame) else trajectory_to_json)(trajectory)


def _is_torn(line: bytes) -> bool:
    """The start of one record, and no more. A power cut may leave zeros in place of its end."""
    whole = line.endswith(_LINE_ENDS) or line.count(b'"type"') > 1
    return not whole and line.rstrip(b"\0")[:1] in (b"{", b"")


def recorded_header(path: Path) -> Record | None:
    """None if there is no file, or nothing in it that can be continued."""
    try:
        return RunFile(path).header
    except FileNotFoundError, UserError:
        return None


def is_run_file(path: Path) -> bool:
    """Even a damaged one."""
    return bool(recorded_header(path) or _HEADER_START.match(_first_bytes(path, 100).removeprefix(_BOM)))


def check_run_file(path: Path) -> None:
    """Refuse to take the place of a file of another kind."""
    if path.exists() and not is_run_file(path) and not _holds_part_of(path, _line(_as_stored({}))):
        raise UserError(f"{path}, line 1: not a run file, so it is left alone: choose another file")


def _first_bytes(path: Path, count: int) -> bytes:
    with path.open("rb") as file:
        return file.read(count)


def _holds_part_of(path: Path, line: bytes) -> bool:
    """As a kill or a full disk leaves a file whose first line this was to be."""
    return line[:-1].startswith(_first_bytes(path, len(line)))


def _as_stored(header: Record) -> Record:
    return orjson.loads(orjson.dumps({"type": "header", "format": FORMAT, **header}))


def _line(record: Record) -> bytes:
    return orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE)


class RunWriter:
    """Starts a run file, or continues one of the same run."""

    def __init__(self, file: BinaryIO, path: Path, header: Record) -> None:
        self._file = file
        self.finished: set[str] = set()
        if _holds_part_of(path, _line(_as_stored(header))):
            file.truncate(0)
            self.write_record(_as_stored(header))
            return
        run = RunFile(path)
        refuse_other_run(path, header)
        self.finished = {record["id"] for record in run.records() if record["outcome"] != "unfinished"}
        file.truncate(run.intact_bytes)
        file.seek(run.intact_bytes - 1)
        if file.read(1) not in _LINE_ENDS:
            file.write(b"\n")

    def write_record(self, record: Record) -> None:
        self._file.write(_line(record))
        self._file.flush()

    def sync(self) -> None:
        os.fsync(self._file.fileno())


@contextmanager
def writing(path: Path, header: Record) -> Iterator[RunWriter]:
    with locked(path) as file:
        yield RunWriter(file, path, header)


def replace_run(path: Path, header: Record, records: Iterable[Record]) -> None:
    """The earlier file stays until all of these are written."""
    check_run_file(path)
    with locked(path), replacing(path) as draft, writing(draft, header) as run:
        for record in records:
            run.write_record(record)


def refuse_other_run(path: Path, header: Record) -> None:
    if differences := run_differences(path, header):
        raise UserError(
            f"{path} holds a different run ({differences}): choose another file, or add --overwrite"
        )


def run_name(header: Record) -> str:
    """An endpoint's address says little, so its model names it."""
    return str(header.get("name") or header.get("model") or header.get("player", ""))


def run_names(runs: Sequence[RunFile]) -> list[str]:
    """Runs of the same name are told apart by their files."""
    names = [run_name(run.header) for run in runs]
    return [name if names.count(name) == 1 else f"{name} ({run.path})" for name, run in zip(names, runs)]


def run_differences(path: Path, header: Record) -> str:
    """Between the run in this file, if there is one, and the run that `header` describes."""
    recorded = recorded_header(path)
    return header_differences(recorded, header) if recorded else ""


def header_differences(recorded: Record, header: Record) -> str:
    old, new = _identity(_as_stored(recorded)), _identity(_as_stored(header))
    if "excluded" not in old or "excluded" not in new:  # a header need not list them
        old, new = old | {"excluded": None}, new | {"excluded": None}
    return differing(old, new)


def _identity(header: Record) -> Record:
    """A player that is known by a digest is the same under any path."""
    header = {"game_settings": STANDARD._asdict()} | header  # 0.1.0 knew no others
    header = header | {"name": None}
    if header.get("backend") == "http" and "grammar" in header.get("sampling", ()):
        return header | {"sampling": _as_sent_by_0_1(header["sampling"])}
    if "weights" in header:
        return header | {"player": None, "model": None}
    return header | {"player": header["player"].rpartition(":")[2]} if "source" in header else header


def _as_sent_by_0_1(sampling: Record) -> Record:
    """It recorded every setting, sent or not. Giving those that it sent continues its run."""
    always = ("temperature", "top_p", "max_answer_tokens", "thinking")
    sent = {key: value for key, value in sampling.items() if value or key in always}
    return sent if sampling.get("thinking") else sent | {"thinking_budget": None}


def differing(old: Record, new: Record, prefix: str = "") -> str:
    """The first setting that differs, in words, or nothing."""
    for key in dict.fromkeys([*new, *old]):
        before, now = old.get(key), new.get(key)
        if before == now or key in CIRCUMSTANCES:
            continue
        if not (isinstance(before, dict) and isinstance(now, dict)):
            return f"{prefix}{key} was {str(before)[:60]}, now {str(now)[:60]}"
        if inner := differing(before, now, f"{prefix}{key}."):
            return inner
    return ""
