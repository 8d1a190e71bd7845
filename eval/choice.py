"""Which Zendo games a run is to play, as `collect` is told."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from zendo_rl.data.curriculum import Curriculum
from zendo_rl.data.mixing import load_mix, split_mix
from zendo_rl.errors import UserError, note
from zendo_rl.eval.gamesets import GameSet, evaluation_games, training_games, training_games_by_tier
from zendo_rl.game.prior import TIERS
from zendo_rl.game.prior_files import load_excluded, load_prior, load_world
from zendo_rl.settings import Settings

TRAINING_GAMES = 500


class GameChoice(Settings):
    games: Literal["dev", "sealed", "train"] | None = None  # by default dev, or all of the prior
    tiers: list[str] | None = None
    first: int | None = Field(default=None, ge=1)
    prior: str | None = None
    world: Path | None = None
    exclude: list[str] = Field(default_factory=list)
    seed: int = 0

    def game_set(self) -> GameSet:
        if self.world and not self.prior:
            raise UserError("--world needs --prior: the rules to play in it")
        if self.games == "train":
            return self._training_games()
        if self.exclude:
            raise UserError("--exclude goes with --games train")
        prior = load_prior(self.prior, load_world(self.world) if self.world else None) if self.prior else None
        return evaluation_games(self.games or (None if prior else "dev"), prior, self.tiers, self.first)

    def _training_games(self) -> GameSet:
        """Of a prior, under the split that a stage draws by default."""
        excluded, count = load_excluded(self.exclude), self.first or TRAINING_GAMES
        source = split_mix(load_mix(self.prior, str(self.world) if self.world else None), None, excluded)
        if not source:
            return training_games_by_tier(self.tiers or TIERS, excluded, count, self.seed)
        if self.tiers:
            raise UserError("--tiers has no effect on a prior's training games")
        note(source.describe())
        return training_games(Curriculum(None, excluded, source.prior), f"train-{self.seed}", count)
