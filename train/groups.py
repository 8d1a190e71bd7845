"""One round of GRPO play: groups of games in, training rows out."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from zendo_rl.core.rows import Row
from zendo_rl.core.seeding import seed_of
from zendo_rl.errors import UserError
from zendo_rl.eval.diagnose import Samples, behaviour, pooled
from zendo_rl.game.world import World
from zendo_rl.rewards.advantages import group_advantages
from zendo_rl.rewards.credit import game_rows
from zendo_rl.rollout.collector import Player, Rollout, collect
from zendo_rl.tasks.zendo import Task


@dataclass
class Tally:
    """What a round adds up to. Processes exchange these."""

    games: int = 0
    chosen_tokens: int = 0  # in all games, with or without signal: the loss is a mean over these
    read_tokens: int = 0
    trained_tokens: int = 0
    rules: set[tuple[str, World]] = field(default_factory=set)
    samples: list[Samples] = field(default_factory=list)


@dataclass
class Round:
    rows: list[Row]
    tally: Tally
    example: Any  # one of its envs


def play_round(
    task: Task, player: Player, numbers: Sequence[int], size: int, seed: int, scale: bool, merge: bool
) -> Round:
    """With `merge`, identical games train as one row with their advantages summed."""
    groups = {number: task.group(number, size) for number in numbers}
    by_play_id = {
        seed_of("rollout", seed, n, copy): env for n, envs in groups.items() for copy, env in enumerate(envs)
    }
    played = {id(rollout.env): rollout for rollout in collect(by_play_id.items(), player)}
    rows, tally = [], Tally()
    for envs in groups.values():
        # A game that outgrew its context is judged as it stands. Leaving it out would excuse rambling.
        rollouts = [played[id(env)] for env in envs]
        if not all(rollout.replies for rollout in rollouts):
            raise UserError("not even a game's first reply fits: raise max_game_tokens, or shorten replies")
        tally.games += size
        tally.samples.append({"overlong": [not env.outcome for env in envs]})
        group_rows = _group_rows(task, rollouts, scale, tally)
        useful = [row for row in group_rows if any(row.advantages)]
        tally.samples.append({"skipped_groups": [not useful]})
        tally.chosen_tokens += sum(len(row.positions) for row in group_rows)
        tally.read_tokens += sum(len(row.ids) for row in group_rows)
        rows += _merged(useful) if merge else useful
    tally.trained_tokens = sum(len(row.ids) for row in rows)
    return Round(rows, tally, next(iter(by_play_id.values())))


def _group_rows(task: Task, rollouts: list[Rollout[Any]], scale: bool, tally: Tally) -> list[Row]:
    judged = task.judge([rollout.env for rollout in rollouts])
    tally.rules |= judged.rules
    tally.samples.append(judged.samples)
    advantages = group_advantages(judged.scores, [len(rollout.replies) for rollout in rollouts], scale)
    return [
        row
        for r, by_turn in zip(rollouts, advantages)
        for row in game_rows(r.replies, by_turn, task.choice_end)
    ]


def _merged(rows: list[Row]) -> list[Row]:
    twins = defaultdict(list)
    for row in rows:
        # Clipping treats the two signs differently, so only rows with equal advantages are merged.
        twins[tuple(row.ids), tuple(row.positions), tuple(row.advantages)].append(row)
    for first, *others in twins.values():
        first.advantages = [advantage * (1 + len(others)) for advantage in first.advantages]
    return [first for first, *_ in twins.values()]


def round_metrics(tallies: Sequence[Tally]) -> dict[str, float]:
    samples = pooled(sample for tally in tallies for sample in tally.samples)
    extra = {
        name: fmean(values)
        for name, values in samples.items()
        if name.startswith(("rewards/", "skipped", "overlong"))
    }
    return {name: value for name, value in (behaviour(samples) | extra).items() if value is not None}
