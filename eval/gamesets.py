"""The sets of games that a run can play."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from zendo_rl.core.seeding import digest
from zendo_rl.data.curriculum import Curriculum
from zendo_rl.errors import UserError
from zendo_rl.eval.priors import prior_to_json
from zendo_rl.game.dealing import fixed_games, shuffled
from zendo_rl.game.env import Game
from zendo_rl.game.prior import DEV_CLASSES, Prior, benchmark, check_tiers
from zendo_rl.game.public_families import with_public_families
from zendo_rl.game.rule_source import RuleSource
from zendo_rl.game.rules import RuleClass
from zendo_rl.game.settings import STANDARD, GameSettings
from zendo_rl.game.world import World
from zendo_rl.models.card import by_world
from zendo_rl.rollout.text_game import Split, TextGames

SALT_VARIABLE = "ZENDO_SEALED_SALT"
HELD_OUT_SET = "held-out"
TEXT_DEV_GAMES = 200


@dataclass
class GameSet:
    games: Callable[[], Iterable[Any]]
    classes: Sequence[RuleClass]  # that its games may hide
    description: dict[str, Any]  # tells one set from another, and has the number of games
    prior: Prior  # what scripted players and checks may know
    evaluated: Prior | None = None  # a prior other than the benchmark, which the belief needs later
    excluded: set[tuple[str, World]] | None = None  # from training games, for whatever learns from them
    settings: GameSettings = STANDARD
    env: dict[str, Any] | None = None  # of a text game, which has no classes, prior or settings

    def under(self, settings: GameSettings) -> GameSet:
        """The same rules and seeds."""
        if settings == self.settings:
            return self
        return replace(
            self, games=lambda: (replace(g, settings=settings) for g in self.games()), settings=settings
        )

    def part(self, shard: tuple[int, int]) -> Iterator[Any]:
        """Which part of how many, counted from 1."""
        return islice(self.games(), shard[0] - 1, None, shard[1])

    def header(self) -> dict[str, Any]:
        if self.env:
            return {"games": self.description, "env": self.env}
        classes = [*self.classes, *(self.evaluated.classes if self.evaluated else ())]
        worlds = {cls.tier: cls.world for cls in classes}
        header: dict[str, Any] = {
            "games": self.description,
            "game_settings": self.settings._asdict(),
            "worlds": {tier: worlds[tier].to_json() for tier in sorted(worlds)},
        }
        if self.excluded is not None:
            header["excluded"] = [part.model_dump() for part in by_world(self.excluded)]
        return header | {"prior": prior_to_json(self.evaluated)} if self.evaluated else header


def listed_games(name: str, games: Sequence[Game], prior: Prior | None = None) -> GameSet:
    if not games:
        raise UserError(f"no {name} game is left: check the tiers and the prior")
    description = {
        "set": name,
        "count": len(games),
        "by_tier": dict(Counter(game.hidden.tier for game in games)),
        "digest": digest(*sorted(game.id for game in games)),
    }
    evaluated = None if prior is benchmark() else prior
    classes = list(dict.fromkeys(game.hidden for game in games))
    return GameSet(lambda: games, classes, description, with_public_families(prior or benchmark()), evaluated)


def evaluation_games(
    split: str | None,
    prior: Prior | None = None,
    tiers: Sequence[str] | None = None,
    first: int | None = None,
    copies: int = 2,
) -> GameSet:
    """A split's classes, or with no split all of the prior's, `copies` times each."""
    prior = prior or benchmark()
    check_tiers(tiers or (), list(dict.fromkeys(cls.tier for cls in prior.classes)))
    classes = [
        c for c in prior.weighted_sample() if split in (None, c.split) and (not tiers or c.tier in tiers)
    ]
    salt = os.environ.get(SALT_VARIABLE, "") if split == "sealed" else ""
    if split == "sealed" and not salt:
        raise UserError(f"sealed games are dealt from a secret that you keep: set {SALT_VARIABLE}")
    games = fixed_games(classes, split or "prior", salt, copies, first)
    return listed_games(split or "prior", games, prior)


def held_out_games(source: RuleSource, classes: int, first: int | None = None) -> GameSet:
    """So many of its held-out classes at most, twice each, judged by the whole source."""
    games = fixed_games(shuffled(source.held_out)[:classes], HELD_OUT_SET, first=first)
    return listed_games(HELD_OUT_SET, games, source.prior)


def dev_games_of(source: RuleSource | None, tiers: Iterable[str], first: int | None = None) -> GameSet:
    """The benchmark's, unless the source is without the benchmark and holds classes out."""
    if source and not source.tiers and source.held_out:
        return held_out_games(source, sum(DEV_CLASSES.values()), first)
    return evaluation_games("dev", tiers=list((source.tiers if source else None) or tiers), first=first)


def training_games(curriculum: Curriculum, name: str, count: int) -> GameSet:
    """In the curriculum's mix, and dealt only as they are played."""
    stream = curriculum.games(name)
    description = {
        "set": "train",
        "name": name,
        "count": count,
        "tier_weights": curriculum.tiers,
        "digest": digest(*(cls.rule for cls in stream.classes)),
    }
    return GameSet(
        lambda: map(stream.__getitem__, range(count)),
        stream.classes,
        description,
        curriculum.prior,
        evaluated=curriculum.prior if curriculum.source else None,
        excluded=curriculum.excluded,
    )


def training_games_by_tier(tiers: Sequence[str], excluded: Sequence[Prior], count: int, seed: int) -> GameSet:
    curriculum = Curriculum(dict.fromkeys(tiers, 1.0), excluded)
    streams = [curriculum.games(f"train-{seed}-{tier}", tier) for tier in curriculum.tiers]
    return replace(
        listed_games("train", [stream[i] for stream in streams for i in range(count)]),
        prior=curriculum.prior,
        excluded=curriculum.excluded,
    )


def text_games(env: str, split: Split, count: int | None = None, name: str = "dev") -> GameSet:
    """The first games of a stream, dealt only as they are played."""
    stream, count = TextGames(env, split, name), count or TEXT_DEV_GAMES
    description = {"set": split, "name": name, "count": count, "digest": digest(split, name, count)}
    return GameSet(
        lambda: map(stream.__getitem__, range(count)),
        (),
        description,
        Prior(name, ()),
        env=stream.description,
    )
