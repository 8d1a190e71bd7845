import random

import pytest
from support import SHAPES

from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.models.sampling import Sampling
from zendo_rl.rollout.samplers import mlx_sampler, mlx_tokens
from zendo_rl.rollout.samplers.base import Request
from zendo_rl.rollout.samplers.load import load_backend


def two_turns(folder, backend, sampling):
    """Of six games with one system prompt."""
    sampler = load_backend(Checkpoint(folder), backend, sampling, 6).sampler()
    prompts, rngs, replies = [[*range(40), 50 + game] for game in range(6)], map(random.Random, range(6)), []
    games = list(zip(prompts, rngs))
    for _ in range(2):
        requests = [Request(i, list(ids), 40, frozenset(), 4, rng) for i, (ids, rng) in enumerate(games)]
        for request in requests:
            sampler.submit(request)
        assert len(sampler.finished()) == 6
        for ids, request in zip(prompts, requests):
            ids += [*request.sampled, 9]
            replies.append(request.sampled)
    return replies


@pytest.mark.parametrize("name", SHAPES)
def test_mlx_reads_a_system_prompt_once_and_draws_torchs_tokens_for_all_rows_at_once(
    random_models, name, monkeypatch
):
    prefixes, read = [], mlx_sampler._cache_after
    monkeypatch.setattr(mlx_sampler, "_cache_after", lambda *a: prefixes.append(a[1]) or read(*a))
    sorted_shapes, top_p = [], mlx_tokens.apply_top_p
    monkeypatch.setattr(mlx_tokens, "apply_top_p", lambda *a: sorted_shapes.append(a[0].shape) or top_p(*a))
    sampling = Sampling(temperature=0.7, top_p=0.8, top_k=20, min_p=0.05, presence_penalty=1.5)
    on_mlx, on_torch = (two_turns(random_models / name, backend, sampling) for backend in ("mlx", "torch"))
    assert on_mlx == on_torch
    assert prefixes == [tuple(range(40))] and sorted_shapes == [(6, 20)] * 8
