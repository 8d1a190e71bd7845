"""Slots as mlx-lm's caches. Its own batches copy every game's cache whenever one reply ends."""

from itertools import count
from typing import Any

import mlx.core as mx
from mlx_lm.models.cache import ArraysCache, KVCache, RotatingKVCache, make_prompt_cache

from zendo_rl.errors import UserError
from zendo_rl.rollout.samplers.slots import Slots

_PASSES_A_CLEARING = 256  # MLX keeps freed buffers, and games leave them in ever new sizes


class MlxCache(Slots):
    def __init__(self, model: Any, slots_in_use: int) -> None:
        super().__init__(slots_in_use)
        self._usual = make_prompt_cache(model)
        kinds = set(map(type, self._usual))
        if others := kinds - {KVCache, RotatingKVCache, ArraysCache}:
            raise UserError(f"the MLX sampler lacks {model.model_type}'s {others.pop().__name__}")
        self._passes = count(1)
        self.has_states = ArraysCache in kinds

    def _zeros(self, like: Any, *shape: int) -> Any:
        return mx.zeros(shape, like.dtype)

    def _copy(self, sources: list[int], targets: list[int], length: int) -> None:
        source, target = mx.array(sources), mx.array(targets)
        for stored in self._by_position.values() if length else ():
            stored[target, :, :length] = _settled(stored[source, :, :length])
        for stored in self._states.values():
            stored[target] = _settled(stored[source])

    def read(self, model: Any, ids_BW: Any, slots: list[int], lengths: list[int]) -> Any:
        """Add tokens to these slots. Returns their logits, which MLX computes only if they are used."""
        rows = _Rows(slots, lengths, ids_BW.shape[1])
        self._reserve(rows.seen)
        layers = [
            self._states_of(number, rows, len(usual.cache))
            if isinstance(usual, ArraysCache)
            else _Attention(self, number, rows)
            for number, usual in enumerate(self._usual)
        ]
        logits_BWV = model(ids_BW, cache=layers)
        for number, layer in enumerate(layers):
            for i, new in enumerate(layer.cache if isinstance(layer, ArraysCache) else ()):
                self.state((f"state {i}", number), new)[rows.index] = new
        mx.async_eval(*self._by_position.values(), *self._states.values())
        if next(self._passes) % _PASSES_A_CLEARING == 0:
            mx.clear_cache()
        return logits_BWV

    def _states_of(self, layer: int, rows: _Rows, size: int) -> ArraysCache:
        states = ArraysCache(size)
        for i in range(size):
            if (stored := self._states.get((f"state {i}", layer))) is not None:
                states[i] = stored[rows.slots_B]
        return states


def _settled(gathered: Any) -> Any:
    """MLX writes to an array in place only once nothing else waits to read it."""
    mx.async_eval(gathered)
    return gathered


class _Rows:
    """Those of one pass."""

    def __init__(self, slots: list[int], lengths: list[int], width: int) -> None:
        self.slots_B, self.lengths_B, self.seen = mx.array(slots), mx.array(lengths), max(lengths) + width
        self.positions_BW = self.lengths_B[:, None] + mx.arange(width)
        in_a_row = slots == list(range(slots[0], slots[0] + len(slots)))
        self.index = slice(slots[0], slots[-1] + 1) if in_a_row else self.slots_B


class _Attention:
    """What an attention layer takes for its cache."""

    def __init__(self, cache: MlxCache, layer: int, rows: _Rows) -> None:
        self._cache, self._layer, self._rows = cache, layer, rows
        self.offset = rows.lengths_B

    def make_mask(self, width: int, window_size: int | None = None, **_: Any) -> Any:
        back_B1WS = self._rows.positions_BW[:, None, :, None] - mx.arange(self._rows.seen)
        return (back_B1WS >= 0) & (back_B1WS < window_size) if window_size else back_B1WS >= 0

    def update_and_fetch(self, keys: Any, values: Any) -> tuple[Any, Any]:
        return self._append("keys", keys), self._append("values", values)

    def _append(self, name: str, new_BHWD: Any) -> Any:
        rows, stored = self._rows, self._cache.by_position((name, self._layer), new_BHWD)
        stored[rows.slots_B[:, None], :, rows.positions_BW] = new_BHWD.swapaxes(1, 2)
        return stored[rows.index, :, : rows.seen]
