"""Worlds: which pieces exist, and how many make a scene."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from zendo_rl.errors import UserError

ATTRIBUTES = ("color", "shape", "size", "orientation")
SIZE = ATTRIBUTES.index("size")

Piece = int  # its attributes' value indices, as the digits of one number
Scene = tuple[Piece, ...]


@dataclass(frozen=True)
class World:
    values: tuple[tuple[str, ...], ...]  # by attribute; sizes ascend
    max_pieces: int
    ordered: bool = False

    @cached_property
    def piece_count(self) -> int:
        return math.prod(map(len, self.values))

    @cached_property
    def strides(self) -> tuple[int, ...]:
        return tuple(math.prod(map(len, self.values[a + 1 :])) for a in range(len(ATTRIBUTES)))

    @cached_property
    def vocabulary(self) -> dict[str, tuple[int, int]]:
        """Each value's name, with its attribute and its index there."""
        return {name: (a, v) for a, names in enumerate(self.values) for v, name in enumerate(names)}

    def scenes_of_size(self, size: int) -> int:
        return self.piece_count**size if self.ordered else math.comb(self.piece_count + size - 1, size)

    def value(self, piece: Any, attribute: int) -> Any:
        """The value's index, for one piece or an array of them."""
        return piece // self.strides[attribute] % len(self.values[attribute])

    def with_value(self, piece: Piece, attribute: int, value: int) -> Piece:
        return piece + (value - self.value(piece, attribute)) * self.strides[attribute]

    def shifted(self, piece: Piece, attribute: int, by: int = 1) -> Piece:
        value = (self.value(piece, attribute) + by) % len(self.values[attribute])
        return self.with_value(piece, attribute, value)

    def words(self, piece: Piece) -> tuple[str, ...]:
        return tuple(names[self.value(piece, a)] for a, names in enumerate(self.values))

    def piece(self, words: Sequence[object]) -> Piece:
        """The piece with these values, given in the order of ATTRIBUTES."""
        piece = 0
        for attribute, word in enumerate(words):
            found = self.vocabulary.get(word.strip().upper()) if isinstance(word, str) else None
            if found is None or found[0] != attribute:
                raise UserError(f"{ATTRIBUTES[attribute]} must be one of {' '.join(self.values[attribute])}")
            piece += found[1] * self.strides[attribute]
        return piece

    def check_size(self, size: int) -> None:
        if not 1 <= size <= self.max_pieces:
            raise UserError(f"a scene has 1 to {self.max_pieces} pieces")

    @cached_property
    def _pieces_json(self) -> dict[Piece, dict[str, str]]:
        return {}

    @cached_property
    def _pieces_read(self) -> dict[tuple[object, ...], Piece]:
        return {}

    def scene_to_json(self, scene: Scene) -> list[dict[str, str]]:
        known = self._pieces_json
        return [known.get(p) or known.setdefault(p, dict(zip(ATTRIBUTES, self.words(p)))) for p in scene]

    def scene_from_json(self, pieces: Any) -> Scene:
        if not isinstance(pieces, list):
            raise UserError("a scene is a list of pieces")
        self.check_size(len(pieces))
        return tuple(map(self._piece_from_json, pieces))

    def _piece_from_json(self, piece: Any) -> Piece:
        try:
            return self._pieces_read[tuple(piece.items())]
        except KeyError, TypeError, AttributeError:
            if not isinstance(piece, dict):
                raise UserError(f"a piece is an object with {', '.join(ATTRIBUTES)}") from None
        fields = {str(key).strip().lower(): word for key, word in piece.items()}
        found = self.piece([fields.get(attribute) for attribute in ATTRIBUTES])
        if tuple(piece.items()) == tuple(self.scene_to_json((found,))[0].items()):
            self._pieces_read[tuple(piece.items())] = found  # run files repeat these by the million
        return found

    def to_json(self) -> dict[str, Any]:
        attributes = dict(zip(ATTRIBUTES, map(list, self.values)))
        return {"attributes": attributes, "max_pieces": self.max_pieces, "ordered": self.ordered}

    @staticmethod
    def from_json(spec: Any) -> World:
        if not isinstance(spec, dict) or not isinstance(spec.get("attributes"), dict):
            raise UserError("a world needs `attributes` and `max_pieces`")
        attributes = {str(key).lower(): names for key, names in spec["attributes"].items()}
        unknown = (spec.keys() - {"attributes", "max_pieces", "ordered"}) | (attributes.keys() - ATTRIBUTES)
        if unknown:
            raise UserError(f"unknown key in the world: {min(map(str, unknown))}")
        values = tuple(_value_names(name, attributes.get(name)) for name in ATTRIBUTES)
        names = [name for group in values for name in group]
        if len(set(names)) < len(names):
            raise UserError(f"the world names {max(names, key=names.count)} twice")
        max_pieces, ordered = spec.get("max_pieces"), spec.get("ordered", False)
        if type(max_pieces) is not int or max_pieces < 1:
            raise UserError("the world's max_pieces must be a whole number from 1 up")
        if not isinstance(ordered, bool):
            raise UserError("the world's `ordered` must be true or false")
        return World(values, max_pieces, ordered)


def _value_names(attribute: str, names: Any) -> tuple[str, ...]:
    if not isinstance(names, list) or not names:
        raise UserError(f"the world needs a list of values for {attribute}")
    for name in names:
        # x2 counts pieces, and x0 is a variable.
        if not isinstance(name, str) or not re.fullmatch(r"(?!X\d+$)[A-Z][A-Z0-9_]*", name.strip().upper()):
            raise UserError(f"{name!r} can't be a {attribute}: use a word, in quotes if YAML misreads it")
    return tuple(name.strip().upper() for name in names)


BASE_WORLD = World(
    values=(
        ("RED", "BLUE", "GREEN", "YELLOW"),
        ("PYRAMID", "WEDGE", "BLOCK"),
        ("SMALL", "MEDIUM", "LARGE"),
        ("UPRIGHT", "FLAT"),
    ),
    max_pieces=3,
)
ROW_WORLD = replace(BASE_WORLD, ordered=True)
WIDE_WORLD = replace(BASE_WORLD, max_pieces=4)
