"""One game at the terminal: played by a person, or watched."""

import random
from argparse import Namespace

from zendo_rl.api.game import one_game
from zendo_rl.errors import UserError, printable
from zendo_rl.game.dialects import DIALECTS
from zendo_rl.game.env import Game
from zendo_rl.game.prior import benchmark
from zendo_rl.game.settings import GameSettings
from zendo_rl.players.person import Person
from zendo_rl.rollout.collector import play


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
    game = one_game(
        arguments.rule, arguments.world, arguments.tiers, seed, GameSettings.among(vars(arguments))
    )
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
