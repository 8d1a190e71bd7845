"""One round of GRPO play: groups of games in, training rows out."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, cycle
from statistics import fmean
from typing import Any

from zendo_rl.core.rows import Row, rows_of
from zendo_rl.core.samples import Samples, pooled
from zendo_rl.core.seeding import seed_of, stream
from zendo_rl.core.task import Fork, Rules, Task
from zendo_rl.core.trajectory import Dealt, Trajectory
from zendo_rl.errors import UserError
from zendo_rl.rewards.advantages import CONTENT, REPLY, Advantages, deviation, group_advantages, shared_turns
from zendo_rl.rewards.base import Score, total
from zendo_rl.rewards.credit import game_rows
from zendo_rl.rewards.forked_win import win_margins
from zendo_rl.rewards.simple import win
from zendo_rl.rewards.weighted import WeightedReward, annotate
from zendo_rl.rollout.collector import Player, collect
from zendo_rl.train.forks import State, play_forks, states_of, tokens_read

_PROBES = 2  # forks a game, at turns where it went on from settled evidence


@dataclass
class Tally:
    """What a round adds up to. Processes exchange these."""

    games: int = 0
    chosen_tokens: int = 0  # in all games, with or without signal: the loss is a mean over these
    read_tokens: int = 0
    trained_tokens: int = 0
    rules: Rules = field(default_factory=set)
    samples: list[Samples] = field(default_factory=list)  # the task's measures
    means: list[Samples] = field(default_factory=list)  # the trainer's own


@dataclass
class Round:
    rows: list[Row]
    tally: Tally
    example: Trajectory


@dataclass
class Groups:
    """A group is `size` copies of one game."""

    task: Task
    name: str  # of the stream of games
    rewards: Sequence[WeightedReward]
    size: int
    seed: int
    by_decision: bool = False
    retries: int = 0
    refills: int = 0
    scale: bool = False
    # Whether the loss has a term besides the advantages, such as KL, which needs every row as it is.
    every_row: bool = False

    def __post_init__(self) -> None:
        names = [self.name, *(f"{self.name}-refill-{n}" for n in range(self.refills))]
        self._streams = [self.task.training_games(name) for name in names]
        self._weighs_waste = any(reward.name == "stop" for reward in self.rewards)

    def play_round(self, player: Player, numbers: Sequence[int]) -> Round:
        """A group with no signal is followed by another: of a rule that had some, if any did."""
        rows: list[Row] = []
        tally, examples = Tally(), []
        promising: list[Dealt] = []
        for refill, dealt in enumerate(self._streams):
            games = [dealt[number] for number in numbers]
            if promising:
                games = [self.task.redeal(old, new.id) for old, new in zip(cycle(promising), games)]
            names = [(number, refill) if refill else (number,) for number in numbers]
            groups = self.play(player, games, names)
            examples.append(groups[0][0])
            silent = []
            for number, game, own in zip(numbers, games, self.judged_rows(player, groups, tally)):
                useful = [_trimmed(row) for row in own if any(row.weights)]
                rows += own if self.every_row else _merged(useful)
                tally.means.append({"skipped_groups": [not useful]})
                if useful:
                    promising.append(game)
                else:
                    silent.append(number)
            if not (numbers := silent):
                break
        tally.trained_tokens = sum(len(row.ids) for row in rows)
        return Round(rows, tally, examples[0])

    def play(
        self, player: Player, games: Sequence[Dealt], names: Sequence[tuple[int, ...]]
    ) -> list[list[Trajectory]]:
        ids = [[seed_of("rollout", self.seed, *name, copy) for copy in range(self.size)] for name in names]
        envs = ((play_id, game.start()) for game, group in zip(games, ids) for play_id in group)
        played = {trajectory.play_id: trajectory for trajectory in collect(envs, player)}
        # A game that outgrew its context is judged as it stands. Leaving it out would excuse rambling.
        if not all(trajectory.turns for trajectory in played.values()):
            raise UserError("not even a game's first reply fits: raise max_game_tokens, or shorten replies")
        return [[played[play_id] for play_id in group] for group in ids]

    def judged_rows(self, player: Player, groups: list[list[Trajectory]], tally: Tally) -> list[list[Row]]:
        """For each group: its games' rows in order, and then those of any forks that are paid."""
        beliefs = [list(map(self.task.beliefs, group)) for group in groups]
        states = [states_of(group, list(map(self._forks, group, own))) for group, own in zip(groups, beliefs)]
        play_forks(list(chain(*states)), self.retries * self.by_decision, player)
        tally.read_tokens += sum(map(tokens_read, states))
        for game in zip(chain(*groups), chain(*beliefs)):
            self._judge(*game, tally)
        return [self._rows(group, own, tally) for group, own in zip(groups, states)]

    def _forks(self, game: Trajectory, beliefs: Sequence[Any]) -> list[Fork]:
        """Each submission, and a few of the turns that may have been waste."""
        forks = self.task.forks(game, beliefs) if self.by_decision or self._weighs_waste else ()
        waits = [fork for fork in forks if not fork.submits and self._weighs_waste]
        probes = stream("probes", game.play_id).sample(waits, min(len(waits), _PROBES))
        return [fork for fork in forks if fork.submits] + probes

    def _judge(self, trajectory: Trajectory, beliefs: Sequence[Any], tally: Tally) -> None:
        annotate(trajectory, beliefs, self.rewards)
        tally.games += 1
        tally.rules |= self.task.rules(trajectory)
        tally.samples.append(self.task.measures(trajectory, beliefs))
        totals = {f"rewards/{name}": [total(score)] for name, score in trajectory.rewards.items()}
        tally.means.append({"overlong": [bool(trajectory.error)], **totals})

    def _rows(self, group: list[Trajectory], states: Sequence[State], tally: Tally) -> list[Row]:
        scores: list[tuple[float, Sequence[Score]]]
        scores = [(r.weight, [trajectory.rewards[r.name] for trajectory in group]) for r in self.rewards]
        unit = deviation(scores) if self.scale else 1.0
        shared_GG = shared_turns(group) if self.by_decision else None
        prize = 0.0  # for a winning rule
        for number, reward in enumerate(self.rewards):
            if reward.function is win and shared_GG is not None and states:
                own = [(draw, state.share_won) for state in states for draw in state.own]
                submissions = [{d.turn: share for d, share in own if d.game is game} for game in group]
                scores[number] = reward.weight, win_margins(group, submissions, shared_GG)
                prize = reward.weight
        by_game = group_advantages(scores, [len(game.turns) for game in group], shared_GG)
        advantages = dict(zip((game.play_id for game in group), by_game))
        forks_rows = []
        for state in states if prize else ():
            if not state.losses or not (winner := state.winner):
                continue
            paid = prize * state.losses
            if winner.game.play_id in advantages:
                advantages[winner.game.play_id][winner.turn, CONTENT] += paid
            else:
                forks_rows += rows_of([(winner.tokens, [paid / unit] * len(winner.tokens.positions))])
        rows = [row for game in group for row in self._game_rows(game, advantages[game.play_id] / unit)]
        tally.chosen_tokens += sum(len(row.positions) for row in rows)
        tally.read_tokens += sum(len(row.ids) for row in rows)
        return rows + forks_rows

    def _game_rows(self, game: Trajectory, advantages: Advantages) -> list[Row]:
        for turn, by_part in zip(game.turns, advantages):
            if by_part[CONTENT] + by_part[REPLY] > 0 and not self.task.may_reward(game, turn):
                by_part[CONTENT] = -by_part[REPLY]
        return game_rows([turn.reply for turn in game.turns], advantages, self.task.prompter)

    def metrics(self, tallies: Sequence[Tally]) -> dict[str, float]:
        measured = self.task.summary(pooled(sample for tally in tallies for sample in tally.samples))
        means = pooled(sample for tally in tallies for sample in tally.means)
        known = {name: value for name, value in measured.items() if value is not None}
        return known | {name: fmean(values) for name, values in means.items()}


def _trimmed(row: Row) -> Row:
    """Nothing after its last advantage bears on the gradient."""
    kept = max(number for number, weight in enumerate(row.weights, 1) if weight)
    end = row.positions[kept - 1] + 1
    supports = {position: allowed for position, allowed in row.supports.items() if position < end}
    return Row(row.ids[:end], row.positions[:kept], row.weights[:kept], row.logprobs[:kept], supports)


def _merged(rows: list[Row]) -> list[Row]:
    """Identical games train as one row, with their advantages summed."""
    twins = defaultdict(list)
    for row in rows:
        # Clipping treats the two signs differently, so only rows with equal advantages are merged.
        twins[tuple(row.ids), tuple(row.positions), tuple(row.weights)].append(row)
    for first, *others in twins.values():
        first.weights = [advantage * (1 + len(others)) for advantage in first.weights]
    return [first for first, *_ in twins.values()]
