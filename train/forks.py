"""Forks: a played game is taken back to some of its turns, and the model must submit there."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from zendo_rl.core.seeding import seed_of
from zendo_rl.core.task import Fork
from zendo_rl.core.trajectory import Tokens, Trajectory
from zendo_rl.rewards.advantages import path_of
from zendo_rl.rollout.collector import Player, collect


class Draw(NamedTuple):
    game: Trajectory  # a played game, or a fork of one
    turn: int

    @property
    def won(self) -> bool:
        return self.game.won and self.turn == len(self.game.turns) - 1

    @property
    def tokens(self) -> Tokens:
        return self.game.turns[self.turn].reply.tokens


@dataclass
class State:
    """A turn that some copies of a game reached the same way, with every submission made there."""

    fork: Fork
    games: list[Trajectory] = field(default_factory=list)
    own: list[Draw] = field(default_factory=list)
    forked: list[Draw] = field(default_factory=list)

    @property
    def chance(self) -> float | None:
        """Draws that follow a loss would bias it."""
        draws = self.own or self.forked
        return fmean(draw.won for draw in draws) if draws else None

    @property
    def share_won(self) -> float:
        return fmean(draw.won for draw in self.own + self.forked)

    @property
    def losses(self) -> int:
        return sum(not draw.won for draw in self.own)

    @property
    def winner(self) -> Draw | None:
        """A game's own comes first, since it has a row already."""
        return next((draw for draw in self.own + self.forked if draw.won), None)

    def draws_wanted(self, after_a_loss: int) -> int:
        if not self.fork.is_promising or self.winner:
            return 0
        return after_a_loss if self.own else 1


def states_of(group: Sequence[Trajectory], forks: Sequence[Sequence[Fork]]) -> list[State]:
    states: dict[Hashable, State] = {}
    for game, own in zip(group, forks):
        path = path_of(game)
        for fork in own:
            state = states.setdefault(path[: fork.turn], State(fork))
            state.games.append(game)
            if fork.submits:
                state.own.append(Draw(game, fork.turn))
    return list(states.values())


def play_forks(states: Sequence[State], retries: int, player: Player) -> None:
    """Sets each game's `chances`. A lost submission is drawn `retries` times more, and another turn once."""
    places = {
        seed_of("fork", state.games[0].play_id, state.fork.turn, number): state
        for state in states
        for number in range(state.draws_wanted(retries))
    }
    envs = ((play_id, state.fork.start()) for play_id, state in places.items())
    ended = {fork.play_id: fork for fork in collect(envs, player) if not fork.error}
    for play_id, state in places.items():
        if play_id in ended:
            state.forked.append(Draw(ended[play_id], state.fork.turn))
    for state in states:
        for game in state.games:
            if (chance := state.chance) is not None:
                game.chances[state.fork.turn] = chance


def tokens_read(states: Sequence[State]) -> int:
    """By their forks. Samplers share prefixes, so a prompt that another continues is not read apart."""
    replies = [draw.tokens for state in states for draw in state.forked]
    prompts = sorted({tuple(tokens.ids[: tokens.positions[0] - 1]) for tokens in replies})
    longest = [one for one, after in zip(prompts, [*prompts[1:], ()]) if after[: len(one)] != one]
    return sum(map(len, longest)) + sum(len(tokens.ids) - tokens.positions[0] + 1 for tokens in replies)
