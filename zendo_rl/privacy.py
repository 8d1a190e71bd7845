"""Keeping keys out of all that is written or shown."""

import hashlib
import json
import re
from collections.abc import Callable
from typing import Any, NoReturn, Self
from urllib.parse import quote, unquote

_URL = re.compile(
    r"""(?P<scheme>\b[a-z]{2,8}://)(?P<user>[^\s"]*@)?(?P<host>[^\s"'/?#]*)"""
    r"""(?P<path>[^\s"?#]*?)(?P<query>[?#][^\s"]*?)?(?=[:,.)'`]*(?:[\s"]|$))""",
    re.IGNORECASE,
)
_PLAIN_SEGMENT = re.compile(r"|api|openai|v\d(alpha|beta)?|hidden-[0-9a-f]{4}")
_HUB = "huggingface.co"  # its paths are models' names, which its errors give
_SHORTEST_UNMISTAKABLE = 6  # a shorter key may be a part of any word


class Secret:
    """Text that can't be printed, pickled, or written as JSON or YAML."""

    __slots__ = ("_text",)

    def __init__(self, text: str) -> None:
        self._text = text

    def reveal(self) -> str:
        return self._text

    def blanked_from(self, text: str) -> str:
        """Servers echo keys, as they are or escaped."""
        key = self._text
        forms = {key, unquote(key), quote(key, safe=""), json.dumps(key)[1:-1], repr(key)[1:-1]}
        pattern = "|".join(map(re.escape, sorted(forms, key=len, reverse=True)))
        if len(key) < _SHORTEST_UNMISTAKABLE:
            pattern = rf"(?<![A-Za-z0-9])(?:{pattern})(?![A-Za-z0-9])"
        return re.sub(pattern, "[key]", text) if key else text

    def __repr__(self) -> str:
        return "[key]"

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TypeError("a secret can't be serialised")


def has_credentials(url: str) -> bool:
    return any(mark in url for mark in "@?#")


def path_secrets(url: str) -> list[Secret]:
    """Some gateways take their key in the path, so any part of it that isn't a usual one may be a key."""
    return [Secret(segment) for segment in url.split("/")[3:] if not _PLAIN_SEGMENT.fullmatch(segment)]


def _public_url(url: re.Match[str]) -> str:
    origin, path = url["scheme"] + url["host"], url["path"]
    if url["host"] != _HUB and path_secrets(origin + path):
        # Enough to tell two endpoints apart, and too little to confirm a guess at a key.
        path = f"/hidden-{hashlib.blake2b(path.encode(errors='replace'), digest_size=2).hexdigest()}"
    return origin + path


def map_texts(function: Callable[[str], Any], value: Any) -> Any:
    """Apply it to each text in nested lists and mappings."""
    if isinstance(value, dict):
        return {key: map_texts(function, item) for key, item in value.items()}
    if isinstance(value, list):
        return [map_texts(function, item) for item in value]
    return function(value) if isinstance(value, str) else value


def public[T](value: T) -> T:
    """A text or settings, with each URL cut down to what can't hold a key."""
    return map_texts(lambda text: _URL.sub(_public_url, text), value)
