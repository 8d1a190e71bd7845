"""Each pass reads all the tokens that any game has waiting, and samples one more for every game."""

import sys
from itertools import accumulate, chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zendo_rl.models.merging import merged_copy
from zendo_rl.models.sampling import Sampling
from zendo_rl.rollout.samplers.base import Request
from zendo_rl.rollout.samplers.graphs.layers import ATTENTION, FlatCache, flatten_layers
from zendo_rl.rollout.samplers.graphs.replay import Graphs
from zendo_rl.rollout.samplers.row_sampler import BLANK_SLOT, FIRST_GAME_SLOT
from zendo_rl.rollout.samplers.torch_rows import TorchRows

PASS_SIZES = (32, 64, 128, 256, 512, 1024, 2048)  # tokens


class GraphSampler(TorchRows):
    """Plays the weights as they were when it was made. Dropping it frees its memory."""

    _cache: FlatCache

    @torch.inference_mode()
    def __init__(self, model: Any, sampling: Sampling, capacity: int) -> None:
        super().__init__(model, sampling, capacity)
        self._merged = merged_copy(self.model, ATTENTION)
        flatten_layers(self._merged)
        self._cache = FlatCache(self.model.device, FIRST_GAME_SLOT)
        self._cache_size = (0, 0)
        self._graphs = Graphs(self.model.device)

    @torch.inference_mode()
    def finished(self) -> list[Request]:
        self._close_gaps()
        self._cache.slots_expected = max(self._cache.slots_expected, FIRST_GAME_SLOT + len(self._games))
        self._admit_new_games()
        done: list[Request] = []
        while self._rows and not done:
            done = self._step()
        return done

    def _step(self) -> list[Request]:
        rows = self._parted(list(self._rows), sys.maxsize)
        tokens = [row.games[0].ids[row.length :] for row in rows]
        lasts = [end - 1 for end in accumulate(map(len, tokens))]
        logits_BV = self._forward(lasts, [row.slot for row in rows], [row.length for row in rows], tokens)
        for row in rows:
            row.length = len(row.games[0].ids)
        games = [game for row in rows for game in row.games]
        self._extend(games, logits_BV, [i for i, row in enumerate(rows) for _ in row.games])
        return [game.request for game in games if game.request.done]

    def _forward(
        self, wanted: list[int], slots: list[int], lengths: list[int], tokens: list[list[int]]
    ) -> Tensor:
        counts = np.array([len(row) for row in tokens])
        if (size := self._cache.reserve(int((counts + lengths).max()))) != self._cache_size:
            self._cache_size = size
            self._graphs.forget()
        ends = counts.cumsum()
        read = np.arange(ends[-1]) - (ends - counts).repeat(counts)  # of its row, before each token
        listed = np.stack([list(chain(*tokens)), np.repeat(slots, counts), np.repeat(lengths, counts) + read])
        most, ending = PASS_SIZES[-1], np.array(wanted, int)
        parts = [
            self._pass(listed[:, start : start + most], ending[ending // most == start // most] - start)
            for start in range(0, ends[-1], most)
        ]
        return torch.cat(parts) if len(parts) > 1 else parts[0]

    def _pass(self, listed: np.ndarray, wanted: np.ndarray) -> Tensor:
        """`listed` has each token's id, slot and position. Returns the logits after the `wanted` tokens."""
        count = listed.shape[1]
        size = next(size for size in PASS_SIZES if size >= count)
        padded = np.zeros((5, size), np.int64)
        padded[1] = BLANK_SLOT  # padding writes its keys there, which no row copies
        padded[:3, :count] = listed
        firsts = np.flatnonzero(np.diff(listed[1], prepend=-1))
        padded[3, firsts] = np.diff(firsts, append=count)
        padded[4, : len(wanted)] = wanted
        logits_RV = self._graphs.run(self._logits, torch.from_numpy(padded))
        return logits_RV[: len(wanted)].to(torch.float32, copy=True)

    def _logits(self, padded: Tensor) -> Tensor:
        """This is what a graph holds, so it must not wait for a value, or depend on one in Python."""
        ids, slots, positions, runs, wanted = padded
        slot_count, _ = self._cache_size
        return self._merged(
            ids[None],
            attention_mask=self._cache.begin(slots, positions, runs),
            position_ids=positions[None],
            cache=self._cache,
            use_cache=True,
            logits_to_keep=wanted[:slot_count],
        ).logits[0]
