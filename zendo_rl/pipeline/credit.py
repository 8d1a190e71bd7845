"""What a GRPO stage would make of one group of games, by the trainer's own code and with no training."""

import sys
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from zendo_rl.core.prompts import Prompter
from zendo_rl.core.seeding import seed_of
from zendo_rl.core.trajectory import Reply, Tokens, Trajectory
from zendo_rl.errors import UserError, note
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.models.sampling import Sampling
from zendo_rl.models.torch_model import load_torch_model
from zendo_rl.pipeline.dry_run import weightless_task
from zendo_rl.pipeline.run import Pipeline
from zendo_rl.players.model import ModelPlayer
from zendo_rl.report.game_text import game_with_id
from zendo_rl.rewards.base import by_turn_and_part
from zendo_rl.rollout.collector import Failure, PlayId
from zendo_rl.rollout.runfile import RunFile
from zendo_rl.rollout.samplers.choice import torch_sampler
from zendo_rl.train.arguments import trainer_arguments
from zendo_rl.train.groups import Tally
from zendo_rl.train.grpo import groups_for, rollout_sampling
from zendo_rl.train.stage_settings import TINY


class _StartModel:
    """Loaded only once it is asked: for stored games, only forks need it."""

    capacity = 32

    def __init__(
        self, pipeline: Pipeline, name: str, prompter: Prompter, sampling: Sampling, device: Any
    ) -> None:
        self._pipeline, self._stage = pipeline, pipeline.recipe.stages[name]
        self._prompter, self._sampling, self._device = prompter, sampling, device

    @cached_property
    def _player(self) -> ModelPlayer:
        stage, pipeline = self._stage, self._pipeline
        if not (
            pipeline.is_finished(stage.start)
            if stage.start
            else stage.model != TINY and not stage.game_tokens
        ):
            raise UserError(
                f"a model has to play, and the start of stage {stage.name} is not trained yet: "
                "give --model CHECKPOINT, or the --out of its run"
            )
        model = load_torch_model(Checkpoint(pipeline.folder(stage.start) if stage.start else stage.model))
        sampler = torch_sampler(model.to(self._device).eval(), self._sampling, self.capacity)
        sampler.context_length = min(sampler.context_length, stage.max_game_tokens or sys.maxsize)
        return ModelPlayer(sampler, self._prompter, self._sampling)

    def ask(self, play_id: PlayId, observation: Any) -> None:
        self._player.ask(play_id, observation)

    def answers(self) -> list[tuple[PlayId, Reply | Failure]]:
        return self._player.answers()

    def leave(self, play_id: PlayId) -> None:
        self._player.leave(play_id)


def group_credit(pipeline: Pipeline, name: str, files: Sequence[Path], game: str | None) -> dict[str, Any]:
    """Of one game as each file holds it. With no file, the stage's start plays a group of training's."""
    stage = pipeline.recipe.stages[name]
    with TemporaryDirectory() as scratch:
        task = weightless_task(pipeline, stage, Path(scratch))
        prompter, arguments = task.prompter, trainer_arguments(stage, Path(scratch), parameters=0)
    groups = groups_for(task.setup, arguments)
    player = _StartModel(pipeline, name, prompter, rollout_sampling(task.setup, arguments), arguments.device)
    if files:
        names, group = list(map(str, files)), _stored_group(list(map(RunFile, files)), game, bool(stage.env))
        for number, played in enumerate(group):
            played.play_id = seed_of("stored", number)
            _add_tokens(played, prompter)
    else:
        if game and not game.isdecimal():
            raise UserError("without a run file, --game is the number of a training game")
        number = int(game or 0)
        (group,) = groups.play(player, [task.training_games(groups.name)[number]], [(number,)])
        names = [f"copy {number}" for number in range(1, len(group) + 1)]
    (rows,) = groups.judged_rows(player, [group], Tally())
    if files and not all(task.may_reward(played, turn) for played in group for turn in played.turns):
        note(
            "a rule that training must not teach is never paid for. Collect with --games train to see it paid"
        )
    chosen = ((row.ids[at], weight) for row in rows for at, weight in zip(row.positions, row.weights))
    tokens = ({"text": prompter.chat.decode([id]), "advantage": weight} for id, weight in chosen)
    return {
        "game": group[0].game.id,
        "weights": {reward.name: reward.weight for reward in groups.rewards},
        "copies": [_copy(name, played, task.beliefs(played), tokens) for name, played in zip(names, group)],
        "paid_forks": list(tokens),
    }


def _stored_group(runs: Sequence[RunFile], game: str | None, is_env: bool) -> list[Trajectory]:
    by_run: list[dict[str, Any]] = []
    wanted = game and game_with_id(runs[0], game)
    for run in runs:
        played: Iterator[Any] = run.text_trajectories() if is_env else run.trajectories()
        by_run.append(
            {
                t.game.id: t
                for t in played
                if t.outcome != "unfinished" and t.turns and wanted in (None, t.game.id)
            }
        )
    shared = [id for id in by_run[0] if all(id in games for games in by_run)]
    if not shared:
        raise UserError(f"{'that game is not' if game else 'no game is'} finished in all of these files")
    if len(runs) == 1:
        note("a group of one has no others to be set against: give more run files of the same games")
    mixed = (id for id in shared if len({games[id].outcome for games in by_run}) > 1)
    id = next(mixed, shared[0])
    return [games[id] for games in by_run]


def _add_tokens(played: Trajectory, prompter: Prompter) -> None:
    """A run file keeps text, so these are the ids with which this model would have written it."""
    chat, ids = prompter.chat, list[int]()
    for seen, turn in zip(played.observations(), played.turns):
        asked = ([] if prompter.starts_afresh(seen) else ids) + prompter.question(seen)
        ids, answer_start = asked + prompter.answer(turn, seen), len(asked)
        if chat.thinking:
            answer_start = ids.index(chat.think_close, len(asked)) + 1 + len(chat.after_reasoning(True))
        turn.reply.tokens = Tokens(ids, range(len(asked), len(ids)), [], answer_start, {})


def _copy(name: str, played: Trajectory, beliefs: Sequence[Any], tokens: Iterator[Any]) -> dict[str, Any]:
    """Takes its own from `tokens`."""
    values = [
        {"reward": reward, "turn": turn, "part": part, "value": value}
        for reward, score in played.rewards.items()
        for turn, part, value in by_turn_and_part(score, len(played.turns))
    ]
    turns = [
        {
            "alive": len(beliefs[number]) if beliefs else None,
            "tokens": list(islice(tokens, len(turn.reply.tokens.positions))),
        }
        for number, turn in enumerate(played.turns)
    ]
    return {"name": name, "outcome": played.outcome, "rewards": values, "turns": turns}
