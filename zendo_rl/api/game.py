"""One game, played a reply at a time."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Literal

from zendo_rl.core.trajectory import Outcome, Reply
from zendo_rl.data.curriculum import Curriculum
from zendo_rl.errors import UserError, located
from zendo_rl.game.belief import Belief
from zendo_rl.game.dealing import deal
from zendo_rl.game.dialects import DIALECTS
from zendo_rl.game.env import Game, ZendoTrajectory
from zendo_rl.game.episode import Observation
from zendo_rl.game.prefix_rules import from_prefix
from zendo_rl.game.prior import TIER_WORLDS, benchmark
from zendo_rl.game.prior_files import load_world
from zendo_rl.game.rules import RuleClass
from zendo_rl.game.settings import GameSettings
from zendo_rl.game.space import space_of
from zendo_rl.game.world import BASE_WORLD

_TIERS = ("T1", "T2", "T3", "T4")


def one_game(
    rule: str | None,
    world: str | PathLike[str] | None,
    tiers: Sequence[str] | None,
    seed: int,
    settings: GameSettings,
) -> Game:
    """Of this rule, or else of a training class."""
    if rule is None:
        if world:
            raise UserError("--world needs --rule: the rule to play in it")
        return Curriculum(dict.fromkeys(tiers or _TIERS, 1.0)).games("play", settings=settings)[seed]
    if tiers:
        raise UserError("give --rule or --tiers, not both")
    played_in = (TIER_WORLDS.get(str(world).upper()) or load_world(Path(world))) if world else BASE_WORLD
    with located("--rule"):
        rule, space = from_prefix(rule, played_in), space_of(played_in)
        if space.is_constant(space.truth(rule)):
            raise UserError("the rule is constant: it gives every scene the same label")
    return deal(RuleClass(rule, played_in, "own", "own", "held-out"), f"play-{seed}", settings=settings)


class LiveGame:
    def __init__(self, game: Game, dialect: str) -> None:
        self._env, self._dialect = game.start(), DIALECTS[dialect]

    @property
    def observation(self) -> Observation:
        """All that a player may know: the evidence, the budget and the submissions left."""
        return self._env.observe()

    @property
    def instructions(self) -> str:
        return self._dialect.instructions(self.observation.world, self.observation.settings)

    @property
    def prompt(self) -> str:
        """What a model would be told now."""
        return self._dialect.prompt(self.observation)

    @property
    def belief(self) -> Belief:
        """Over the benchmark's classes, which need not include a rule of your own."""
        return benchmark().belief(self.observation)

    @property
    def outcome(self) -> Outcome | None:
        """None while the game goes on."""
        return self._env.outcome

    def step(self, reply: str) -> str:
        """Returns the next prompt. A reply that can't be read costs its price, as a model's would."""
        if self.outcome:
            raise UserError("the game is over")
        self._env.step(Reply(self._dialect.read(reply, self.observation.world), reply))
        return self.prompt

    def trajectory(self) -> ZendoTrajectory:
        """The game so far, with its hidden rule."""
        return self._env.trajectory()


def new_game(
    rule: str | None = None,
    *,
    seed: int = 0,
    world: str | PathLike[str] | None = None,
    tiers: Sequence[str] | None = None,
    dialect: Literal["compact", "json", "terse"] = "compact",
    **settings: int,
) -> LiveGame:
    """The game of `zendo-rl play`. `settings` are its budget, submissions and prices."""
    if unknown := settings.keys() - GameSettings._fields:
        raise UserError(f"unknown key {min(unknown)}")
    if dialect not in DIALECTS:
        raise UserError(f"unknown dialect {dialect!r}: choose from {', '.join(DIALECTS)}")
    return LiveGame(one_game(rule, world, tiers, seed, GameSettings.among(settings)), dialect)
