"""Zendo as a task: its curriculum, teachers, beliefs and measures."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from statistics import fmean
from typing import Any

from accelerate.utils import gather_object

from zendo_rl.core.samples import Samples
from zendo_rl.core.seeding import stream
from zendo_rl.core.task import Distillation, Fork, Rules
from zendo_rl.data.advised import BELIEF_FEATURES
from zendo_rl.data.curriculum import Curriculum
from zendo_rl.data.exclusions import inherited_exclusions, recorded_exclusions
from zendo_rl.data.mixing import load_mix, split_mix
from zendo_rl.data.traces import read_traces, taught_rules
from zendo_rl.errors import UserError, located
from zendo_rl.eval.diagnose import behaviour, choice_samples
from zendo_rl.eval.gamesets import GameSet, dev_games_of, training_games
from zendo_rl.eval.tables import transcript
from zendo_rl.game.belief import Belief
from zendo_rl.game.dealing import TrainingGames, deal
from zendo_rl.game.dialects import DIALECTS
from zendo_rl.game.env import ForcedSubmission, Game, ZendoTrajectory
from zendo_rl.game.episode import Turn
from zendo_rl.game.prior import TIERS, Prior
from zendo_rl.game.prior_files import load_excluded
from zendo_rl.game.prompter import ZendoPrompter
from zendo_rl.game.rule_source import RuleSource
from zendo_rl.game.rules import RuleClass
from zendo_rl.models.card import Card, by_world
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.players.guessing import model_player
from zendo_rl.players.loader import PlayerLoader
from zendo_rl.players.scientist import Scientist
from zendo_rl.players.scripted import ScriptedPlayer
from zendo_rl.players.strategies import STRATEGIES
from zendo_rl.rewards.weighted import stop_options
from zendo_rl.rollout.collector import Player, play
from zendo_rl.rollout.runfile import RunFile, differing
from zendo_rl.rollout.samplers.base import BranchingSampler
from zendo_rl.tasks.base import StageTask
from zendo_rl.tasks.zendo_rounds import TOKEN_LOSSES, ZendoRounds
from zendo_rl.train.stage_settings import STUDENT, Source, Stage

# Under this top posterior even an ideal reasoner would mostly lose, so forks would tell little.
_WORTH_FORKING = 0.25


class ZendoTask(StageTask):
    @cached_property
    def _given_runs(self) -> list[RunFile]:
        runs = [RunFile(Path(source.file)) for source in self.sources if source.file]
        for run in runs:
            if difference := differing(run.settings._asdict(), self.stage.game_settings._asdict()):
                raise UserError(
                    f"{run.path} and stage {self.stage.name} differ in game settings ({difference})"
                )
        return runs

    @cached_property
    def _excluded(self) -> list[Prior]:
        return [*inherited_exclusions(self.start), *load_excluded(self.stage.exclude or ())]

    @cached_property
    def _source(self) -> RuleSource | None:
        """Its split doesn't depend on what trace files exclude, since they may come from that very split."""
        stage, mix = self.stage, load_mix(self.stage.prior, self.stage.world)
        with located(f"stage {stage.name}"):
            return split_mix(mix, stage.tier_weights, self._excluded, stage.held_out, self.start.card)

    @cached_property
    def _whole(self) -> Curriculum:
        """With any validation classes. The card records this one, so a later stage may train on them."""
        return self._curriculum_without()

    def _curriculum_without(self, *set_aside: Prior) -> Curriculum:
        of_files = [prior for run in self._given_runs for prior in recorded_exclusions(run)]
        source = self._source.prior if self._source else None
        return Curriculum(self.stage.tier_weights, [*self._excluded, *of_files, *set_aside], source)

    @cached_property
    def _validation(self) -> list[RuleClass]:
        """Drawn by rule alone, so that every stage and seed sets aside the same ones."""
        if not (share := self.stage.validation):
            return []
        if drawn := [cls for cls in self._whole.weights if stream("validation", cls.rule).random() < share]:
            return drawn
        raise UserError(f"stage {self.stage.name}: validation draws none of its few classes: raise it")

    @cached_property
    def curriculum(self) -> Curriculum:
        return (
            self._curriculum_without(Prior("validation", self._validation))
            if self._validation
            else self._whole
        )

    def notes(self) -> Iterator[str]:
        if self._validation:
            trained = self.start.card.trained_classes()
            seen = sum(trained.holds(cls.rule, cls.world) for cls in self._validation)
            yield f"stage {self.stage.name} sets aside {len(self._validation):,} classes for validation" + (
                f", but its start trained on {seen:,} of them: give every stage `validation`" if seen else ""
            )
        if not (source := self.card.source):
            return
        verb = "keeps the split of" if self._source is self.start.card.source else "trains on"
        yield f"stage {self.stage.name} {verb} {source.describe()}"
        if not self.stage.prior and self.stage.tier_weights not in (source.tiers, dict.fromkeys(TIERS, 1.0)):
            yield f"stage {self.stage.name}: tiers has no effect on its start's prior, unless prior is given"
        if not source.tiers and not source.held_out:
            yield f"stage {self.stage.name} holds out no class, so its dev games are the benchmark's"

    def _history(self) -> dict[str, Any]:
        teachers = [source.player for source in self.sources if not source.file]
        teachers += [self._teacher_of(run) for run in self._given_runs]
        outside = any(teacher not in (STUDENT, *STRATEGIES) for teacher in teachers)
        return {
            "unknown_history": [f"stage {self.stage.name} learned from an outside teacher"]
            if outside
            else [],
            "excluded": by_world(self._whole.excluded),
            "excluded_names": [],
            "source": self._source.only_dealing(self._whole.weights) if self._source else None,
        }

    def _teacher_of(self, run: RunFile) -> str:
        if run.header.get("backend") == "scripted":
            return run.header.get("player", "")
        return STUDENT if run.header.get("weights") == self.start.digest else ""

    def rules(self, trajectory: Any) -> Rules:
        return taught_rules(trajectory)

    # Games

    def training_games(self, name: str) -> TrainingGames:
        return self.curriculum.games(name, settings=self.stage.game_settings)

    def _teachers_games(self, name: str, count: int) -> GameSet:
        return training_games(self.curriculum, name, count).under(self.stage.game_settings)

    @staticmethod
    def dev_games(stage: Stage, card: Card) -> GameSet:
        return dev_games_of(card.source, stage.tier_weights, stage.dev_first).under(stage.game_settings)

    def play_validation(self, new_sampler: Callable[[], Any]) -> float:
        stage, weights = self.stage, [self._whole.weights[cls] for cls in self._validation]
        games = TrainingGames(self._validation, weights, "validation", stage.game_settings)
        played = self._play_share(map(games.__getitem__, range(stage.validation_games)), new_sampler)
        return fmean(gather_object([trajectory.won for trajectory in played]))

    # Players

    @cached_property
    def prompter(self) -> ZendoPrompter:
        card = self.card
        return ZendoPrompter(
            self.start.chat(card.sampling.thinking), DIALECTS[card.dialect], card.instructions
        )

    def _teacher(self, source: Source) -> PlayerLoader:
        spec = self._with_student_named(source)
        spec.explain |= source.reasoning
        if source.player == STUDENT:
            spec.dialect = self.card.dialect
        return PlayerLoader(spec)

    def _model_player(self, new_sampler: Callable[[], BranchingSampler]) -> Player:
        return model_player(new_sampler, self.prompter, self.card.sampling)

    # What is taught

    def _played(self, run: RunFile) -> Iterator[ZendoTrajectory]:
        return run.trajectories()

    def _traces(self, path: Path, source: Source, counts: Counter[str]) -> Iterator[ZendoTrajectory]:
        return read_traces(path, source, self.curriculum, counts, self._whole, DIALECTS[self.card.dialect])

    def sample_trace(self) -> ZendoTrajectory:
        thinking = self.card.sampling.thinking
        teacher = ScriptedPlayer(Scientist, self.curriculum.prior, self.prompter.dialect, thinking)
        (trajectory,) = play([self.training_games("dry-run")[0]], teacher)
        trajectory.targets = trajectory.turns
        return trajectory

    def distillation(self) -> Distillation:
        # Any class that is dealt may be a target, in any game.
        rules = {(cls.rule, cls.world) for cls in self.curriculum.dealt.classes}
        open_rounds = partial(_open_rounds, self.stage, self.folder, self.start.name)
        return Distillation(open_rounds, TOKEN_LOSSES, BELIEF_FEATURES, rules)

    # Credit

    def forks(self, trajectory: Any, beliefs: Sequence[Belief]) -> list[Fork]:
        """At each submission, and wherever the model went on from settled evidence."""
        forks = []
        for number, (turn, seen, belief) in enumerate(
            zip(trajectory.turns, trajectory.observations(), beliefs)
        ):
            submits = turn.chose_to_submit
            if submits or belief.top >= self._certain:
                start = partial(ForcedSubmission, trajectory.game, seen, {})
                forks.append(Fork(number, start, submits, is_promising=belief.top >= _WORTH_FORKING))
        return forks

    @cached_property
    def _certain(self) -> float:
        return stop_options(self.stage.rewards).certain

    def may_reward(self, trajectory: Any, turn: Turn) -> bool:
        return self.curriculum.may_imitate(turn, trajectory.game.hidden.world)

    def redeal(self, game: Game, name: str) -> Game:
        return deal(game.hidden, name, settings=game.settings)

    # Measures

    def beliefs(self, trajectory: Any) -> list[Belief]:
        return self.curriculum.prior.beliefs(trajectory)

    def measures(self, trajectory: Any, beliefs: Sequence[Belief]) -> Samples:
        return choice_samples(trajectory, beliefs)

    def summary(self, samples: Samples) -> dict[str, float | None]:
        return behaviour(samples)

    def transcript(self, trajectory: Any) -> str:
        return transcript(trajectory)


def _open_rounds(stage: Stage, folder: Path, start: str, rows_per_batch: int, device: str) -> ZendoRounds:
    task = ZendoTask(stage, folder, Checkpoint(start))
    return ZendoRounds(task.setup, task.curriculum, task.prompter, rows_per_batch, device)
