"""The torch sampler gives memory back, and plays on unchanged."""

import random

import pytest
import torch
from support import SHAPES

from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.models.sampling import Sampling
from zendo_rl.models.torch_model import load_for_play
from zendo_rl.rollout.samplers import slots
from zendo_rl.rollout.samplers.base import Request
from zendo_rl.rollout.samplers.torch_sampler import TorchSampler


def cache_bytes(sampler):
    return sum(t.nbytes for t in [*sampler._cache._by_position.values(), *sampler._cache._states.values()])


def reply(sampler, prompts):
    requests = [
        Request(play_id, ids, 3, frozenset(), 2, random.Random(0)) for play_id, ids in prompts.items()
    ]
    for request in requests:
        sampler.submit(request)
    for _ in range(50):
        sampler.finished()
        if all(request.sampled and request.done for request in requests):
            return requests
    pytest.fail("the sampler never finished")


@pytest.mark.parametrize("name", SHAPES)
def test_the_cache_shrinks_after_a_long_game_and_when_idle(random_models, name, monkeypatch):
    monkeypatch.setattr(slots, "_GROWTH", 4)
    model = load_for_play(Checkpoint(random_models / name))
    sampler = TorchSampler(model, Sampling(temperature=1.0), 64)

    def assert_continues(request):
        prompt = [*request.prompt, *request.sampled, 9]
        (request,) = reply(sampler, {request.play_id: prompt})
        with torch.no_grad():
            expected = model(torch.tensor([prompt])).logits[0, -1].log_softmax(-1)[request.sampled[0]]
        assert request.logprobs[0] == pytest.approx(expected.item(), abs=1e-3)

    *others, last = reply(sampler, {s: [5, 6, 7, *[10 + s] * (2 if s else 200)] for s in range(40)})
    full = cache_bytes(sampler)
    for request in others:
        sampler.release(request.play_id)
    assert_continues(last)
    assert cache_bytes(sampler) < full / 8
    reply(sampler, {play_id: [5, 6, 7, *[10 + play_id] * 100] for play_id in range(40)})
    for play_id in range(40):
        sampler.release(play_id)
    assert cache_bytes(sampler) < full / 8
    assert_continues(last)
