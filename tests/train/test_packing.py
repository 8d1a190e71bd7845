import random

import peft
import pytest
import torch
from families import save_family

from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.models.fused import can_fuse
from zendo_rl.models.torch_model import load_torch_model
from zendo_rl.train.logprobs import token_logprobs
from zendo_rl.train.packing import pack_if_possible, packs


def batch(stem, seed):
    """Rows of several lengths that begin alike, and one with no loss."""
    rng = random.Random(seed)
    ids, scored = torch.zeros(5, 90, dtype=torch.long), torch.zeros(5, 90, dtype=torch.bool)
    for row in (0, 2, 3, 4):
        length = rng.randint(stem + 2, 90)
        ids[row, :length] = torch.tensor([*range(stem), *(rng.randrange(300) for _ in range(length - stem))])
        scored[row, [length - 1, *rng.choices(range(stem + 1, length), k=9)]] = True
    return ids, scored


def scores_and_gradients(model, ids, scored):
    logprobs, entropies = token_logprobs(model, ids, scored, 0.8)
    loss = (logprobs * torch.linspace(-1, 1, logprobs.numel()).view_as(logprobs)).sum()
    model.zero_grad()
    (loss + (entropies * scored[:, 1:]).sum()).backward()
    return logprobs, entropies * scored[:, 1:], *(weight.grad for weight in model.parameters())


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize("stem", [0, 40])
@pytest.mark.parametrize("name", ["llama", "qwen2", "qwen3", "granite", "smollm3"])
def test_a_packed_batch_scores_and_trains_as_a_padded_one(name, stem, alone):
    model = load_torch_model(Checkpoint(save_family(name))).train()
    for weight in model.parameters():
        if weight.ndim == 1:  # or every norm's scale would be 1
            torch.nn.init.uniform_(weight, 0.5, 1.5)
    padded = scores_and_gradients(model, *batch(stem, 0))
    pack_if_possible(model, alone)
    assert packs(model) and can_fuse(model) == (name in ("llama", "qwen3"))
    torch.testing.assert_close(scores_and_gradients(model, *batch(stem, 0)), padded, atol=2e-4, rtol=1e-3)


@pytest.fixture
def two_threads():
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


@pytest.mark.parametrize("bf16", [False, True])
def test_halves_train_as_the_whole_does_and_alike_each_time(two_threads, bf16):
    model, seen = load_torch_model(Checkpoint(save_family("qwen3"))).train(), set()
    model.get_input_embeddings().register_forward_hook(
        lambda *_: seen.add((torch.get_num_threads(), torch.is_autocast_enabled("cpu")))
    )
    with torch.autocast("cpu", enabled=bf16):
        whole = scores_and_gradients(model, *batch(40, 2))
        pack_if_possible(model, alone=True)
        seen.clear()
        first, second = (scores_and_gradients(model, *batch(40, 2)) for _ in range(2))
    assert seen == {(1, bf16)} and torch.get_num_threads() == 2
    assert all(map(torch.equal, first, second))
    assert all((a - b).norm() < (0.05 if bf16 else 1e-4) * b.norm() for a, b in zip(first, whole))


def test_a_model_with_dropout_is_not_halved():
    model = load_torch_model(Checkpoint(save_family("llama", attention_dropout=0.1)))
    pack_if_possible(model, alone=True)
    assert not model.trains_alone


def test_neither_padding_nor_a_second_copy_of_the_stem_is_read():
    model, read = load_torch_model(Checkpoint(save_family("llama"))), []
    pack_if_possible(model)
    model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: read.append(ids[0].numel()))
    ids, scored = batch(40, 1)
    token_logprobs(model, ids, scored)
    needed = sum(row.nonzero().max() - 40 for row in scored if row.any()) + 40
    assert needed <= sum(read) <= needed + 32


def test_a_batch_with_no_loss_still_gives_every_weight_a_gradient():
    model = load_torch_model(Checkpoint(save_family("llama"))).train()
    pack_if_possible(model)
    ids, scored = batch(0, 0)
    assert not any(part.any() for part in scores_and_gradients(model, ids, scored & False))


@pytest.mark.parametrize("name", ["qwen3_5_text", "mistral", "gpt_oss"])
def test_other_ways_of_mixing_tokens_are_not_packed(name):
    model = load_torch_model(Checkpoint(save_family(name)))
    pack_if_possible(model)
    assert not packs(model)


@pytest.mark.parametrize(
    "change",
    [
        {"attention_bias": True},
        {"mlp_bias": True},
        {"hidden_act": "gelu"},
        {"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 1000.0}},
    ],
)
def test_a_llama_that_computes_anything_else_is_not_fused(change):
    assert not can_fuse(load_torch_model(Checkpoint(save_family("llama", **change))))


@pytest.mark.parametrize("target", ["q_proj", "embed_tokens", "lm_head"])
def test_a_model_with_an_adapter_is_not_fused(target):
    base = load_torch_model(Checkpoint(save_family("llama")))
    adapted = peft.get_peft_model(base, peft.LoraConfig(target_modules=[target]))
    assert not can_fuse(adapted) and not can_fuse(adapted.get_base_model())
