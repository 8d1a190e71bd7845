"""Which torch sampler plays a model, and how many games at once."""

import os
from typing import Any

import torch

from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.models.merging import is_mergeable
from zendo_rl.models.sampling import Sampling
from zendo_rl.rollout.samplers.torch_rows import TorchRows
from zendo_rl.rollout.samplers.torch_sampler import TorchSampler

# A graph can't wait for a value, as routing to experts or a rotary scale that follows the length does.
GRAPH_MODELS = (
    "llama",
    "qwen2",
    "qwen3",
    "qwen3_5_text",
    "gemma3_text",
    "mistral",
    "phi3",
    "granite",
    "smollm3",
)
_CHANGING_ROPE = ("dynamic", "longrope")
_GAME_TOKENS, _THINKING_TURNS = 4096, 16  # to allow for
_CACHE_SHARE, _MOST_GAMES = 0.25, 512  # the share is of the GPU's memory


def suits_graphs(model: Any) -> bool:
    config = model.config
    return (
        config.model_type in GRAPH_MODELS
        and config.rope_parameters.get("rope_type") not in _CHANGING_ROPE
        and is_mergeable(model)
    )


def _uses_graphs(model: Any) -> bool:
    """Only on request, until scripts/gpu_check.py has passed on a GPU."""
    return os.environ.get("ZENDO_CUDA_GRAPHS") == "1" and model.device.type == "cuda" and suits_graphs(model)


def torch_sampler(model: Any, sampling: Sampling, capacity: int) -> TorchRows:
    if not _uses_graphs(model):
        return TorchSampler(model, sampling, capacity)
    from zendo_rl.rollout.samplers.graphs.sampler import GraphSampler

    return GraphSampler(model, sampling, capacity)


def games_at_once(model: Any, checkpoint: Checkpoint, sampling: Sampling) -> int:
    """A GPU takes little longer over many games than over few, so it gets as many as its memory holds."""
    if not _uses_graphs(model):
        return checkpoint.default_capacity
    config = model.config
    kinds = getattr(config, "layer_types", None) or ()
    layers = config.num_hidden_layers - kinds.count("linear_attention")
    features = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    tokens = _GAME_TOKENS + sampling.thinking * _THINKING_TURNS * sampling.thinking_budget
    game = 2 * layers * config.num_key_value_heads * features * tokens * model.dtype.itemsize
    memory = torch.cuda.get_device_properties(model.device).total_memory
    return max(checkpoint.default_capacity, min(_MOST_GAMES, int(_CACHE_SHARE * memory / game)))
