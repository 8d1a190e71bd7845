"""The stop-decision reward: what did this choice lose against the other? docs/rewards.md works a game."""

from collections.abc import Sequence
from typing import Any

from pydantic import AliasChoices, Field, model_validator

from zendo_rl.game.belief import Belief
from zendo_rl.game.env import ZendoTrajectory
from zendo_rl.game.episode import Malformed
from zendo_rl.rewards.base import Margins
from zendo_rl.settings import Settings

FORFEIT = -1.0  # for letting the game end with a submission unused
MALFORMED = -1.0

_RETIRED = ("bits_per_experiment", "second_submission")  # 0.1.0's guesses at what forks now measure


class StopReward(Settings):
    """The exact belief proves a submission early. Only the model's own chance shows going on to be waste."""

    experiment_cost: float = Field(default=0.02, gt=0, lt=1)
    # Of going on from settled evidence. A model that nearly always does has little gradient there.
    waiting_weight: float = Field(default=1.0, gt=0)
    # The top posterior that counts as certain. Recipes of 0.1.0 call it `settled`.
    certain: float = Field(default=0.99, gt=0, le=1, validation_alias=AliasChoices("certain", "settled"))

    @model_validator(mode="before")
    @classmethod
    def _refuse_retired_options(cls, given: Any) -> Any:
        if key := next((key for key in _RETIRED if key in given), None):
            raise ValueError(f"remove {key}: the model's own chance of winning has taken its place")
        return given

    def __call__(self, trajectory: ZendoTrajectory, beliefs: Sequence[Belief]) -> Margins:
        turns, seen = trajectory.turns, trajectory.observations()
        choice = [0.0] * len(turns)
        stop, final_chance = len(turns), 0.0  # of the next submission
        for number in reversed(range(len(turns))):
            chance, doubt = trajectory.chances.get(number), self._doubt(beliefs[number])
            if turns[number].chose_to_submit:
                choice[number] = -doubt
                stop, final_chance = number, float(turns[number].won) if chance is None else chance
            elif seen[number].spare_experiments < 1:
                choice[number] = FORFEIT - doubt
            elif not doubt and chance is not None:
                gain = final_chance - chance - self.experiment_cost * (stop - number)
                choice[number] = self.waiting_weight * gain
        return Margins(choice, content=[MALFORMED * isinstance(turn.action, Malformed) for turn in turns])

    def _doubt(self, belief: Belief) -> float:
        return 0.0 if belief.top >= self.certain else 1 - belief.top
