"""A cache in which every row has its own length, and rows can be copied. It knows no array library."""

from abc import ABC, abstractmethod
from typing import Any

_GROWTH = 224  # tokens


class Slots(ABC):
    """Attention layers keep keys and values by position; linear-attention layers keep a state.

    A new slot is all zeros.
    """

    def __init__(self, slots_in_use: int) -> None:
        self.slots_in_use = self.slots_expected = slots_in_use
        self._by_position: dict[tuple[str, int], Any] = {}  # slots, heads, positions, features
        self._states: dict[tuple[str, int], Any] = {}  # slots first
        self._slot_count = self._length = 0

    @abstractmethod
    def _zeros(self, like: Any, *shape: int) -> Any: ...

    @abstractmethod
    def _copy(self, sources: list[int], targets: list[int], length: int) -> None: ...

    def _reserve(self, length: int) -> None:
        """Growing also drops unused slots, since the longest games are usually the last few."""
        if self.slots_in_use <= self._slot_count and length <= self._length:
            return
        self._resize(self._grown(length) if length > self._length else self._length)

    def _grown(self, length: int) -> int:
        return max(length + _GROWTH, self._length * 5 // 4)

    def trim(self, longest: int) -> None:
        """Give back memory once most of it is unused. No slot in use holds over `longest` tokens."""
        length = longest + _GROWTH
        if self._length > 2 * length or self._slot_count > 4 * max(self.slots_in_use, self.slots_expected):
            self._resize(min(length, self._length))

    def _resize(self, length: int) -> None:
        kept, kept_length = min(self._slot_count, self.slots_in_use), min(self._length, length)
        self._slot_count, self._length = max(self.slots_in_use, self.slots_expected), length
        for key, old in self._by_position.items():
            self._by_position[key] = self._new_by_position(old)
            self._by_position[key][:kept, :, :kept_length] = old[:kept, :, :kept_length]
        for key, old in self._states.items():
            self._states[key] = self._zeros(old, self._slot_count, *old.shape[1:])
            self._states[key][:kept] = old[:kept]

    def _new_by_position(self, like: Any) -> Any:
        return self._zeros(like, self._slot_count, like.shape[1], self._length, like.shape[3])

    def copy(self, sources: list[int], targets: list[int], length: int) -> None:
        if not sources:
            return
        self._reserve(length)
        self._copy(sources, targets, length)

    def by_position(self, key: tuple[str, int], like_BHWD: Any) -> Any:
        if key not in self._by_position:
            self._by_position[key] = self._new_by_position(like_BHWD)
        return self._by_position[key]

    def state(self, key: tuple[str, int], like: Any) -> Any:
        if key not in self._states:
            self._states[key] = self._zeros(like, self._slot_count, *like.shape[1:])
        return self._states[key]
