"""Zendo for TRL's own GRPOTrainer, played through tool calls."""

from typing import Any

from datasets import Dataset

from zendo_rl.adaptors.games import GameKeys, Games, Split
from zendo_rl.core.trajectory import Reply
from zendo_rl.errors import UserError
from zendo_rl.game.dialects import DIALECTS
from zendo_rl.game.dialects.base import game_rules
from zendo_rl.game.dialects.compact import read_scene
from zendo_rl.game.env import ZendoEnv
from zendo_rl.game.episode import Action, Experiment, Malformed, Submit

GAME_OVER = "The game is over."


class Zendo:
    """An `environment_factory`, with the datasets that name its games. It takes the keys of `GameKeys`."""

    def __init__(self, **keys: Any) -> None:
        self.games = Games(GameKeys.parse(keys))

    def __call__(self) -> ZendoTools:
        return ZendoTools(self.games)

    def train_dataset(self, games: int) -> Dataset:
        return _dataset("train", games)

    def dev_dataset(self) -> Dataset:
        return _dataset("dev", len(self.games.dev))


def _dataset(split: Split, games: int) -> Dataset:
    """TRL repeats a row for each rollout of a group, so they play one game. `reset` fills in the prompt."""
    prompt = [{"role": "user", "content": ""}]
    return Dataset.from_dict({"prompt": [prompt] * games, "split": [split] * games, "game": range(games)})


class ZendoTools:
    """TRL shows the model each public method as a tool, described by its docstring."""

    _env: ZendoEnv

    def __init__(self, games: Games) -> None:
        self._games = games

    def reset(self, split: Split, game: int, **_: Any) -> str:
        self._env = self._games.game(split, game).start()
        seen = self._env.observe()
        rules, seeds = game_rules(seen.world, seen.settings), DIALECTS["compact"].prompt(seen)
        return f"{rules}\nPlay by calling the tools.\n\n{seeds}"

    def experiment(self, scene: str) -> str:
        """Ask whether a scene follows the hidden rule.

        Args:
            scene: Its pieces, separated by commas. A piece is four words: color, shape, size and orientation.
        """
        try:
            return self._play(Experiment(read_scene(str(scene), self._env.observe().world)))
        except UserError as error:
            return self._play(Malformed(str(error)))

    def submit(self, rule: str) -> str:
        """Name the hidden rule.

        Args:
            rule: In the rule language, such as (exists x0 (exists x1 (bigger x0 x1))).
        """
        return self._play(Submit(str(rule)))

    def get_reward(self) -> float:
        return float(self._env.outcome == "win")

    def _play(self, action: Action) -> str:
        if self._env.outcome:
            return GAME_OVER
        self._env.step(Reply(action))
        news = DIALECTS["compact"].prompt(self._env.observe())
        return f"{news}\n{GAME_OVER}" if self._env.outcome else news
