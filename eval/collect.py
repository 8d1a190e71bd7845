"""Playing a set of games into a run file, or what is left of it."""

import json
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path

from tqdm import tqdm

from zendo_rl.core.records import Record
from zendo_rl.core.trajectory import Dealt
from zendo_rl.errors import UserError
from zendo_rl.eval.calls import run_calls
from zendo_rl.eval.gamesets import GameSet
from zendo_rl.models.hardware import device_name, versions
from zendo_rl.outputs import append_line
from zendo_rl.players.hosted.journal import (
    begin_journal,
    journal_of,
    journaling,
    next_journal_of,
    remove_journal,
)
from zendo_rl.players.loader import PlayerLoader
from zendo_rl.rollout.collector import play, play_id_of
from zendo_rl.rollout.runfile import RunFile, record_of, replace_run, writing

SEALED_LOG = Path("runs/sealed-log.jsonl")
_SEALED_FIELDS = ("player", "weights", "sampling", "checks", "games", "game_settings")


def run_header(
    loader: PlayerLoader, games: GameSet, seed: int = 0, shard: tuple[int, int] = (1, 1)
) -> Record:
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
    header |= {"name": loader.spec.name} if loader.spec.name else {}
    return header | {"shard": list(shard)} if shard[1] > 1 else header


def collect_run(
    loader: PlayerLoader,
    games: GameSet,
    path: Path,
    seed: int = 0,
    shard: tuple[int, int] = (1, 1),
    overwrite: bool = False,
) -> None:
    """`shard` is which part of how many to play, counted from 1."""
    header = run_header(loader, games, seed, shard)
    count = len(range(shard[0] - 1, games.description["count"], shard[1]))
    player = None if loader.spec.is_endpoint else loader.player(games.prior)

    def played(finished: set[str], continues: bool) -> Generator[Record]:
        if len(finished) == count:
            return
        left = (game for game in games.part(shard) if game.id not in finished)
        if player:
            _log_if_sealed(games, header, path)
            trajectories = play(left, player, seed)
            yield from map(record_of, _bar(trajectories, path, count, len(finished)))
            return
        with journaled_play(loader, games, path, header, continues, finished) as play_hosted:
            yield from play_hosted(left, count, len(finished))

    with ExitStack() as stack:  # so that whatever ends the run also ends its calls
        records = None
        if overwrite and path.exists():
            records = stack.enter_context(closing(played(set(), continues=False)))
            replace_run(path, header, _until_one_is_finished(records, path))
        if records or not path.exists():
            begin_journal(path)
        run = stack.enter_context(writing(path, header))
        for record in records or stack.enter_context(closing(played(run.finished, continues=True))):
            run.write_record(record)
        if not player and all(record["outcome"] != "unfinished" for record in RunFile(path).records()):
            run.sync()
            remove_journal(journal_of(path))


@contextmanager
def journaled_play(
    loader: PlayerLoader, games: GameSet, path: Path, header: Record, continues: bool, finished: set[str]
) -> Iterator[Callable[[Iterable[Dealt], int, int], Iterator[Record]]]:
    """At an endpoint. `continues` says that `path` already holds this run."""
    seed, spending = header["seed"], loader.spending
    place = journal_of(path) if continues else next_journal_of(path)
    with (
        journaling(place, header, {play_id_of(id, seed) for id in finished}) as journal,
        closing(loader.hosted_player(journal)) as player,
    ):
        _log_if_sealed(games, header, path)
        earlier = run_calls(RunFile(path)) if continues else chain.from_iterable(journal.calls.values())
        spending.add_earlier(place, earlier)

        def play_hosted(left: Iterable[Dealt], count: int, done: int) -> Iterator[Record]:
            player.games_left = count - done
            with _bar(play(left, loader.under_checks(player, games.prior), seed), path, count, done) as bar:

                def show_spending() -> None:
                    bar.set_postfix_str(str(spending), refresh=False)
                    bar.update(0)

                player.on_answer = show_spending
                for trajectory in bar:
                    calls = journal.calls.pop(trajectory.play_id, ())
                    yield record_of(trajectory) | {"calls": [spending.priced(c).to_json() for c in calls]}

        yield play_hosted


def _bar[T](items: Iterable[T], path: Path, count: int, done: int) -> tqdm[T]:
    return tqdm(items, path.name, count, initial=done, unit="game", mininterval=1, miniters=0)


def _until_one_is_finished(records: Iterator[Record], path: Path) -> Iterator[Record]:
    """A wrong URL, key or model name shows only in play, and must not cost the earlier run."""
    error = None
    for record in records:
        yield record
        if record["outcome"] != "unfinished":
            return
        error = record.get("error")
    raise UserError(f"no game was finished, so the earlier {path} is kept: {error}")


def _log_if_sealed(games: GameSet, header: Record, path: Path) -> None:
    """Written before play, so that an abandoned look counts too."""
    if not any(cls.split == "sealed" for cls in games.classes):
        return
    entry = {key: header.get(key) for key in _SEALED_FIELDS}
    time = datetime.now(UTC).isoformat(timespec="seconds")
    append_line(SEALED_LOG, json.dumps({"time": time, "file": str(path), **entry}))
