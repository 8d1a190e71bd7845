"""One game at the terminal: played by a person, or watched."""

import random
from argparse import Namespace

from zendo_rl.data.curriculum import Curriculum
from zendo_rl.errors import UserError, located, printable
from zendo_rl.game.dealing import deal
from zendo_rl.game.dialects import DIALECTS
from zendo_rl.game.env import Game
from zendo_rl.game.prefix_rules import from_prefix
from zendo_rl.game.prior import TIER_WORLDS, benchmark
from zendo_rl.game.prior_files import load_world
from zendo_rl.game.rules import RuleClass
from zendo_rl.game.settings import GameSettings
from zendo_rl.game.space import space_of
from zendo_rl.game.world import BASE_WORLD
from zendo_rl.players.person import Person
from zendo_rl.rollout.collector import play

_TIERS = ("T1", "T2", "T3", "T4")


def _game(arguments: Namespace, seed: int) -> Game:
    settings = GameSettings.among(vars(arguments))
    if arguments.rule is None:
        if arguments.world:
            raise UserError("--world needs --rule: the rule to play in it")
        return Curriculum(dict.fromkeys(arguments.tiers or _TIERS, 1.0)).games("play", settings=settings)[
            seed
        ]
    if arguments.tiers:
        raise UserError("give --rule or --tiers, not both")
    world = BASE_WORLD
    if arguments.world:
        world = TIER_WORLDS.get(str(arguments.world).upper()) or load_world(arguments.world)
    with located("--rule"):
        rule, space = from_prefix(arguments.rule, world), space_of(world)
        if space.is_constant(space.truth(rule)):
            raise UserError("the rule is constant: it gives every scene the same label")
    return deal(RuleClass(rule, world, "own", "own", "held-out"), f"play-{seed}", settings=settings)


def _watch(game: Game, arguments: Namespace, seed: int) -> None:
    from zendo_rl.cli.playing import player_loaders
    from zendo_rl.eval.tables import transcript

    (loader,) = player_loaders([arguments.player], arguments)
    (trajectory,) = play([game], loader.player(benchmark()), seed)
    if trajectory.outcome == "unfinished":
        raise UserError(f"the game is unfinished: {trajectory.error}")
    print(f"{transcript(trajectory)}\nThis was --seed {seed}.")


def run_play(arguments: Namespace) -> None:
    seed = random.randrange(10**6) if arguments.seed is None else arguments.seed
    game = _game(arguments, seed)
    if arguments.player:
        _watch(game, arguments, seed)
        return
    dialect = DIALECTS["compact"]
    (trajectory,) = play([game], Person(dialect))
    print(
        printable(dialect.prompt(trajectory.observations()[-1])) if trajectory.outcome != "unfinished" else ""
    )
    result = {"win": "You win.", "loss": "You lose.", "unfinished": "You left."}[trajectory.outcome]
    print(f"{result} The rule was {game.hidden.rule}. This was --seed {seed}.")
