"""The GPU's sampler on a CPU: Triton interprets its kernels, and nothing is captured."""

import copy
import random
from collections import Counter

import pytest
import torch
from peft import LoraConfig, get_peft_model
from support import SHAPES
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModelForCausalLM

from zendo_rl.files import CONFIGS, read_yaml
from zendo_rl.models.merging import merged_copy
from zendo_rl.models.sampling import Sampling
from zendo_rl.models.tiny import tiny_parts
from zendo_rl.rollout.samplers.base import Request
from zendo_rl.rollout.samplers.choice import GRAPH_MODELS, suits_graphs

pytest.importorskip("triton", reason="it comes only with torch's builds for Linux GPUs")

from zendo_rl.rollout.samplers.graphs import kernels, layers
from zendo_rl.rollout.samplers.graphs import sampler as graph_sampler
from zendo_rl.rollout.samplers.graphs.sampler import PASS_SIZES, GraphSampler


def model_of(family, targets="all-linear", **changes):
    torch.manual_seed(0)
    shape = SHAPES["qwen3.5" if family == "qwen3_5_text" else "llama"]
    _, config = tiny_parts(**shape | {"model_type": family, "rope_parameters": None} | changes)
    if getattr(config, "sliding_window", None):
        config.sliding_window = 9
    model = AutoModelForCausalLM.from_config(config)
    for name, weight in model.named_parameters():
        weight.data += 0.2 * torch.randn_like(weight) * ("norm" in name)
    return get_peft_model(model, LoraConfig(r=2, target_modules=targets, init_lora_weights=False)).eval()


