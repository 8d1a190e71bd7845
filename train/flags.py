"""`--key value` flags, which change a recipe from the command line."""

from collections.abc import Sequence
from typing import Any

import yaml

from zendo_rl.errors import UserError


def parse_flags(arguments: Sequence[str]) -> dict[str, Any]:
    """`--key value` or `--key=value`, with values in YAML. A key alone means true."""
    flags: dict[str, Any] = {}
    key = None
    for argument in arguments:
        if argument.startswith("--"):
            name, given, argument = argument[2:].partition("=")
            # Only a stage's or a reward's name, before or after a dot, keeps its dashes.
            key = name if "." in name else name.replace("-", "_")
            flags[key] = True
            if not given:
                continue
        if key is None:
            raise UserError(f"unexpected argument {argument!r}: use --key value")
        try:
            flags[key], key = yaml.safe_load(argument), None
        except yaml.YAMLError:
            raise UserError(f"the value of --{key} is not valid YAML") from None
    return flags


def set_dotted(values: dict[str, Any], dotted: str, value: Any) -> None:
    key, _, rest = dotted.partition(".")
    if rest:
        if isinstance(values.get(key), list):
            raise UserError(f"{key} is a list: give all of it")
        values[key] = dict(values[key]) if isinstance(values.get(key), dict) else {}
        set_dotted(values[key], rest, value)
    else:
        values[key] = value
