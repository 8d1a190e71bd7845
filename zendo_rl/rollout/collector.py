"""The one loop that plays games."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Protocol, TypeVar

from zendo_rl.core.seeding import seed_of
from zendo_rl.core.trajectory import Env, Reply
from zendo_rl.game.env import Game, ZendoEnv, ZendoTrajectory

E = TypeVar("E", bound=Env)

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


@dataclass
class Rollout[E: Env]:
    play_id: PlayId
    env: E
    replies: list[Reply] = field(default_factory=list)
    error: str = ""


def collect[E: Env](envs: Iterable[tuple[PlayId, E]], player: Player) -> Iterator[Rollout[E]]:
    """Yield each game as it ends. The next one takes its place at once."""
    waiting = iter(envs)
    playing: dict[PlayId, Rollout[E]] = {}
    while True:
        for play_id, env in islice(waiting, player.capacity - len(playing)):
            if play_id in playing:
                raise ValueError("two games in play have the same id")
            playing[play_id] = Rollout(play_id, env)
            player.ask(play_id, env.observe())
        if not playing:
            return
        for play_id, reply in player.answers():
            rollout = playing[play_id]
            if isinstance(reply, Failure):
                rollout.error = reply.cause
            else:
                rollout.replies.append(reply)
                rollout.env.step(reply)
                if rollout.env.outcome is None:
                    player.ask(play_id, rollout.env.observe())
                    continue
            player.leave(play_id)
            yield playing.pop(play_id)


def play_id_for(game: Game, seed: int) -> PlayId:
    return seed_of("seat", seed, game.id)


def play(games: Iterable[Game], player: Player, seed: int = 0) -> Iterator[ZendoTrajectory]:
    for rollout in collect(((play_id_for(game, seed), ZendoEnv(game)) for game in games), player):
        yield rollout.env.trajectory(rollout.error)
