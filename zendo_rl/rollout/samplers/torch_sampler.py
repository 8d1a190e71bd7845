"""Continuous batching for any transformers decoder, on any device.

At each step every game feeds the model the same number of tokens, whether it sampled them or the
environment sent them. So nothing is padded, which linear attention needs.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from zendo_rl.errors import UserError
from zendo_rl.models.sampling import Sampling
from zendo_rl.rollout.collector import PlayId
from zendo_rl.rollout.samplers.base import Request
from zendo_rl.rollout.samplers.row_sampler import FIRST_GAME_SLOT, CacheRow, RowSampler
from zendo_rl.rollout.samplers.slot_cache import ATTENTION, SlotCache

_LONG_PROMPT = 48  # more unread tokens than this are read in passes of their own
_PASS_COST = 3  # in steps; such a pass has to gather its rows of the cache
_WAVE = 4  # games waiting, for each one still playing
_PASS_WIDTH, _PASS_TOKENS = 512, 8192
_LAYER_TYPES = {"full_attention", "sliding_attention", "chunked_attention", "linear_attention"}


def _width_to_read_ahead(backlogs: list[int]) -> int:
    """For a pass over only the rows that are behind, or 0 if stepping all rows together is quicker."""
    longest = max(backlogs, default=0)
    if longest >= _LONG_PROMPT:
        return min(_PASS_WIDTH, *(backlog for backlog in backlogs if backlog >= _LONG_PROMPT))
    if longest < _PASS_COST:
        return 0
    tokens, width = max((rows * width, width) for rows, width in enumerate(sorted(backlogs, reverse=True), 1))
    return width if tokens >= _PASS_COST * len(backlogs) else 0


class TorchSampler(RowSampler):
    _cache: SlotCache

    def __init__(self, model: Any, sampling: Sampling, capacity: int) -> None:
        super().__init__(model, sampling, capacity)
        config = self.model.config
        if others := set(getattr(config, "layer_types", None) or ()) - _LAYER_TYPES:
            raise UserError(f"the torch sampler lacks {config.model_type}'s {min(others)} layers")
        if chunk := getattr(config, "attention_chunk_size", None):  # within the first, attention is plain
            self.context_length = min(self.context_length, chunk - 1)
        self._head = self.model.get_output_embeddings()
        self._cache = SlotCache(self.model.device, FIRST_GAME_SLOT)

    def release(self, play_id: PlayId) -> None:
        super().release(play_id)
        if not self._games:  # a trainer's backward pass may be next, and needs the memory
            self._rows = []
            self._cache.slots_in_use = self._cache.slots_expected = FIRST_GAME_SLOT
            self._trim()

    @torch.inference_mode()
    def _trim(self) -> None:
        self._cache.trim(max([0, *map(len, self._prefixes), *(row.length for row in self._rows)]))

    @contextmanager
    def _attending(self) -> Iterator[None]:
        config = self.model.config
        usual, config._attn_implementation = config._attn_implementation, ATTENTION
        try:
            yield
        finally:
            config._attn_implementation = usual

    @torch.inference_mode()
    def finished(self) -> list[Request]:
        with self._attending():
            self._close_gaps()
            # A CPU pays for the longest row of each span, so it takes new games in waves of like length.
            admitting = self._cache.device.type != "cpu" or len(self._joining) >= _WAVE * len(self._rows)
            self._cache.slots_expected = (
                FIRST_GAME_SLOT + len(self._games) - (0 if admitting else len(self._joining))
            )
            self._trim()
            if admitting:
                self._admit_new_games()
            self._read_ahead()
            done: list[Request] = []
            while self._rows and not done:
                done = self._step()
            return done

    def _read_ahead(self) -> None:
        while width := _width_to_read_ahead([row.unread - 1 for row in self._rows]):
            rows = self._parted([row for row in self._rows if row.unread > width], width)
            for start in range(0, len(rows), _PASS_TOKENS // width):
                self._advance(rows[start : start + _PASS_TOKENS // width], width)

    def _step(self) -> list[Request]:
        width = min([row.unread for row in self._rows])
        rows = self._parted(list(self._rows), width)
        ready = [
            (i, game)
            for i, row in enumerate(rows)
            for game in row.games
            if len(game.ids) == row.length + width
        ]
        logits_BV = self._advance(rows, width, [i for i, _ in ready])
        return self._extend([game for _, game in ready], logits_BV) if ready else []

    def _advance(self, rows: list[CacheRow], width: int, wanted: Sequence[int] = ()) -> Tensor:
        tokens = [row.games[0].ids[row.length : row.length + width] for row in rows]
        logits_BV = self._forward(
            list(wanted), [row.slot for row in rows], [row.length for row in rows], tokens
        )
        for row in rows:
            row.length += width
        return logits_BV

    def _forward(
        self, wanted: list[int], slots: list[int], lengths: list[int], tokens: list[list[int]]
    ) -> Tensor:
        """The whole model runs, since it may scale or cap its logits."""
        positions, mask = self._cache.begin(slots, lengths, len(tokens[0]))
        ids = torch.tensor(tokens, device=positions.device)
        last = ids.new_tensor(
            [ids.shape[1] - 1]
        )  # given a number, Gemma 4 would replace our mask with a slice
        with self._head.register_forward_pre_hook(lambda _, inputs: inputs[0][wanted, -1:]):
            output = self.model(
                ids,
                attention_mask=mask,
                position_ids=positions,
                cache=self._cache,
                use_cache=True,
                logits_to_keep=last,
            )
        return output.logits[:, 0].float()
