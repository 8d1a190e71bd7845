"""The one loop that plays games."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol

from zendo_rl.core.seeding import seed_of
from zendo_rl.core.trajectory import Dealt, Env, Reply, Trajectory

# Names one game in play, and seeds the player's chance in it. It tells nothing of the game.
PlayId = int


@dataclass(frozen=True)
class Failure:
    """No reply came. The game is unfinished, unless the cause is OUT_OF_CONTEXT, which loses it."""

    cause: str


class Player(Protocol):
    """Plays up to `capacity` games at once, and answers in whatever order suits it."""

    @property
    def capacity(self) -> int: ...

    def ask(self, play_id: PlayId, observation: Any) -> None: ...

    def answers(self) -> list[tuple[PlayId, Reply | Failure]]:
        """Work on the open questions, and return those now answered."""

    def leave(self, play_id: PlayId) -> None: ...


def collect[T: Trajectory](envs: Iterable[tuple[PlayId, Env[T]]], player: Player) -> Iterator[T]:
    """Yield each game's Trajectory as it ends. The next game takes its place at once."""
    waiting = iter(envs)
    playing: dict[PlayId, Env[T]] = {}
    while True:
        for play_id, env in islice(waiting, player.capacity - len(playing)):
            if play_id in playing:
                raise ValueError("two games in play have the same id")
            playing[play_id] = env
            player.ask(play_id, env.observe())
        if not playing:
            return
        for play_id, reply in player.answers():
            env = playing[play_id]
            if not isinstance(reply, Failure):
                env.step(reply)
                if env.outcome is None:
                    player.ask(play_id, env.observe())
                    continue
            player.leave(play_id)
            trajectory = playing.pop(play_id).trajectory(reply.cause if isinstance(reply, Failure) else "")
            trajectory.play_id = play_id
            yield trajectory


def play_id_for(game: Dealt, seed: int) -> PlayId:
    return play_id_of(game.id, seed)


def play_id_of(game_id: str, seed: int) -> PlayId:
    return seed_of("seat", seed, game_id)  # another word here would change every recorded game


def play[T: Trajectory](games: Iterable[Dealt[T]], player: Player, seed: int = 0) -> Iterator[T]:
    return collect(((play_id_for(game, seed), game.start()) for game in games), player)
