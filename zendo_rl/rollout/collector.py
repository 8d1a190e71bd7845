"""The one loop that plays games."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Protocol, TypeVar

from zendo_rl.game.env import Env, ZendoEnv
from zendo_rl.game.episode import Episode, Game, Reply
from zendo_rl.game.seeding import seed_of

E = TypeVar("E", bound=Env)

# Names one game in play, and seeds the player's chance in it. It tells nothing of the game.
Seat = int


@dataclass(frozen=True)
class Failure:
    """No reply came. The game is unfinished, unless the cause is OUT_OF_CONTEXT, which loses it."""

    cause: str


class Player(Protocol):
    """Plays up to `capacity` games at once, and answers in whatever order suits it."""

    @property
    def capacity(self) -> int: ...

    def ask(self, seat: Seat, observation: Any) -> None: ...

    def answers(self) -> list[tuple[Seat, Reply | Failure]]:
        """Work on the open questions, and return those now answered."""

    def leave(self, seat: Seat) -> None: ...


@dataclass
class Rollout[E: Env]:
    seat: Seat
    env: E
    replies: list[Reply] = field(default_factory=list)
    error: str = ""


def collect[E: Env](envs: Iterable[tuple[Seat, E]], player: Player) -> Iterator[Rollout[E]]:
    """Yield each game as it ends. The next one takes its place at once."""
    waiting = iter(envs)
    playing: dict[Seat, Rollout[E]] = {}
    while True:
        for seat, env in islice(waiting, player.capacity - len(playing)):
            if seat in playing:
                raise ValueError("two games in play have the same seat")
            playing[seat] = Rollout(seat, env)
            player.ask(seat, env.observe())
        if not playing:
            return
        for seat, reply in player.answers():
            rollout = playing[seat]
            if isinstance(reply, Failure):
                rollout.error = reply.cause
            else:
                rollout.replies.append(reply)
                rollout.env.step(reply)
                if rollout.env.outcome is None:
                    player.ask(seat, rollout.env.observe())
                    continue
            player.leave(seat)
            yield playing.pop(seat)


def seat_for(game: Game, seed: int) -> Seat:
    return seed_of("seat", seed, game.id)


def play(games: Iterable[Game], player: Player, seed: int = 0) -> Iterator[Episode]:
    for rollout in collect(((seat_for(game, seed), ZendoEnv(game)) for game in games), player):
        yield rollout.env.episode(rollout.error)
