"""The stop-decision reward: was submitting now better than going on? docs/rewards.md derives it."""

import math
from collections.abc import Sequence

from pydantic import AliasChoices, Field

from zendo_rl.game.belief import Belief
from zendo_rl.game.env import ZendoTrajectory
from zendo_rl.game.episode import Experiment, Malformed, Observation, Submit, Turn
from zendo_rl.rewards.base import Decisions
from zendo_rl.settings import Settings

FORFEIT = -1.0  # for letting the game end with a submission unused
MALFORMED = -2.0  # the worst legal reply loses less than 1 on its choice, and 1 on its rule


class StopReward(Settings):
    experiment_cost: float = Field(default=0.02, gt=0, lt=1)
    bits_per_experiment: float = Field(default=0.5, gt=0)  # what the policy assumed for going on gains
    second_submission: float = Field(default=0.25, ge=0, lt=1)  # its chance to rescue a wrong first one
    # The top posterior that counts as certain. Recipes of 0.1.0 call it `settled`.
    certain: float = Field(default=0.99, gt=0, le=1, validation_alias=AliasChoices("certain", "settled"))

    def __call__(self, trajectory: ZendoTrajectory, beliefs: Sequence[Belief]) -> Decisions:
        moments = list(zip(trajectory.turns, trajectory.observations(), beliefs))
        choice = [self.choice(turn, seen, belief.top) for turn, seen, belief in moments]
        if not isinstance(trajectory.turns[-1].action, Submit):
            choice[-1] = FORFEIT
        return Decisions(
            choice,
            content=[self.rule(turn, belief) for turn, _, belief in moments],
            reply=[MALFORMED * isinstance(turn.action, Malformed) for turn in trajectory.turns],
        )

    def submit_value(self, top: float, seen: Observation) -> float:
        if top >= self.certain:
            return 1.0
        return top + (1 - top) * self.second_submission * seen.has_second_chance

    def go_on_value(self, top: float, seen: Observation) -> float:
        """Of the best number of further experiments, each paid for, and then submitting."""
        if seen.spare_experiments < 1:
            return 0.0
        bits_missing = math.log2(self.certain / top) if top else math.inf
        enough = max(1, math.ceil(min(seen.spare_experiments, bits_missing / self.bits_per_experiment)))
        return max(
            self.submit_value(
                top * 2 ** (self.bits_per_experiment * more),
                seen._replace(budget=seen.budget - more * seen.settings.experiment_cost),
            )
            - self.experiment_cost * more
            for more in range(1, enough + 1)
        )

    def choice(self, turn: Turn, seen: Observation, top: float) -> float:
        """Going on is free while it is the better choice. Otherwise, the shortfall from a sure win."""
        submit = self.submit_value(top, seen)
        if isinstance(turn.action, Submit):
            return submit - 1
        if isinstance(turn.action, Experiment):
            go_on = self.go_on_value(top, seen)
            return 0.0 if go_on > submit else go_on - 1
        return 0.0

    @staticmethod
    def rule(turn: Turn, belief: Belief) -> float | None:
        """0 for a most probable class, down to -1 for one that the evidence rules out."""
        if not isinstance(turn.action, Submit):
            return None
        return belief.probability_of(turn.action.rule) / belief.top - 1 if len(belief) else -1.0
