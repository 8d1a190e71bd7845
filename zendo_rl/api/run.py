"""A run file as tables."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from zendo_rl.core.trajectory import Trajectory
from zendo_rl.errors import note
from zendo_rl.eval.priors import run_prior
from zendo_rl.eval.score import Summary
from zendo_rl.game.belief import Belief
from zendo_rl.game.dialects.compact import write_scene
from zendo_rl.game.episode import Turn
from zendo_rl.game.world import World
from zendo_rl.report.game_text import game_text
from zendo_rl.report.results import Scored
from zendo_rl.rewards.base import Reward, by_turn_and_part
from zendo_rl.rewards.weighted import WeightedReward, annotate, build_rewards
from zendo_rl.rollout.runfile import RunFile, run_name

_GAME_COLUMNS = {
    **dict.fromkeys(("id", "tier", "family", "rule", "outcome"), "str"),
    **{"won": "boolean", "cause": "str", "weight": "float64", "error": "str"},
    **dict.fromkeys(("turns", "experiments", "submissions"), "int64"),
}
_TURN_COLUMNS = {
    **{"id": "str", "turn": "int64", "action": "str", "scene": "str", "label": "boolean", "submitted": "str"},
    **{"correct": "boolean", "alive_before": "Int64", "alive_after": "Int64", "top_before": "float64"},
    **{"reply": "str", "reasoning": "str", "cut": "bool", "guesses": "int64"},
}
_REWARD_COLUMNS = {
    "id": "str",
    "reward": "str",
    "turn": "Int64",
    "part": "str",
    "value": "float64",
    "weight": "float64",
}


def _table(rows: Any, columns: dict[str, str]) -> pd.DataFrame:
    return pd.DataFrame(list(rows), columns=list(columns)).astype(columns)


class Run:
    """The games of one run file. One that was played again after a failure is there once, as it ended."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self._file = RunFile(Path(path))
        self._scored = Scored(run_name(self._file.header), self._file)
        self.path: Path = self._file.path
        self.header: dict[str, Any] = self._file.header
        if unfinished := self.score["unfinished"]:
            note(f"{path}: {unfinished} games are unfinished or unplayed, so a mean of the rest may mislead")

    def __repr__(self) -> str:
        return f"<Run {self.path}: {self.score['scored']} games scored>"

    @property
    def score(self) -> Summary:
        """As `zendo-rl score --json` prints it."""
        return self._scored.score

    @cached_property
    def games(self) -> pd.DataFrame:
        """A row for each game. `won` weighed by `weight` is the headline."""
        weights = dict(zip(self._scored.endings, self._scored.weights))

        def row(record: dict[str, Any]) -> dict[str, Any]:
            ending, actions = self._scored.endings[record["id"]], [t.get("action") for t in record["turns"]]
            return record | {
                "won": None if ending.outcome == "unfinished" else ending.outcome == "win",
                "cause": ending.cause,
                "weight": weights[record["id"]],
                "turns": len(actions),
                "experiments": actions.count("experiment"),
                "submissions": actions.count("submit"),
            }

        games = _table(map(row, self._file.records()), _GAME_COLUMNS)
        return games.drop(columns=["experiments", "submissions"]) if self._file.env else games

    @cached_property
    def turns(self) -> pd.DataFrame:
        """A row for each turn, counted from 1."""
        rows = []
        for played, beliefs in self.trajectories():
            for number, turn in enumerate(played.turns):
                reply = turn.reply
                row = {"id": played.game.id, "turn": number + 1, "reply": reply.text, "cut": reply.cut}
                row |= {"reasoning": reply.reasoning, "guesses": len(reply.guesses)}
                if beliefs:
                    row |= _zendo_cells(turn, played.game.hidden.world, *beliefs[number : number + 2])
                rows.append(row)
        turns = _table(rows, _TURN_COLUMNS)
        return turns[["id", "turn", "reply", "reasoning", "cut"]] if self._file.env else turns

    def trajectories(self) -> Iterator[tuple[Trajectory, Sequence[Belief]]]:
        """Each game with its beliefs, as a reward gets them."""
        if self._file.env:
            return ((played, ()) for played in self._file.text_trajectories())
        prior = run_prior(self._file)
        return ((played, prior.beliefs(played)) for played in self._file.trajectories())

    def rewards(self, rewards: Reward | Mapping[str, Any]) -> pd.DataFrame:
        """A row for each value that a function, or a recipe's `rewards`, gives in a finished game."""
        if callable(rewards):
            built = [WeightedReward(getattr(rewards, "__name__", "reward"), 1.0, rewards)]
        else:
            built = build_rewards(dict(rewards))
        rows = []
        for played, beliefs in self.trajectories():
            if played.outcome != "unfinished":
                annotate(played, beliefs, built)
                rows += [
                    (played.game.id, reward.name, *scored, reward.weight)
                    for reward in built
                    for scored in by_turn_and_part(played.rewards[reward.name], len(played.turns))
                ]
        return _table(rows, _REWARD_COLUMNS)

    def show(self, game: str | None = None, rules: int = 3) -> str:
        """As `zendo-rl show` prints it: the game with this id, or the first."""
        return game_text(self._file, game, rules=rules)


def _zendo_cells(turn: Turn, world: World, before: Belief, after: Belief) -> dict[str, Any]:
    example = turn.example
    return {
        "action": turn.action.kind,
        "scene": example and write_scene(example.scene, world),
        "label": example and example.label,
        "submitted": getattr(turn.action, "rule", None),
        "correct": turn.won if turn.action.kind == "submit" else None,
        "alive_before": len(before),
        "alive_after": len(after),
        "top_before": before.top,
    }


def load_run(path: str | PathLike[str]) -> Run:
    return Run(path)
