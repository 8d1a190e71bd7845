import random

import mlx.core as mx
import pytest
from mlx_lm.models import llama
from support import SHAPES

from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.models.sampling import Sampling
from zendo_rl.rollout.samplers import mlx_tokens, slots
from zendo_rl.rollout.samplers.base import Request
from zendo_rl.rollout.samplers.load import load_backend
from zendo_rl.rollout.samplers.mlx_sampler import MlxSampler

SAMPLING = Sampling(temperature=0.7, top_p=0.8, top_k=20, min_p=0.05, presence_penalty=1.5)
NEWS = [9] * 6


def loaded(folder, backend):
    return load_backend(Checkpoint(folder), backend, SAMPLING, 6).sampler()


def opening(game):
    return [*range(40), *[50 + game // 2] * (1 + game // 2 * 5)]


def three_turns(sampler):
    """Of three pairs of games, with one system prompt and replies of several lengths."""
    replies = {game: [] for game in range(6)}
    for game in replies:
        sampler.submit(Request(game, opening(game), 40, frozenset(), 4 + game, random.Random(game)))
    while min(map(len, replies.values())) < 3:
        for request in sampler.finished():
            game = request.play_id
            replies[game].append(request.sampled)
            if len(replies[game]) == 3:
                sampler.release(game)
            else:
                prompt = request.prompt + request.sampled + NEWS
                sampler.submit(Request(game, prompt, 40, frozenset(), 4 + game, request.rng))
    return replies


@pytest.mark.parametrize("name", SHAPES)
def test_mlx_reads_a_system_prompt_once_and_draws_torchs_tokens_for_all_rows_at_once(
    random_models, name, monkeypatch
):
    monkeypatch.setattr(slots, "_GROWTH", 4)
    sampler, starts, forward = loaded(random_models / name, "mlx"), [], MlxSampler._forward
    monkeypatch.setattr(MlxSampler, "_forward", lambda *a: starts.extend(a[3]) or forward(*a))
    sorted_shapes, top_p = [], mlx_tokens.apply_top_p
    monkeypatch.setattr(mlx_tokens, "apply_top_p", lambda *a: sorted_shapes.append(a[0].shape) or top_p(*a))
    assert three_turns(sampler) == three_turns(loaded(random_models / name, "torch"))
    assert [start for start in starts if start < 40] == [0]
    assert max(sorted_shapes) >= (5, 20) and {width for _, width in sorted_shapes} == {20}


@pytest.mark.parametrize("window", [None, 8])
def test_greedy_play_with_drafts_is_that_of_plain_passes(window):
    kinds = ["sliding_attention" if window else "full_attention", "full_attention"]
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "vocab_size": 64}
    mx.random.seed(0)
    model = llama.Model(
        llama.ModelArgs(
            "llama",
            num_hidden_layers=2,
            tie_word_embeddings=False,
            rms_norm_eps=1e-5,
            layer_types=kinds,
            sliding_window=window,
            **sizes,
        )
    )
    for game, replies in three_turns(MlxSampler(model, 200, Sampling(), 6)).items():
        ids = opening(game)
        for reply in replies:
            plain = model(mx.array([ids + reply]))[0, len(ids) - 1 : -1].argmax(-1)
            assert reply == plain.tolist()
            ids += reply + NEWS
