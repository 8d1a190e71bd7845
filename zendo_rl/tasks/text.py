"""A user's own game as a task."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any, NoReturn

from zendo_rl.core.samples import Samples
from zendo_rl.core.task import Fork, Rules
from zendo_rl.core.trajectory import Dealt, Reply, Trajectory
from zendo_rl.data.traces import read_text_traces
from zendo_rl.errors import UserError, located, printable
from zendo_rl.eval.gamesets import GameSet, text_games
from zendo_rl.models.card import Card
from zendo_rl.players.loader import PlayerLoader
from zendo_rl.players.model import ModelPlayer
from zendo_rl.rollout.collector import Player, play
from zendo_rl.rollout.runfile import RunFile
from zendo_rl.rollout.samplers.base import BranchingSampler
from zendo_rl.rollout.text_game import TextGames, TextTrajectory, text_transcript
from zendo_rl.rollout.text_prompter import ChatPrompter, FreeText
from zendo_rl.tasks.base import StageTask
from zendo_rl.train.stage_settings import Source, Stage


class TextTask(StageTask):
    def _history(self) -> dict[str, Any]:
        return {"unknown_history": [f"stage {self.stage.name} trained on another game"]}

    def rules(self, trajectory: Trajectory) -> Rules:
        return set()

    # Games

    def training_games(self, name: str) -> TextGames:
        return TextGames(str(self.stage.env), "train", name)

    def _teachers_games(self, name: str, count: int) -> GameSet:
        return text_games(str(self.stage.env), "train", count, name)

    @staticmethod
    def dev_games(stage: Stage, card: Card) -> GameSet:
        return text_games(str(stage.env), "dev", stage.dev_first)

    # Players

    @cached_property
    def prompter(self) -> ChatPrompter:
        return ChatPrompter(self.start.chat(self.card.sampling.thinking))

    def _teacher(self, source: Source) -> PlayerLoader:
        return PlayerLoader(self._with_student_named(source), for_env=True)

    def _model_player(self, new_sampler: Callable[[], BranchingSampler]) -> Player:
        return ModelPlayer(new_sampler(), self.prompter, self.card.sampling.for_free_text())

    # What is taught

    def _played(self, run: RunFile) -> Iterator[TextTrajectory]:
        return run.text_trajectories()

    def _traces(self, path: Path, source: Source, counts: Counter[str]) -> Iterator[TextTrajectory]:
        games = self.training_games("")
        for trajectory in read_text_traces(path, source, counts):
            if source.file:  # whatever the file calls it, a dev game is never trained on
                with located(f"{path}, game {trajectory.game.id}"):
                    games.replay(trajectory)
            yield trajectory

    def sample_trace(self) -> TextTrajectory:
        """By a scripted teacher, or else only as far as a first reply."""
        game = self.training_games("dry-run")[0]
        if teacher := next((source for source in self.sources if source.is_plugin), None):
            (trajectory,) = play([game], self._teacher(teacher).text_player())
        else:
            env = game.start()
            env.step(Reply(FreeText(), "..."))
            trajectory = env.trajectory()
        trajectory.targets = trajectory.turns
        return trajectory

    def distillation(self) -> NoReturn:
        raise UserError("distil needs Zendo's beliefs, so it can't go with env")

    # Credit

    def forks(self, trajectory: Trajectory, beliefs: Sequence[Any]) -> Sequence[Fork]:
        return ()

    def may_reward(self, trajectory: Trajectory, turn: Any) -> bool:
        return True

    def redeal(self, game: Dealt, name: str) -> Dealt:
        return game

    def play_validation(self, new_sampler: Callable[[], Any]) -> NoReturn:
        raise UserError("validation needs Zendo's classes, so it can't go with env")

    # Measures

    def beliefs(self, trajectory: Trajectory) -> Sequence[Any]:
        return ()

    def measures(self, trajectory: Trajectory, beliefs: Sequence[Any]) -> Samples:
        cut: list[float] = [turn.reply.cut for turn in trajectory.turns]
        return {"win_rate": [trajectory.won], "turns": [len(cut)], "cut": cut}

    def summary(self, samples: Samples) -> dict[str, float | None]:
        return {name: fmean(values) for name, values in samples.items() if values}

    def transcript(self, trajectory: Trajectory) -> str:
        return printable(text_transcript(trajectory))