def play(sampler, games, group, system, turns, reply, message):
    """Every request. The last three arguments are the most that a game may have."""
    rng, played = random.Random(0), []
    turns_left = {game: rng.randint(min(2, turns), turns) for game in range(games)}

    def submit(game, prompt):
        played.append(Request(game, prompt, system, frozenset(), rng.randint(1, reply), random.Random(game)))
        sampler.submit(played[-1])

    for game in range(games):
        submit(game, [*(position % 200 for position in range(system)), game // group, 7])
    while turns_left:
        for request in sampler.finished():
            game = request.play_id
            turns_left[game] -= 1
            if turns_left[game]:
                submit(game, request.prompt + request.sampled + [5] * rng.randint(1, message))
            else:
                del turns_left[game]
                sampler.release(game)
    return played


def assert_plain_logprobs(model, requests):
    for request in requests:
        with torch.no_grad():
            logits = model(torch.tensor([request.prompt + request.sampled])).logits[0]
        logprobs = logits[len(request.prompt) - 1 :].log_softmax(-1)
        expected = [logprobs[i, token].item() for i, token in enumerate(request.sampled)]
        assert request.logprobs == pytest.approx(expected, abs=1e-3)


def test_linear_attention_agrees_while_rows_part_move_grow_and_span_passes(monkeypatch):
    monkeypatch.setattr(graph_sampler, "PASS_SIZES", (4, 8))
    monkeypatch.setattr(layers, "_GROWTH", 2)
    model = model_of("qwen3_5_text", ["embed_tokens", "in_proj_a", "in_proj_qkv", "out_proj", "k_proj"])
    before = copy.deepcopy(model.state_dict())
    assert_plain_logprobs(model, play(GraphSampler(model, Sampling(temperature=1), 4), 4, 2, 33, 3, 2, 4))
    assert all(torch.equal(weight, before[name]) for name, weight in model.state_dict().items())


@pytest.mark.parametrize("family", sorted(set(GRAPH_MODELS) - {"qwen3_5_text"}))
def test_each_family_agrees_with_a_plain_forward_pass(family, monkeypatch):
    monkeypatch.setattr(graph_sampler, "PASS_SIZES", (4, 12))
    model = model_of(family, hidden_size=72, num_attention_heads=3, num_hidden_layers=1)
    assert_plain_logprobs(model, play(GraphSampler(model, Sampling(temperature=1), 2), 2, 1, 11, 1, 2, 1))


class Counting(TorchDispatchMode):
    def __init__(self, counts):
        super().__init__()
        self.counts = counts

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        name = operation.overloadpacket.__name__
        if name == "lift_fresh" or not (operation.is_view or "empty" in name):
            self.counts[name] += 1
        return operation(*arguments, **options or {})


@pytest.fixture
def launches(monkeypatch):
    """Counts Triton's kernels, in place of running them."""
    counts = Counter()

    class Kernel:
        def __init__(self, output):
            self.output = output

        def __getitem__(self, grid):
            return lambda *arguments, **_: counts.update(triton=1) or arguments[self.output].numpy().fill(0)

    for name, output in [("attend", 3), ("convolve", 3), ("delta_rule", 5)]:
        monkeypatch.setattr(kernels, name, Kernel(output))
    return counts


def operations_in_a_pass(model, counts):
    sampler = GraphSampler(model, Sampling(), 1)
    play(sampler, 1, 1, 3, 1, 1, 1)
    padded = torch.zeros(5, 32, dtype=torch.long)
    counts.clear()
    with torch.inference_mode(), Counting(counts):
        sampler._logits(padded)
    return counts


@pytest.mark.parametrize("family", GRAPH_MODELS)
def test_a_pass_has_nothing_that_would_break_a_graph(family, launches):
    operations = operations_in_a_pass(model_of(family), launches)
    waiting = {"item", "_local_scalar_dense", "is_nonzero", "nonzero", "masked_select", "equal", "lift_fresh"}
    assert operations["triton"] and not waiting & operations.keys()


def test_a_pass_at_the_2b_models_depth_has_few_operations(launches):
    depth = read_yaml(CONFIGS / "shapes" / "qwen3.5-2b.yaml")["num_hidden_layers"]
    model = model_of("qwen3_5_text", num_hidden_layers=depth, layer_types=None)
    assert operations_in_a_pass(model, launches).total() < 700


def test_a_round_takes_few_passes_of_few_shapes_and_reads_nothing_twice(launches, monkeypatch):
    read, one_pass = [], GraphSampler._pass
    monkeypatch.setattr(GraphSampler, "_pass", lambda *a: read.append(a[1].shape[1]) or one_pass(*a))
    sampler = GraphSampler(model_of("llama", num_hidden_layers=1), Sampling(temperature=1), 64)
    requests = play(sampler, games=64, group=8, system=340, turns=8, reply=16, message=14)
    sampled = Counter()
    for request in requests:
        sampled[request.play_id] += len(request.sampled)
    lengths = {request.play_id: len(request.prompt + request.sampled) - 1 for request in requests}
    assert len(read) == 1 + max(sampled.values())
    assert sum(read) <= 340 + 8 * 2 + sum(length - 342 for length in lengths.values())
    assert {size for _, size in sampler._graphs.met} <= set(PASS_SIZES)
    assert sampler._cache_size[1] == 340 + layers._GROWTH, "the graphs had to be captured again"


def test_merging_into_bf16_keeps_a_change_far_below_its_precision():
    model = model_of("llama", ["up_proj"], hidden_size=256, intermediate_size=256).get_base_model()
    layer = model.model.layers[0].mlp.up_proj
    layer.base_layer.weight.data = layer.weight.data.sign().bfloat16()
    layer.scaling["default"] *= 3e-4 / layer.get_delta_weight("default").std().item()
    change = layer.get_delta_weight("default").detach()
    merged = merged_copy(model, "sdpa").model.layers[0].mlp.up_proj.weight

    def kept(weight):
        return (((weight.float() - layer.weight.float()) * change).sum() / change.square().sum()).item()

    assert kept(merged) == pytest.approx(1, abs=0.05) and kept((layer.weight + change).bfloat16()) < 0.1


def test_what_a_graph_cannot_hold_is_left_to_the_eager_sampler():
    _, config = tiny_parts(**SHAPES["llama"])
    dora = get_peft_model(AutoModelForCausalLM.from_config(config), LoraConfig(use_dora=True))
    dynamic = model_of("llama", rope_parameters={"rope_type": "dynamic", "rope_theta": 1e3, "factor": 2.0})
    assert suits_graphs(model_of("llama")) and not suits_graphs(dora) and not suits_graphs(dynamic)
