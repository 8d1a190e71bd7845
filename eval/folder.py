"""An evaluation's folder: which of its files are ours, and replacing one evaluation by another."""

from collections.abc import Iterable
from pathlib import Path

import orjson

from zendo_rl.core.records import Record
from zendo_rl.errors import UserError
from zendo_rl.files import read_text
from zendo_rl.outputs import Replacement
from zendo_rl.players.hosted.journal import crossover_journal_of, journal_of, remove_journal
from zendo_rl.rollout.runfile import check_run_file, is_run_file, run_differences

RESULTS_FILE, REPORT_FILE = "results.json", "report.html"
TRAINED_SET = "trained"  # played beside the benchmark, by players that have a training record


def run_file_name(player: str, games: str) -> str:
    return f"{player}.{games}.jsonl"


def is_report(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(1000).lower()
    return start.startswith(b"<!doctype html") and b"<title>zendo-rl" in start


def listed_runs(folder: Path) -> set[str]:
    """The names that the run files of the complete evaluation in this folder may have."""
    path = folder / RESULTS_FILE
    if not path.exists():
        return set()
    try:
        results = orjson.loads(read_text(path))
        sets = [*results["sets"], TRAINED_SET]
        return {Path(run_file_name(one["name"], games)).name for one in results["players"] for games in sets}
    except ValueError, KeyError, TypeError:
        raise UserError(f"{path} is not an evaluation's results: choose another folder") from None


class EvaluationFolder:
    def __init__(self, path: Path, runs: dict[str, Record | None]) -> None:
        """`runs` has the header of each run file by its name, or None where there is to be no such file."""
        self.path, self._runs = path, runs
        self._replacement = Replacement(path, last=RESULTS_FILE)

    def holds_other(self) -> bool:
        listed = listed_runs(self.path)
        return bool(listed and listed != self._runs.keys()) or self._differs(self.path)

    def _differs(self, folder: Path) -> bool:
        return any(
            run_differences(folder / name, header) if header else (folder / name).exists()
            for name, header in self._runs.items()
        )

    def begin(self, overwrite: bool, reusable: bool) -> Path:
        """Where to play: in the folder, or in its draft if the folder holds another evaluation."""
        self._replacement.recover()
        draft, report = self._replacement.draft, self.path / REPORT_FILE
        if report.exists() and report.stat().st_size and not is_report(report):
            raise UserError(f"{report} is not an evaluation's report: choose another folder")
        for name in self._runs:
            check_run_file(self.path / name)
        complete = bool(listed_runs(self.path))
        has_calls_left = any(path.exists() for path in self._journals(self._runs))
        begun = {path.name for path in draft.glob("*.jsonl")}
        is_interrupted = begun and begun <= self._runs.keys() and not self._differs(draft)
        if is_interrupted and (reusable or not overwrite):
            return draft
        if overwrite:
            self._replacement.discard()
            return draft if complete or any((self.path / name).exists() for name in self._runs) else self.path
        if self.holds_other() or (complete and not reusable and not has_calls_left):
            raise UserError(
                f"{self.path} holds an earlier evaluation: choose another --out, or add --overwrite"
            )
        return self.path

    def _journals(self, runs: Iterable[str]) -> list[Path]:
        return [of(self.path / name) for name in runs for of in (journal_of, crossover_journal_of)]

    def remove_journals(self) -> None:
        for journal in self._journals(self._runs):
            remove_journal(journal)

    def replace_by_draft(self) -> None:
        names = {*listed_runs(self.path), *self._runs}
        for journal in self._journals(names):
            remove_journal(journal)
        runs = [self.path / name for name in names]
        stale = [run for run in runs if run.exists() and is_run_file(run)]
        self._replacement.commit([self.path / REPORT_FILE, *stale])
