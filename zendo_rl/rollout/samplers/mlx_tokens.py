"""From logits to tokens in MLX, drawn as the torch sampler draws, so a seed gives the same games on both."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

import mlx.core as mx
from mlx_lm.sample_utils import apply_top_p

from zendo_rl.models.sampling import Sampling
from zendo_rl.rollout.samplers.base import Request


@dataclass
class _Row:
    """mlx-lm doesn't tell a sampler whose logits it gets, but first shows each row to its own processor."""

    request: Request
    queue: deque[_Row]
    chosen: list[int] = field(default_factory=list)

    def __call__(self, _: Any, logits: Any) -> Any:
        self.queue.append(self)
        return logits

    @property
    def is_open(self) -> bool:
        """mlx-lm samples one token past a reply's end, and drops it."""
        request, chosen = self.request, self.chosen
        return len(chosen) < request.max_tokens and not (chosen and chosen[-1] in request.stop_ids)


class Chooser:
    """Samples a whole batch at once, and waits for the device once."""

    def __init__(self, sampling: Sampling) -> None:
        self.sampling = sampling
        self._queue: deque[_Row] = deque()

    def row_for(self, request: Request) -> _Row:
        return _Row(request, self._queue)

    def __call__(self, logits_BV: Any) -> Any:
        rows = [self._queue.popleft() for _ in range(len(logits_BV))]
        logits_BV = self._steered(logits_BV.astype(mx.float32), rows)
        temperatures = [row.request.temperature_under(self.sampling) * row.is_open for row in rows]
        tokens_B = logits_BV.argmax(-1)
        if any(temperatures):
            draws = [1 - row.request.rng.random() if hot else 1 for row, hot in zip(rows, temperatures)]
            scaled_BV = logits_BV / mx.array([temperature or 1 for temperature in temperatures])[:, None]
            tokens_B = mx.where(mx.array(temperatures) > 0, self._draw(scaled_BV, mx.array(draws)), tokens_B)
        for row, token in zip(rows, tokens_B.tolist()):
            if row.is_open:
                row.chosen.append(token)
                if row.request.constraint:
                    row.request.constraint.advance(token)
        return tokens_B

    def _steered(self, logits_BV: Any, rows: list[_Row]) -> Any:
        if self.sampling.presence_penalty:
            said_BV = _marked([sorted(set(row.chosen)) for row in rows], logits_BV.shape)
            logits_BV = logits_BV - self.sampling.presence_penalty * said_BV
        constraints = [row.request.constraint if row.is_open else None for row in rows]
        if any(constraints):
            allowed_BV = _marked([c.allowed() if c else [] for c in constraints], logits_BV.shape)
            free_B = mx.array([not constraint for constraint in constraints])
            logits_BV = mx.where((allowed_BV > 0) | free_B[:, None], logits_BV, -mx.inf)
        return logits_BV

    def _draw(self, logits_BK: Any, draws_B: Any) -> Any:
        sampling, tokens_BK = self.sampling, None
        if 0 < sampling.top_k < logits_BK.shape[1]:  # so that top_p sorts only these
            tokens_BK = mx.sort(mx.argpartition(-logits_BK, sampling.top_k - 1)[:, : sampling.top_k])
            logits_BK = mx.take_along_axis(logits_BK, tokens_BK, -1)
        if sampling.top_p < 1:
            logits_BK = apply_top_p(logits_BK - mx.logsumexp(logits_BK, -1, keepdims=True), sampling.top_p)
        chances_BK = mx.softmax(logits_BK, axis=-1)
        chances_BK = mx.where(chances_BK < sampling.min_p * chances_BK.max(-1, keepdims=True), 0, chances_BK)
        running_BK = chances_BK.cumsum(-1)
        reached_BK = running_BK >= draws_B[:, None] * running_BK.max(-1, keepdims=True) * (1 - 1e-6)
        drawn_B = (reached_BK & (chances_BK > 0)).argmax(-1)
        return drawn_B if tokens_BK is None else mx.take_along_axis(tokens_BK, drawn_B[:, None], -1)[:, 0]


def _marked(tokens_by_row: list[list[int]], shape: tuple[int, ...]) -> Any:
    rows = mx.array([row for row, tokens in enumerate(tokens_by_row) for _ in tokens], mx.int32)
    columns = mx.array([token for tokens in tokens_by_row for token in tokens], mx.int32)
    return mx.zeros(shape).at[rows, columns].add(1)
