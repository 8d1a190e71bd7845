"""`zendo-rl eval`: every player on the benchmark and on each prior, with the crossover."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any

import orjson

from zendo_rl.core.seeding import digest
from zendo_rl.core.usage import Call
from zendo_rl.errors import UserError
from zendo_rl.eval.calls import run_calls
from zendo_rl.eval.collect import collect_run, run_header
from zendo_rl.eval.compare import Measured, Played, judge, measure
from zendo_rl.eval.crossover import Experiments, crossover, given_evidence
from zendo_rl.eval.diagnose import diagnose
from zendo_rl.eval.exposure import EXPOSURES, TRAINED, exposures, is_held_out
from zendo_rl.eval.findings import crossover_findings
from zendo_rl.eval.folder import RESULTS_FILE, TRAINED_SET, EvaluationFolder, run_file_name
from zendo_rl.eval.gamesets import HELD_OUT_SET, GameSet, held_out_games, listed_games
from zendo_rl.eval.intervals import mover_difference
from zendo_rl.eval.score import Result, Summary, rate, score
from zendo_rl.files import locked
from zendo_rl.game.dealing import fixed_games, shuffled
from zendo_rl.game.env import ZendoTrajectory
from zendo_rl.game.prior import Prior, benchmark
from zendo_rl.game.rule_source import RuleSource
from zendo_rl.game.rules import RuleClass
from zendo_rl.models.card import Card
from zendo_rl.outputs import write_whole
from zendo_rl.players.hosted.journal import crossover_journal_of, journal_of, journaling, stored_calls
from zendo_rl.players.loader import PlayerLoader
from zendo_rl.rollout.collector import Player
from zendo_rl.rollout.runfile import CIRCUMSTANCES, RunFile, recorded_header

DEFAULT_PRIORS = ("withheld-tuning", "unseen-pairs", "unseen-value", "compositions", "shifted", "literature")


@dataclass
class Evaluation:
    loaders: Sequence[PlayerLoader]
    benchmark_games: GameSet
    priors: Sequence[Prior]
    folder: Path | None  # by default, one named after the players and settings
    classes_per_prior: int = 60
    seed: int = 0
    overwrite: bool = False
    own_held_out: bool = False  # also play the classes that the checkpoints' priors held out
    _given: dict[str, dict[str, Experiments]] = field(default_factory=dict)
    _is_finished: bool = field(init=False, default=True)  # every game, those of the crossover too
    _place: Path = field(init=False)  # where the games are played

    @cached_property
    def settings(self) -> str:
        headers = [{k: v for k, v in c.header().items() if k not in CIRCUMSTANCES} for c in self.loaders]
        priors = [(prior.name, prior.classes, prior.weights) for prior in self.priors]
        priors += [(name, s.prior.classes, s.prior.weights) for name, s in self._sources.items()]
        games = self.benchmark_games.description | self.benchmark_games.settings.changes
        return digest(headers, games, priors, self.classes_per_prior, self.seed)

    @cached_property
    def _sources(self) -> dict[str, RuleSource]:
        """By the name of their held-out sets. Checkpoints that held out the same classes share one."""
        distinct: dict[frozenset[RuleClass], RuleSource] = {}
        for loader in self.loaders if self.own_held_out else ():
            if (source := loader.checkpoint and loader.checkpoint.card.source) and source.held_out:
                distinct.setdefault(frozenset(source.held_out), source)
        return {
            f"{source.name}-{HELD_OUT_SET}" + (f"-{number}" if len(distinct) > 1 else ""): source
            for number, source in enumerate(distinct.values(), 1)
        }

    @cached_property
    def out(self) -> Path:
        players = "+".join(player_names(self.loaders))[:80]
        return self.folder or Path("runs", "eval", f"{players}-{self.settings[:6]}")

    @cached_property
    def sets(self) -> dict[str, GameSet]:
        benchmark_name = self.benchmark_games.description["set"]
        sets = {benchmark_name: self.benchmark_games}
        for name, source in self._sources.items():
            sets[name] = held_out_games(source, self.classes_per_prior).under(self.benchmark_games.settings)
        for prior in self.priors:
            if prior.name in (*sets, TRAINED_SET):
                raise UserError(f"the name {prior.name} is taken: rename that prior's file")
            classes = shuffled(prior.weighted_sample())[: self.classes_per_prior]
            games = listed_games("prior", fixed_games(classes, "prior"), prior)
            sets[prior.name] = games.under(self.benchmark_games.settings)
        return sets

    @cached_property
    def files(self) -> EvaluationFolder:
        runs = {}
        for name, loader in zip(player_names(self.loaders), self.loaders):
            twins = self._twins(loader.checkpoint.card if loader.checkpoint else Card())
            for set_name, games in (
                self.sets | {TRAINED_SET: self._twin_games(twins) if twins else None}
            ).items():
                runs[run_file_name(name, set_name)] = run_header(loader, games, self.seed) if games else None
        return EvaluationFolder(self.out, runs)

    def run(self) -> dict[str, Any]:
        # An endpoint may serve other weights under the same name, so its results are never reused.
        served = any(loader.backend == "http" for loader in self.loaders)
        files, sets, names = self.files, self.sets, player_names(self.loaders)
        with locked(self.out / ".lock"):
            self._place = files.begin(self.overwrite, reusable=not served)
            results = self._results(names, sets)
            write_whole(self._place / RESULTS_FILE, orjson.dumps(results, option=orjson.OPT_INDENT_2))
            if self._place != self.out:
                self._check_played(names)
                files.replace_by_draft()
            if self._is_finished:
                files.remove_journals()
        return results

    def _check_played(self, names: list[str]) -> None:
        """A wrong URL, key or model name shows only in play, and must not cost the earlier evaluation."""
        for name in names:
            games = list(RunFile(self._path(name, next(iter(self.sets)))).records())
            if all(game["outcome"] == "unfinished" for game in games):
                raise UserError(
                    f"{name} finished no game, so the earlier evaluation is kept: {games[-1].get('error')}"
                )

    def _results(self, names: list[str], sets: dict[str, GameSet]) -> dict[str, Any]:
        players = [self._player(name, loader, sets) for name, loader in zip(names, self.loaders)]
        return {
            "format": 1,
            "settings": self.settings,
            "sets": list(sets),
            "players": players,
            "comparisons": self._compare(names, sets),
        }

    def _path(self, player: str, games: str) -> Path:
        return self._place / run_file_name(player, games)

    def _play(self, name: str, loader: PlayerLoader, set_name: str, games: GameSet) -> RunFile:
        collect_run(loader, games, self._path(name, set_name), self.seed)
        return RunFile(self._path(name, set_name))

    def _player(self, name: str, loader: PlayerLoader, sets: dict[str, GameSet]) -> Summary:
        card = loader.checkpoint.card if loader.checkpoint else Card()
        summaries = {}
        for set_name in sets if loader.spec.is_endpoint else ():
            _count_earlier_calls(loader, self._path(name, set_name))
        for set_name, games in sets.items():
            run = self._play(name, loader, set_name, games)
            own = list(map(_without_reasoning, run.trajectories()))
            if set_name not in self._given:
                self._given[set_name] = given_evidence(list(games.games()), games.prior)
            with _crossover_player(loader, games, run) as player:
                results, malformed = crossover(own, player, self._given[set_name], games.prior, self.seed)
            self._is_finished &= all(r.value is not None for played in results.values() for r in played)
            exposure = exposures(games.classes, card)
            gap = self._gap(name, loader, card, own) if games is self.benchmark_games else None
            parts = {}
            counts = Counter(exposure.values())
            for part in filter(counts.get, EXPOSURES):
                conditions = {
                    condition: rate([r for r in played if exposure[r.rule] == part])
                    for condition, played in results.items()
                }
                parts[part] = {"conditions": conditions, "reading": crossover_findings(conditions, gap)}
            whole = games if set_name in self._sources else games.evaluated or games
            summaries[set_name] = {
                "file": run.path.name,
                "score": score(run),
                "classes": len(exposure),
                "trained_classes": counts[TRAINED],
                "held_out": is_held_out(whole.classes, card),
                "parts": parts,
                "malformed": malformed,
                "gap": gap,
                "behaviour": diagnose(run)["all"],
            }
        loader.unload()
        folder = str(loader.checkpoint.folder) if loader.checkpoint else None
        return {
            "name": name,
            "folder": folder,
            "has_record": bool(card.trained),
            "unknown_history": card.unknown_history,
            "sets": summaries,
            **({"usage": loader.spending.usage.to_json()} if loader.spec.is_endpoint else {}),
        }

    def _twins(self, card: Card) -> dict[str, RuleClass]:
        """For each rule of the benchmark, a trained class of its family, while there are any."""
        trained, spare = card.trained_classes(), defaultdict(list)
        for cls in shuffled(benchmark().classes) if card.trained else ():
            if cls.split == "train" and trained.holds(cls.rule, cls.world):
                spare[cls.family].append(cls)
        return {
            cls.rule: spare[cls.family].pop() for cls in self.benchmark_games.classes if spare[cls.family]
        }

    def _twin_games(self, twins: dict[str, RuleClass]) -> GameSet:
        games = listed_games(TRAINED_SET, fixed_games(twins.values(), TRAINED_SET))
        return games.under(self.benchmark_games.settings)

    def _gap(
        self, name: str, loader: PlayerLoader, card: Card, unseen: list[ZendoTrajectory]
    ) -> Summary | None:
        """Trained classes against unseen ones, with as many of each family on both sides."""
        if not (twins := self._twins(card)):
            return None
        run = self._play(name, loader, TRAINED_SET, self._twin_games(twins))
        on_trained = rate([Result.of_record(record) for record in run.records()])
        on_unseen = rate([Result.of_trajectory(e) for e in unseen if e.game.hidden.rule in twins])
        return {"trained": on_trained, "unseen": on_unseen, **_unpaired_difference(on_trained, on_unseen)}

    def _compare(self, names: list[str], sets: dict[str, GameSet]) -> list[Summary]:
        """The benchmark's comparisons are one family for Holm's correction, and the priors' another."""
        on_benchmark: list[Measured] = []
        on_priors: list[Measured] = []
        for set_name, games in sets.items():
            family = on_benchmark if games is self.benchmark_games else on_priors
            played = [Played(name, RunFile(self._path(name, set_name))) for name in names]
            for first, second in combinations(played, 2):
                about, differences = measure(first, second)
                family.append(({"set": set_name, **about}, differences))
        return judge(on_benchmark) + judge(on_priors)


