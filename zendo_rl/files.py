"""Reading the files that users write, and guarding those that runs write."""

import fcntl
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import yaml

from zendo_rl.errors import UserError

CONFIGS = Path(__file__).parent / "configs"
# PyYAML takes 1e-5 for text. The limits on digits keep a 16-digit digest from reading as a number.
EXPONENT_FORM = re.compile(r"[-+]?(\d{1,9}(\.\d*)?|\.\d+)[eE][-+]?\d{1,3}$")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text: save it as UTF-8") from None


def read_json_lines(path: Path) -> list[Any]:
    return [json.loads(line) for line in read_text(path).splitlines()]


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """YAML would silently keep the last of two equal keys."""
        keys = [key.value for key, _ in node.value]
        for position, (key, _) in enumerate(node.value):
            if key.value in keys[:position]:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)

    def construct_text(self, node: yaml.ScalarNode) -> str:
        return node.value

    def construct_decimal(self, node: yaml.ScalarNode) -> int | str:
        """YAML would read 010 as 8, and 1:30 as 90."""
        return int(node.value) if re.fullmatch(r"[-+]?\d+(_\d+)*", node.value) else node.value


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", EXPONENT_FORM, list("-+.0123456789"))
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_decimal)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_text)


def parse_yaml(text: str) -> Any:
    """Files and flags are all read here."""
    return yaml.load(text.replace("\N{NO-BREAK SPACE}", " "), _Loader)  # as copied from a web page


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = parse_yaml(read_text(path))
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{path}{line}: {error.problem}") from None
    except yaml.YAMLError as error:
        raise UserError(f"{path}: {error}") from None
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold `key: value` lines")
    return content


def find_file(name: str, shipped: Path, what: str) -> Path:
    """A file of the user's, or else the shipped one of that name."""
    known = {path.stem: path for path in sorted(shipped.glob("*.*")) if path.suffix in (".yaml", ".txt")}
    if Path(name).is_file():
        return Path(name)
    if name not in known:
        raise UserError(f"no such {what}: {name} (give a file, or one of {', '.join(known)})")
    return known[name]


@contextmanager
def locked(path: Path) -> Iterator[BinaryIO]:
    """Open for appending, by this process alone. The lock goes with the process, however it ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"another process holds {path}") from None
        yield file
