"""Rewards by name, with their weights."""

import inspect
import math
import re
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from zendo_rl.core.trajectory import Trajectory
from zendo_rl.errors import UserError, located
from zendo_rl.plugins import load_object
from zendo_rl.rewards.base import Reward, total
from zendo_rl.rewards.simple import consistency, information, per_experiment, win
from zendo_rl.rewards.stop import StopReward

_PLAIN: dict[str, Reward] = {
    "win": win,
    "information": information,
    "consistency": consistency,
    "per-experiment": per_experiment,
}

_KEY_OPTION = re.compile(r"(api|access|auth|hub|hf)_?(key|token)|secret|password|^token$", re.IGNORECASE)


class WeightedReward(NamedTuple):
    name: str
    weight: float
    function: Reward


def build_rewards(config: dict[str, float | dict[str, Any]]) -> list[WeightedReward]:
    """Each entry is a weight, or a mapping of `weight`, `whole_game` and the reward's own options."""
    rewards = []
    for name, entry in config.items():
        options = dict(entry) if isinstance(entry, dict) else {"weight": entry}
        weight, whole_game = options.pop("weight", 1.0), options.pop("whole_game", False)
        with located(f"reward {name}"):
            if (
                type(weight) not in (int, float)
                or not math.isfinite(weight)
                or not isinstance(whole_game, bool)
            ):
                raise UserError("weight must be a number, and whole_game true or false")
            function = _function(name, options)
        rewards.append(WeightedReward(name, weight, partial(_summed, function) if whole_game else function))
    return rewards


def stop_options(config: dict[str, float | dict[str, Any]]) -> StopReward:
    given = entry if isinstance(entry := config.get("stop"), dict) else {}
    return StopReward.parse({key: given[key] for key in given.keys() - {"weight", "whole_game"}})


def annotate(trajectory: Trajectory, beliefs: Sequence[Any], rewards: Sequence[WeightedReward]) -> None:
    trajectory.rewards = {reward.name: reward.function(trajectory, beliefs) for reward in rewards}


def suits_any_game(name: str) -> bool:
    """The other built-in rewards read Zendo's moves or its beliefs."""
    return name == "win" or ":" in name


def _function(name: str, options: dict[str, Any]) -> Reward:
    if name == "stop":
        return StopReward.parse(options)
    if ":" in name:
        return _plugin(name, options)
    if name not in _PLAIN:
        raise UserError(f"unknown: use stop, {', '.join(_PLAIN)}, or file.py:function")
    if options:
        raise UserError(f"unknown key {next(iter(options))}")
    return _PLAIN[name]


def _plugin(name: str, options: dict[str, Any]) -> Reward:
    if key := next(filter(_KEY_OPTION.search, options), None):
        raise UserError(f"options are recorded, so read {key} from the environment instead")
    function = load_object(name)
    try:
        inspect.signature(function).bind("trajectory", "beliefs", **options)
    except TypeError as error:
        raise UserError(f"it can't be called with a trajectory, beliefs and its options: {error}") from None
    return partial(function, **options)


def _summed(reward: Reward, trajectory: Trajectory, beliefs: Sequence[Any]) -> float:
    return total(reward(trajectory, beliefs))
