"""Which games another trainer gets: a stage's keys, under a stage's splits."""

from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field

from zendo_rl.data.curriculum import Curriculum
from zendo_rl.data.mixing import Shares, load_mix, shares_of, split_mix
from zendo_rl.errors import UserError, note
from zendo_rl.eval.gamesets import dev_games_of
from zendo_rl.game.dealing import TrainingGames
from zendo_rl.game.env import Game
from zendo_rl.game.prior import TIERS
from zendo_rl.game.prior_files import load_excluded
from zendo_rl.game.settings import STANDARD, GameSettings
from zendo_rl.settings import Settings

Split = Literal["train", "dev"]


class GameKeys(Settings):
    prior: Shares | None = None
    world: str | dict[str, Any] | None = None
    held_out: float | None = Field(default=None, ge=0, lt=1)
    tiers: list[str] | dict[str, Annotated[float, Field(gt=0)]] | None = Field(default=None, min_length=1)
    exclude: list[str] = Field(default_factory=list)
    seed: int = 0  # of the training games
    budget: int = STANDARD.budget
    submissions: int = STANDARD.submissions
    experiment_cost: int = STANDARD.experiment_cost
    submission_cost: int = STANDARD.submission_cost
    malformed_cost: int = STANDARD.malformed_cost


class Games:
    """A game is named by its split and number, so that no dataset or trace holds a hidden rule."""

    def __init__(self, keys: GameKeys) -> None:
        if keys.held_out is not None and not keys.prior:
            raise UserError("held_out has no effect without prior")
        if keys.tiers and keys.prior and "benchmark" not in shares_of(keys.prior):
            raise UserError("tiers has no effect without the benchmark")
        self._settings, self._seed = GameSettings.among(vars(keys)), keys.seed
        tiers, excluded = shares_of(keys.tiers or list(TIERS)), load_excluded(keys.exclude)
        self._source = split_mix(load_mix(keys.prior, keys.world), tiers, excluded, keys.held_out)
        self._curriculum = Curriculum(tiers, excluded, self._source.prior if self._source else None)
        if self._source:
            note(self._source.describe())

    @cached_property
    def train(self) -> TrainingGames:
        return self._curriculum.games(f"train-{self._seed}", settings=self._settings)

    @cached_property
    def dev(self) -> list[Game]:
        return list(dev_games_of(self._source, self._curriculum.tiers).under(self._settings).games())

    def game(self, split: Split, number: int) -> Game:
        return self.dev[number] if split == "dev" else self.train[number]
