"""`--key value` flags, which change a recipe from the command line."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import yaml

from zendo_rl.errors import UserError, note
from zendo_rl.files import parse_yaml

_ADDING = ("exclude", "traces")  # each time one is given
_NAMES = ("config", "out", "output_dir", "stage")  # text, even where it looks like a number


def parse_flags(arguments: Sequence[str]) -> dict[str, Any]:
    """`--key value` or `--key=value`, with values in YAML. A key alone means true."""
    flags: dict[str, Any] = {}
    for key, text in _pairs(arguments):
        last, value = key.rpartition(".")[2], _value(key, text)
        if last in _ADDING:
            value = [*flags.get(key, ()), *as_list(value, split=last == "exclude")]
        elif key in flags and flags[key] != value:
            note(f"--{key} is given more than once, and only the last counts")
        flags[key] = value
    return flags


def _pairs(arguments: Sequence[str]) -> Iterator[tuple[str, str | None]]:
    left = list(arguments)
    while left:
        argument = left.pop(0)
        if not argument.startswith("--"):
            raise UserError(f"unexpected argument {argument!r}: use --key value")
        name, has_value, text = argument[2:].partition("=")
        # Only a stage's or a reward's name, before or after a dot, keeps its dashes.
        key = name if "." in name else name.replace("-", "_")
        if has_value:
            yield key, text
        else:
            yield key, left.pop(0) if left and not left[0].startswith("--") else None


def _value(key: str, text: str | None) -> Any:
    last = key.rpartition(".")[2]
    if not text and last in (*_NAMES, *_ADDING):
        raise UserError(f"--{key} needs a value")
    if text is None:
        return True
    try:
        return text if last in _NAMES else parse_yaml(text)
    except yaml.YAMLError:
        raise UserError(f"the value of --{key} is not valid YAML") from None


def parse_varied(given: Sequence[str]) -> dict[str, list[Any]]:
    """Each is `key=a,b`, with values in YAML."""
    varied: dict[str, list[Any]] = {}
    for text in given:
        name, _, listed = text.partition("=")
        ((key, _),) = _pairs([f"--{name}"])
        try:
            values = parse_yaml(f"[{listed}]")
        except yaml.YAMLError:
            raise UserError(f"the values of --vary {key} are not valid YAML") from None
        if key in varied or len(values) < 2 or any(values.count(value) > 1 for value in values):
            raise UserError(f"give --vary {key} once, with two or more different values: {key}=A,B")
        varied[key] = values
    return varied


def as_list(value: Any, split: bool = True) -> list[Any]:
    if isinstance(value, str) and split:
        return [part.strip() for part in value.split(",")]
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def set_dotted(values: dict[str, Any], dotted: str, value: Any) -> None:
    key, _, rest = dotted.partition(".")
    if key == "rewards" and rest:
        values[key] = _with_reward_set(values.get(key, {"win": 1.0}), rest, value)
    elif rest:
        if isinstance(values.get(key), list):
            raise UserError(f"{key} is a list: give all of it")
        values[key] = dict(values[key]) if isinstance(values.get(key), dict) else {}
        set_dotted(values[key], rest, value)
    else:
        values[key] = value


def _with_reward_set(rewards: Any, dotted: str, value: Any) -> dict[str, Any]:
    """A plug-in's name has dots of its own. A weight leaves a reward's options, and an option its weight."""
    if not isinstance(rewards, dict):
        raise UserError("rewards must map names to weights")
    name, option = re.fullmatch(r"((?:[^:]*:)?[^.]*)\.?(.*)", dotted, re.DOTALL).groups()  # type: ignore[union-attr]
    entry = rewards.get(name, {})
    if not option and (isinstance(value, dict) or not isinstance(entry, dict) or not entry):
        return rewards | {name: value}
    options = dict(entry) if isinstance(entry, dict) else {"weight": entry}
    set_dotted(options, option or "weight", value)
    return rewards | {name: options}
