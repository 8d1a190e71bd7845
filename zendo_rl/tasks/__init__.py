"""The games that a stage can train on, each as a Task."""

from pathlib import Path

from zendo_rl.eval.gamesets import GameSet
from zendo_rl.models.card import Card
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.tasks.base import StageTask
from zendo_rl.tasks.text import TextTask
from zendo_rl.tasks.zendo import ZendoTask
from zendo_rl.train.stage_settings import Stage


def task_for(stage: Stage, folder: Path, start: Checkpoint) -> StageTask:
    return (TextTask if stage.env else ZendoTask)(stage, folder, start)


def dev_games(stage: Stage, card: Card) -> GameSet:
    return (TextTask if stage.env else ZendoTask).dev_games(stage, card)
