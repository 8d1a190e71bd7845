"""From logits to tokens, in torch."""

from itertools import count, repeat

import torch
from torch import Tensor

from zendo_rl.models.sampling import Sampling
from zendo_rl.rollout.samplers.base import Request


def choose_tokens(logits_NV: Tensor, picks: list[int], requests: list[Request], sampling: Sampling) -> None:
    """Add one token to each request, from the row of logits that it picks."""
    constrained = any(request.constraint for request in requests)
    # Games that are the same so far have one distribution, unless something steers each on its own.
    own = count() if constrained or sampling.presence_penalty else repeat(0)
    kinds = list(zip(picks, (request.temperature_under(sampling) for request in requests), own))
    numbers = {kind: number for number, kind in enumerate(dict.fromkeys(kinds))}
    rows, temperatures, _ = zip(*numbers)
    logits_RV = logits_NV.index_select(0, torch.tensor(rows, device=logits_NV.device))
    rows_B = torch.tensor([numbers[kind] for kind in kinds], device=logits_NV.device)
    if sampling.presence_penalty:
        logits_RV[_cells([list(set(request.sampled)) for request in requests])] -= sampling.presence_penalty
    if constrained:
        _constrain(logits_RV, requests)
    if any(temperatures):
        # A greedy request among sampled ones is merely very cold.
        logits_RV /= logits_RV.new_tensor([[max(temperature, 1e-6)] for temperature in temperatures])
        logprobs_RV = _truncated(logits_RV, sampling).log_softmax(-1)
        running_RV = logprobs_RV.exp().cumsum(-1, dtype=None if logits_RV.is_mps else torch.float64)
        running_BV = running_RV if len(rows) == len(picks) else running_RV.index_select(0, rows_B)
        # In (0, 1], so the first token to reach it can't be one without a chance.
        draws_B = running_BV.new_tensor([1 - request.rng.random() for request in requests])
        tokens_B = torch.searchsorted(running_BV, draws_B[:, None] * running_BV[:, -1:])[:, 0]
    else:
        logprobs_RV, tokens_B = logits_RV.log_softmax(-1), logits_RV.argmax(-1)[rows_B]
    logprobs = logprobs_RV[rows_B, tokens_B.clamp(max=logits_RV.shape[1] - 1)].tolist()
    for request, token, logprob in zip(requests, tokens_B.tolist(), logprobs):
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
