"""One round of GRPO play: groups of games in, training rows out."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from zendo_rl.core.rows import Row
from zendo_rl.core.samples import Samples, pooled
from zendo_rl.core.seeding import seed_of
from zendo_rl.core.task import GameStream, Rules, Task
from zendo_rl.core.trajectory import Trajectory
from zendo_rl.errors import UserError
from zendo_rl.rewards.advantages import group_advantages
from zendo_rl.rewards.base import total
from zendo_rl.rewards.credit import game_rows
from zendo_rl.rewards.weighted import WeightedReward, annotate
from zendo_rl.rollout.collector import Player, collect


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
    games: GameStream
    rewards: Sequence[WeightedReward]
    size: int
    seed: int

    def play(self, player: Player, numbers: Sequence[int]) -> list[list[Trajectory]]:
        games = [self.games[number] for number in numbers]
        ids = [
            [seed_of("rollout", self.seed, number, copy) for copy in range(self.size)] for number in numbers
        ]
        envs = ((play_id, game.start()) for game, group in zip(games, ids) for play_id in group)
        played = {trajectory.play_id: trajectory for trajectory in collect(envs, player)}
        return [[played[play_id] for play_id in group] for group in ids]

    def play_round(self, player: Player, numbers: Sequence[int], scale: bool, merge: bool) -> Round:
        """With `merge`, identical games train as one row with their advantages summed."""
        groups, rows, tally = self.play(player, numbers), [], Tally()
        for group in groups:
            # A game that outgrew its context is judged as it stands. Leaving it out would excuse rambling.
            if not all(trajectory.turns for trajectory in group):
                raise UserError(
                    "not even a game's first reply fits: raise max_game_tokens, or shorten replies"
                )
            for trajectory in group:
                self._judge(trajectory, tally)
            group_rows = self._rows(group, scale)
            useful = [row for row in group_rows if any(row.weights)]
            tally.means.append({"skipped_groups": [not useful]})
            tally.chosen_tokens += sum(len(row.positions) for row in group_rows)
            tally.read_tokens += sum(len(row.ids) for row in group_rows)
            rows += _merged(useful) if merge else useful
        tally.trained_tokens = sum(len(row.ids) for row in rows)
        return Round(rows, tally, groups[0][0])

    def _judge(self, trajectory: Trajectory, tally: Tally) -> None:
        beliefs = self.task.beliefs(trajectory)
        annotate(trajectory, beliefs, self.rewards)
        tally.games += 1
        tally.rules |= self.task.rules(trajectory)
        tally.samples.append(self.task.measures(trajectory, beliefs))
        totals = {f"rewards/{name}": [total(score)] for name, score in trajectory.rewards.items()}
        tally.means.append({"overlong": [bool(trajectory.error)], **totals})

    def _rows(self, group: list[Trajectory], scale: bool) -> list[Row]:
        scores = [(r.weight, [trajectory.rewards[r.name] for trajectory in group]) for r in self.rewards]
        advantages = group_advantages(scores, [len(trajectory.turns) for trajectory in group], scale)
        return [
            row
            for trajectory, by_turn in zip(group, advantages)
            for row in game_rows([turn.reply for turn in trajectory.turns], by_turn, self.task.prompter)
        ]

    def metrics(self, tallies: Sequence[Tally]) -> dict[str, float]:
        measured = self.task.summary(pooled(sample for tally in tallies for sample in tally.samples))
        means = pooled(sample for tally in tallies for sample in tally.means)
        known = {name: value for name, value in measured.items() if value is not None}
        return known | {name: fmean(values) for name, values in means.items()}


def _merged(rows: list[Row]) -> list[Row]:
    twins = defaultdict(list)
    for row in rows:
        # Clipping treats the two signs differently, so only rows with equal advantages are merged.
        twins[tuple(row.ids), tuple(row.positions), tuple(row.weights)].append(row)
    for first, *others in twins.values():
        first.weights = [advantage * (1 + len(others)) for advantage in first.weights]
    return [first for first, *_ in twins.values()]
