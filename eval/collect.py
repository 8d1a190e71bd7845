"""Playing a set of games into a run file, or what is left of it."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from tqdm import tqdm

from zendo_rl.core.records import Record
from zendo_rl.errors import UserError
from zendo_rl.eval.gamesets import GameSet
from zendo_rl.models.hardware import device_name, versions
from zendo_rl.outputs import append_line
from zendo_rl.players.loader import PlayerLoader
from zendo_rl.rollout.collector import play
from zendo_rl.rollout.runfile import record_of, replace_run, writing

SEALED_LOG = Path("runs/sealed-log.jsonl")
_SEALED_FIELDS = ("player", "weights", "sampling", "checks", "games", "game_settings")


def run_header(loader: PlayerLoader, games: GameSet, seed: int = 0) -> Record:
    header = {
        "hardware": device_name(),
        **loader.header(),
        **games.header(),
        "seed": seed,
        "versions": versions(),
    }
    evaluates_classes = games.classes and games.description["set"] != "train"
    if loader.checkpoint and loader.checkpoint.card.trained and evaluates_classes:
        trained = loader.checkpoint.card.trained_classes()
        header["trained_classes"] = sum(trained.holds(cls.rule, cls.world) for cls in games.classes)
        header["unknown_history"] = loader.checkpoint.card.unknown_history
    return header


def collect_run(
    loader: PlayerLoader,
    games: GameSet,
    path: Path,
    seed: int = 0,
    shard: tuple[int, int] = (1, 1),
    overwrite: bool = False,
) -> None:
    """`shard` is which part of how many to play, counted from 1."""
    part, parts = shard
    header = run_header(loader, games, seed) | ({"shard": [part, parts]} if parts > 1 else {})
    player, count = loader.player(games.prior), len(range(part - 1, games.description["count"], parts))

    def played(finished: set[str]) -> Iterator[Record]:
        if len(finished) == count:
            return
        if any(cls.split == "sealed" for cls in games.classes):
            _log_sealed(header, path)
        left = (g for i, g in enumerate(games.games()) if i % parts == part - 1 and g.id not in finished)
        trajectories = play(left, player, seed)
        bar = tqdm(trajectories, path.name, count, initial=len(finished), unit="game", mininterval=1)
        yield from map(record_of, bar)

    records = None
    if overwrite and path.exists():
        records = played(set())
        replace_run(path, header, _until_one_is_finished(records, path))
    with writing(path, header) as run:
        for record in records or played(run.finished):
            run.write_record(record)


def _until_one_is_finished(records: Iterator[Record], path: Path) -> Iterator[Record]:
    """A wrong URL, key or model name shows only in play, and must not cost the earlier run."""
    error = None
    for record in records:
        yield record
        if record["outcome"] != "unfinished":
            return
        error = record.get("error")
    raise UserError(f"no game was finished, so the earlier {path} is kept: {error}")


def _log_sealed(header: Record, path: Path) -> None:
    """Written before play, so that an abandoned look counts too."""
    entry = {key: header.get(key) for key in _SEALED_FIELDS}
    time = datetime.now(UTC).isoformat(timespec="seconds")
    append_line(SEALED_LOG, json.dumps({"time": time, "file": str(path), **entry}))
