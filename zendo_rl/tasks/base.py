"""What every task does alike: its checkpoint's card, its teachers' run files, and its dev games."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from accelerate import PartialState
from accelerate.utils import gather_object

from zendo_rl.core.samples import pooled
from zendo_rl.core.task import Task
from zendo_rl.core.trajectory import Trajectory
from zendo_rl.eval.collect import collect_run
from zendo_rl.eval.gamesets import GameSet
from zendo_rl.eval.score import Result, summarise
from zendo_rl.models.card import Card
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.players.loader import PlayerLoader
from zendo_rl.rollout.collector import Player, play
from zendo_rl.rollout.runfile import RunFile, record_of
from zendo_rl.rollout.samplers.base import BranchingSampler
from zendo_rl.train.setup_stage import StageSetup
from zendo_rl.train.stage_settings import STUDENT, TINY, Source, Stage


@dataclass
class StageTask(Task, ABC):
    stage: Stage
    folder: Path
    start: Checkpoint

    @staticmethod
    @abstractmethod
    def dev_games(stage: Stage, card: Card) -> GameSet:
        """`card` is the one that the stage writes."""

    @abstractmethod
    def sample_trace(self) -> Trajectory:
        """A game with every reply as a target, played without any model's weights."""

    @abstractmethod
    def _history(self) -> dict[str, Any]:
        """The card's fields that tell what this stage trains on. `unknown_history` has only its own gaps."""

    @abstractmethod
    def _teachers_games(self, name: str, count: int) -> GameSet: ...

    @abstractmethod
    def _teacher(self, source: Source) -> PlayerLoader: ...

    @abstractmethod
    def _model_player(self, new_sampler: Callable[[], BranchingSampler]) -> Player: ...

    @abstractmethod
    def _played(self, run: RunFile) -> Iterable[Trajectory]: ...

    @abstractmethod
    def _traces(self, path: Path, source: Source, counts: Counter[str]) -> Iterable[Trajectory]: ...

    def notes(self) -> Iterator[str]:
        """What to tell the user as the stage begins."""
        yield from ()

    @property
    def setup(self) -> StageSetup:
        return StageSetup(self.stage, self.folder, self.start, self, self.card)

    @cached_property
    def card(self) -> Card:
        stage, before, history = self.stage, self.start.card, self._history()
        from_nothing = not stage.start and stage.model == TINY
        gaps = [*(() if from_nothing else before.unknown_history), *history["unknown_history"]]
        return before.model_copy(
            update={
                **history,
                "dialect": stage.own_dialect or before.dialect,
                "instructions": before.instructions if stage.instructions is None else stage.instructions,
                "sampling": before.sampling.updated(stage.sampling),
                "unknown_history": list(dict.fromkeys(gaps)),
            }
        )

    @property
    def sources(self) -> list[Source]:
        return self.stage.data if self.stage.kind == "sft" and not self.stage.distil else []

    def _trace_files(self) -> Iterator[tuple[int, Source, Path]]:
        for number, source in enumerate(self.sources, 1):
            yield number, source, Path(source.file) if source.file else self.folder / f"traces-{number}.jsonl"

    def collect_traces(self) -> None:
        stage = self.stage
        for number, source, path in self._trace_files():
            if not source.file:
                games = self._teachers_games(f"{stage.name}-{stage.seed}-{number}", source.games)
                collect_run(self._teacher(source), games, path, stage.seed)

    def _with_student_named(self, source: Source) -> Source:
        spec = source.model_copy()  # a dump would lose the secret part of an endpoint's URL
        if source.player == STUDENT:
            spec.player, spec.backend = self.start.name, spec.backend or "torch"
        return spec

    def traces(self, counts: Counter[str]) -> Iterator[Trajectory]:
        for _, source, path in self._trace_files():
            yield from self._traces(path, source, counts)

    def given_traces(self, source: Source, counts: Counter[str]) -> Iterable[Trajectory]:
        return self._traces(Path(str(source.file)), source, counts)

    def student_tokens(self) -> int:
        own = [path for _, source, path in self._trace_files() if source.player == STUDENT]
        return sum(
            self._tokens_read(trajectory) for path in own for trajectory in self._played(RunFile(path))
        )

    def _tokens_read(self, trajectory: Trajectory) -> int:
        lengths: list[int] = []  # of its conversations
        for seen, turn in zip(trajectory.observations(), trajectory.turns):
            if self.prompter.starts_afresh(seen):
                lengths.append(0)
            if turn.reply.usage:  # a gate's refusal is a turn that no model wrote
                lengths[-1] = sum(turn.reply.usage)
        return sum(lengths)

    def _play_share(self, games: Iterable[Any], new_sampler: Callable[[], BranchingSampler]) -> list[Any]:
        """This process's part of the games."""
        processes = PartialState()
        share = islice(games, processes.process_index, None, processes.num_processes)
        return list(play(share, self._model_player(new_sampler)))

    def play_dev(self, new_sampler: Callable[[], BranchingSampler]) -> tuple[dict[str, Any], str]:
        games = self.dev_games(self.stage, self.card)
        played = self._play_share(games.games(), new_sampler)
        score = summarise(gather_object([Result.of_record(record_of(t)) for t in played]), games.header())
        rates = {
            name: part["estimate"]
            for name, part in (score["tiers"] | {"headline": score["headline"]}).items()
        }
        samples = [self.measures(t, self._dev_beliefs(t, games)) for t in played if t.outcome != "unfinished"]
        transcript = self.transcript(played[0]) if played else ""
        return self.summary(pooled(gather_object(samples))) | rates, transcript

    def _dev_beliefs(self, trajectory: Any, games: GameSet) -> list[Any]:
        """By the dev games' own prior, which training's may lack."""
        return games.prior.beliefs(trajectory) if games.classes else []
