"""The base of all typed settings."""

import re
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, ValidatorFunctionWrapHandler, field_validator

from zendo_rl.errors import UserError

_TYPE_NAME = re.compile(r"str|int|float|bool|[\w-]+\[.*\]")  # by which pydantic names a union's member


def _truth_became_number(given: Any, read: Any) -> bool:
    if isinstance(given, dict) and isinstance(read, dict):
        return any(map(_truth_became_number, given.values(), read.values()))
    if isinstance(given, list) and isinstance(read, list | tuple):
        return any(map(_truth_became_number, given, read))
    return isinstance(given, bool) and not isinstance(read, bool)


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @field_validator("*", mode="wrap")
    @classmethod
    def _no_is_not_zero(cls, given: Any, read: ValidatorFunctionWrapHandler) -> Any:
        value = read(given)
        # Models that ignore extra keys only look over what a program wrote.
        if cls.model_config["extra"] == "forbid" and _truth_became_number(given, value):
            raise ValueError("Input should be a number, not yes or no")
        return value

    @classmethod
    def parse(cls, values: Any) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as invalid:
            # Each member of a union objects. The one of the right type knows what is wrong.
            errors = invalid.errors()
            of_key = [error for error in errors if error["loc"][:1] == errors[0]["loc"][:1]]
            error = min(of_key, key=lambda error: (error["type"].endswith("_type"), -len(error["loc"])))
            key = ".".join(str(part) for part in error["loc"] if not _TYPE_NAME.fullmatch(str(part)))
            if error["type"] == "extra_forbidden":
                raise UserError(f"unknown key {key}") from None
            cause = error["msg"].removeprefix("Value error, ")
            raise UserError(f"{key}: {cause}" if key else cause) from None