def _count_earlier_calls(loader: PlayerLoader, path: Path) -> None:
    """The cap is on the whole evaluation, however many commands it takes."""
    if header := recorded_header(path):
        entries = stored_calls(crossover_journal_of(path), header)
        loader.spending.add_earlier(
            crossover_journal_of(path), (Call.parse(entry["call"]) for entry in entries)
        )
        loader.spending.add_earlier(journal_of(path), run_calls(RunFile(path)))


@contextmanager
def _crossover_player(loader: PlayerLoader, games: GameSet, run: RunFile) -> Iterator[Player]:
    if not loader.spec.is_endpoint:
        yield loader.bare_player(games.prior)
        return
    with (
        journaling(crossover_journal_of(run.path), run.header) as journal,
        closing(loader.hosted_player(journal)) as player,
    ):
        yield player


def _without_reasoning(trajectory: ZendoTrajectory) -> ZendoTrajectory:
    """It can be nearly all of a run file, and no figure needs it."""
    turns = [replace(turn, reply=replace(turn.reply, reasoning="", rejected=())) for turn in trajectory.turns]
    return replace(trajectory, turns=turns)


def _unpaired_difference(first: Summary, second: Summary) -> Summary:
    if first["ci"] is None or second["ci"] is None:
        return {"estimate": None, "ci": None}
    a, b = first["estimate"], second["estimate"]
    return {"estimate": a - b, "ci": mover_difference((a, first["ci"]), (b, second["ci"]))}


def player_names(loaders: Sequence[PlayerLoader]) -> list[str]:
    """The shortest endings of their paths that tell them apart, fit for file names."""
    paths = [
        Path(c.checkpoint.name if c.checkpoint else c.spec.model or c.spec.player).parts for c in loaders
    ]
    for depth in range(1, max(map(len, paths)) + 1):
        names = ["-".join(parts[-depth:]).strip("/-") for parts in paths]
        if len(set(names)) == len(names):
            return names
    raise UserError("the same player is named twice")
