"""A study that trains nothing: hosted, local and scripted players on the same games."""

import json
import os
import time
from collections import defaultdict
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from pydantic import Field

from zendo_rl.errors import UserError, located, note
from zendo_rl.eval.collect import collect_run, run_header
from zendo_rl.eval.estimate import estimate_run
from zendo_rl.eval.folder import REPORT_FILE, is_report, run_file_name
from zendo_rl.eval.gamesets import evaluation_games
from zendo_rl.eval.score import score
from zendo_rl.eval.tables import print_columns
from zendo_rl.files import locked, read_json_lines, read_text, read_yaml
from zendo_rl.game.settings import GameSettings
from zendo_rl.outputs import append_line, write_whole
from zendo_rl.players.loader import PlayerLoader, PlayerSpec
from zendo_rl.report.page import write_report
from zendo_rl.report.sources import results_of
from zendo_rl.rollout.runfile import (
    RunFile,
    check_run_file,
    recorded_header,
    refuse_other_run,
    run_differences,
)
from zendo_rl.settings import Settings
from zendo_rl.study.lineup_table import TITLE, arm_cells, as_markdown

TABLE_FILE, TIMES_FILE = "report.md", "times.log"


class Lineup(Settings):
    players: list[PlayerSpec] = Field(min_length=1)
    games: Literal["dev", "sealed"] = "dev"
    tiers: list[str] | None = None
    first: int | None = Field(default=None, ge=1)  # games of each tier
    seed: int = 0
    budget: int | None = None
    submissions: int | None = None
    experiment_cost: int | None = None
    submission_cost: int | None = None
    malformed_cost: int | None = None


def is_lineup(plan: str) -> bool:
    return Path(plan).is_file() and "players" in read_yaml(Path(plan))


class LineupStudy:
    def __init__(self, plan: Path, out: Path | None, overwrite: bool) -> None:
        self.out, self._overwrite = out or Path("runs", plan.stem), overwrite
        with located(plan):
            self._lineup = lineup = Lineup.parse(read_yaml(plan))
            self._loaders = {spec.label: PlayerLoader(spec) for spec in lineup.players}
            if len({self._path(name).name.lower() for name in self._loaders}) < len(lineup.players):
                raise UserError("two players have the same name: give each its own `name`")
            _refuse_shared_keys(lineup.players)
            tiers = lineup.tiers and [tier.upper() for tier in lineup.tiers]
            settings = GameSettings.among(dict(lineup))
            self._games = evaluation_games(lineup.games, None, tiers, lineup.first).under(settings)
        self._check_folder()

    def _path(self, name: str) -> Path:
        return self.out / run_file_name(name.strip("./").replace("/", "-"), self._lineup.games)

    def _check_folder(self) -> None:
        table, report = self.out / TABLE_FILE, self.out / REPORT_FILE
        if (table.exists() and not read_text(table).startswith(TITLE)) or (
            report.exists() and not is_report(report)
        ):
            raise UserError(f"{self.out} holds another kind of report: choose another --out")
        for name, loader in self._loaders.items():
            check_run_file(self._path(name))
            if (
                not self._overwrite and not loader.checkpoint
            ):  # a local model's header needs its weights loaded
                refuse_other_run(self._path(name), run_header(loader, self._games, self._lineup.seed))

    def _is_changed(self, name: str, loader: PlayerLoader) -> bool:
        return bool(run_differences(self._path(name), run_header(loader, self._games, self._lineup.seed)))

    def estimate(self) -> None:
        columns = {}
        for name, loader in self._loaders.items():
            columns[name] = {"games": f"{self._games.description['count']:,}"}
            if loader.spec.is_endpoint:
                with located(name):
                    anew = self._overwrite and self._is_changed(name, loader)
                    columns[name] = estimate_run(
                        loader, self._games, self._path(name), self._lineup.seed, overwrite=anew
                    )
        print_columns("Estimate", columns)

    def run(self) -> None:
        with locked(self.out / ".lock"):
            runs, troubles = {}, []
            for spec in self._lineup.players:
                name, loader = spec.label, self._loaders.pop(spec.label)  # so one model at a time is loaded
                try:
                    self._play(name, loader)
                except UserError as error:  # one arm's empty balance is no reason to stop the others
                    note(f"{name}: {error}")
                    troubles.append(f"{name}: {error}")
                loader.unload()
                if recorded_header(self._path(name)) and not (troubles and self._is_stale(name, loader)):
                    runs[name] = RunFile(self._path(name))
            if runs:
                self._report(runs)
        if troubles:
            raise UserError(
                f"{len(troubles)} of {len(self._lineup.players)} players did not finish. {troubles[0]}"
            )

    def _is_stale(self, name: str, loader: PlayerLoader) -> bool:
        """Games of other settings must not stand under this player's name."""
        try:
            return self._is_changed(name, loader)
        except UserError:  # its model can't be loaded
            return True

    def _play(self, name: str, loader: PlayerLoader) -> None:
        path, seed = self._path(name), self._lineup.seed
        anew = not recorded_header(path) or (self._overwrite and self._is_changed(name, loader))
        if not anew and not self._is_changed(name, loader) and not score(RunFile(path))["unfinished"]:
            return
        started = time.monotonic()
        try:
            collect_run(loader, self._games, path, seed, overwrite=anew)
        finally:
            if recorded_header(path) and not self._is_changed(name, loader):
                entry = {"file": path.name, "anew": anew, "seconds": round(time.monotonic() - started, 1)}
                append_line(self.out / TIMES_FILE, json.dumps(entry))
        if errors := [r.get("error") for r in RunFile(path).records() if r["outcome"] == "unfinished"]:
            raise UserError(
                f"{len(errors)} games are unfinished, and the same command goes on with them: {errors[-1]}"
            )

    def _wall_times(self) -> dict[str, float]:
        """By run file, over all the commands that played it."""
        seconds, log = dict[str, float](), self.out / TIMES_FILE
        for entry in read_json_lines(log) if log.exists() else ():
            seconds[entry["file"]] = entry["seconds"] + (
                0 if entry["anew"] else seconds.get(entry["file"], 0)
            )
        return seconds

    def _report(self, runs: dict[str, RunFile]) -> None:
        times = self._wall_times()
        arms = {name: arm_cells(run, times.get(run.path.name)) for name, run in runs.items()}
        write_whole(self.out / TABLE_FILE, as_markdown(arms))
        write_report(results_of(runs), self.out / REPORT_FILE)
        print_columns("Wins are in %, with 95% intervals", arms)
        print(f"\nTable: {self.out / TABLE_FILE}\nReport: {self.out / REPORT_FILE}")


def _refuse_shared_keys(specs: list[PlayerSpec]) -> None:
    """One provider's key must never be sent to another."""
    hosts = defaultdict(set)
    for spec in specs:
        if spec.is_endpoint and os.environ.get(spec.key_variable or ""):
            hosts[spec.key_variable].add(urlsplit(spec.player).netloc.lower())
    for variable, own in hosts.items():
        if len(own) > 1:
            raise UserError(
                f"{variable} would be sent to {' and '.join(sorted(own))}: give each its own key_variable, "
                "or null for no key"
            )
