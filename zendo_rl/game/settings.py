"""A game's budget, prices and number of submissions."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from zendo_rl.errors import UserError

_LARGEST = 1000


class GameSettings(NamedTuple):
    """The defaults are ZendoBench's."""

    budget: int = 30
    submissions: int = 2
    experiment_cost: int = 1
    submission_cost: int = 3
    malformed_cost: int = 1

    @staticmethod
    def among(values: Mapping[str, Any]) -> GameSettings:
        """From those of these keys that are settings, and not None."""
        given = {key: values[key] for key in GameSettings._fields if values.get(key) is not None}
        for key, value in given.items():
            least = int(key != "submission_cost")  # were any other move free, a game might never end
            if type(value) is not int or not least <= value <= _LARGEST:
                raise UserError(f"{key} must be a whole number from {least} to {_LARGEST}")
        settings = GameSettings(**given)
        if settings.budget < settings.submission_cost:
            raise UserError(f"budget must cover one submission, which costs {settings.submission_cost}")
        return settings

    @property
    def changes(self) -> dict[str, int]:
        return {key: value for key, value in self._asdict().items() if value != self._field_defaults[key]}

    def describe_changes(self) -> str:
        return ", ".join(f"{key.replace('_', ' ')} {value}" for key, value in self.changes.items())


STANDARD = GameSettings()
