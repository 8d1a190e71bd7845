"""From logits to tokens in MLX, drawn as the torch sampler draws, so a seed gives the same games on both."""

from typing import Any

import mlx.core as mx
from mlx_lm.sample_utils import apply_top_p

from zendo_rl.models.sampling import Sampling
from zendo_rl.rollout.samplers.base import Request


def choose_tokens(logits_BV: Any, requests: list[Request], sampling: Sampling) -> None:
    """Add one token to each request, and wait for the device once."""
    logits_BV = _steered(logits_BV.astype(mx.float32), requests, sampling)
    temperatures = [request.temperature_under(sampling) for request in requests]
    tokens_B = logits_BV.argmax(-1)
    if any(temperatures):
        draws_B = mx.array([1 - request.rng.random() for request in requests])
        scaled_BV = logits_BV / mx.array([temperature or 1 for temperature in temperatures])[:, None]
        tokens_B = mx.where(mx.array(temperatures) > 0, _draw(scaled_BV, draws_B, sampling), tokens_B)
    for request, token in zip(requests, tokens_B.tolist()):
        request.sampled.append(token)
        if request.constraint:
            request.constraint.advance(token)


def _steered(logits_BV: Any, requests: list[Request], sampling: Sampling) -> Any:
    if sampling.presence_penalty:
        said_BV = _marked([sorted(set(request.sampled)) for request in requests], logits_BV.shape)
        logits_BV = logits_BV - sampling.presence_penalty * said_BV
    constraints = [request.constraint for request in requests]
    if any(constraints):
        allowed_BV = _marked([c.allowed() if c else [] for c in constraints], logits_BV.shape)
        free_B = mx.array([not constraint for constraint in constraints])
        logits_BV = mx.where((allowed_BV > 0) | free_B[:, None], logits_BV, -mx.inf)
    return logits_BV


def _draw(logits_BK: Any, draws_B: Any, sampling: Sampling) -> Any:
    tokens_BK = None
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
