"""Many games at once on MLX."""

from collections.abc import Sequence
from itertools import batched
from typing import Any

import mlx.core as mx
import numpy as np

from zendo_rl.core.trees import padded
from zendo_rl.models.probe import Probe
from zendo_rl.models.sampling import Sampling
from zendo_rl.rollout.samplers.base import Branches, Request, by_stem
from zendo_rl.rollout.samplers.mlx_cache import MlxCache
from zendo_rl.rollout.samplers.mlx_tokens import choose_tokens
from zendo_rl.rollout.samplers.row_sampler import FIRST_GAME_SLOT
from zendo_rl.rollout.samplers.stepping import SteppingSampler

_PASS_COST = 24  # in tokens
_IDLE_COLUMNS = 4  # so many with no wanted logits are read apart, where the output layer never runs


class MlxSampler(SteppingSampler):
    """For evaluation: it reports no log-probabilities."""

    _cache: MlxCache

    def __init__(self, model: Any, context_length: int, sampling: Sampling, capacity: int) -> None:
        super().__init__(sampling, capacity, context_length)
        self._model, self._cache = model, MlxCache(model, FIRST_GAME_SLOT)
        self._set_up(self._cache.has_states, _PASS_COST, in_waves=mx.default_device() == mx.cpu)

    def check(self, probe: Probe, tolerance: float, who: str) -> None:
        self._check(probe, tolerance, who, lambda logits: np.array(logits.astype(mx.float32)))

    def likeliest_next(self, prompts: Sequence[Branches]) -> list[list[int]]:
        tokens: list[int] = []
        for batch in batched(
            (stem + ending for stem, endings in prompts for ending in endings), self.capacity
        ):
            # Padded on the right, where a causal model can't see it.
            logits = self._model(mx.array(padded(batch).clip(min=0)))
            tokens += (
                logits[mx.arange(len(batch)), mx.array([len(ids) - 1 for ids in batch])].argmax(-1).tolist()
            )
        return by_stem(tokens, prompts)

    def _forward(
        self, wanted: list[int], slots: list[int], lengths: list[int], tokens: list[list[int]]
    ) -> Any:
        ids_BW = mx.array(tokens)
        rows, columns = np.divmod(np.array(wanted, np.int32), ids_BW.shape[1])
        first = int(columns.min(initial=ids_BW.shape[1]))
        first = first if first >= _IDLE_COLUMNS or not wanted else 0
        if first:
            self._cache.read(self._model, ids_BW[:, :first], slots, lengths)
        if not wanted:
            return None
        logits_BWV = self._cache.read(self._model, ids_BW[:, first:], slots, [n + first for n in lengths])
        return logits_BWV[mx.array(rows), mx.array(columns - first)]

    def _choose(self, logits: Any, picks: list[int], requests: list[Request]) -> None:
        choose_tokens(logits[mx.array(picks)], requests, self.sampling)
