"""From logits to tokens, in torch."""

import torch
from torch import Tensor

from zendo_rl.models.sampling import Sampling
from zendo_rl.rollout.samplers.base import Request


def choose_tokens(logits_BV: Tensor, requests: list[Request], sampling: Sampling) -> None:
    """Add one token to each request. Changes the logits."""
    if sampling.presence_penalty:
        logits_BV[_cells([list(set(request.sampled)) for request in requests])] -= sampling.presence_penalty
    if any(request.constraint for request in requests):
        _constrain(logits_BV, requests)
    temperatures = [request.temperature_under(sampling) for request in requests]
    if any(temperatures):
        # A greedy request among sampled ones is merely very cold.
        scaled_BV = logits_BV / logits_BV.new_tensor(temperatures).clamp(min=1e-6)[:, None]
        logprobs_BV = _truncated(scaled_BV, sampling).log_softmax(-1)
        running_BV = logprobs_BV.exp().cumsum(-1, dtype=None if logits_BV.is_mps else torch.float64)
        # In (0, 1], so the first token to reach it can't be one without a chance.
        draws_B = running_BV.new_tensor([1 - request.rng.random() for request in requests])
        tokens_B1 = torch.searchsorted(running_BV, draws_B[:, None] * running_BV[:, -1:])
    else:
        logprobs_BV, tokens_B1 = logits_BV.log_softmax(-1), logits_BV.argmax(-1, keepdim=True)
    logprobs = logprobs_BV.gather(1, tokens_B1.clamp(max=logits_BV.shape[1] - 1))[:, 0].tolist()
    for request, token, logprob in zip(requests, tokens_B1[:, 0].tolist(), logprobs):
        if logprob != logprob:
            raise FloatingPointError("the model's logits are NaN")
        request.sampled.append(token)
        request.logprobs.append(logprob)
        if request.constraint:
            request.constraint.advance(token)


def _cells(tokens_by_row: list[list[int]]) -> tuple[list[int], list[int]]:
    rows = [row for row, tokens in enumerate(tokens_by_row) for _ in tokens]
    return rows, [token for tokens in tokens_by_row for token in tokens]


def _constrain(logits_BV: Tensor, requests: list[Request]) -> None:
    for request in requests:
        if request.constraint:
            request.supports.append(request.constraint.allowed())
    allowed = _cells([request.supports[-1] if request.constraint else [] for request in requests])
    kept = logits_BV[allowed]
    logits_BV[[row for row, request in enumerate(requests) if request.constraint]] = -torch.inf
    logits_BV[allowed] = kept


def _truncated(logits_BV: Tensor, sampling: Sampling) -> Tensor:
    if not sampling.top_k and sampling.top_p == 1 and not sampling.min_p:
        return logits_BV
    best_BK, tokens_BK = logits_BV.topk(min(sampling.top_k or logits_BV.shape[1], logits_BV.shape[1]))
    chances_BK = best_BK.softmax(-1)
    best_BK[chances_BK.cumsum(-1) - chances_BK >= sampling.top_p] = -torch.inf
    best_BK[chances_BK < sampling.min_p * chances_BK[:, :1]] = -torch.inf
    return torch.full_like(logits_BV, -torch.inf).scatter(1, tokens_BK, best_BK)
