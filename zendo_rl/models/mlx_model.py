"""Loading a Hugging Face folder or a PEFT adapter in MLX, without torch."""

import math
import re
from typing import Any

import mlx.core as mx
import numpy as np
from mlx.utils import tree_flatten, tree_unflatten
from mlx_lm.models.cache import RotatingKVCache, make_prompt_cache
from mlx_lm.tuner.lora import LoRALinear
from mlx_lm.utils import load_model, maybe_set_recommended_wired_limit
from numpy.typing import NDArray

from zendo_rl.errors import UserError
from zendo_rl.models.checkpoint import ADAPTER_WEIGHTS, Checkpoint
from zendo_rl.models.probe import probe_positions, tolerance_for

_UNSUPPORTED_LORA = (
    "use_dora",
    "lora_bias",
    "rank_pattern",
    "alpha_pattern",
    "modules_to_save",
    "alora_invocation_tokens",
    "layer_replication",
    "target_parameters",
    "trainable_token_indices",
)
# Others depend on a text's length or on the layer, so a short probe can't vouch for them.
_ROPE_TYPES = ("default", "linear", "llama3", "yarn")


def mlx_config(checkpoint: Checkpoint) -> dict[str, Any]:
    """The config as mlx-lm reads it. It ignores `rope_parameters`, and is then silently wrong."""
    config, rope = dict(checkpoint.config), checkpoint.rope
    kind = "by layer" if any(isinstance(value, dict) for value in rope.values()) else rope["rope_type"]
    if kind not in _ROPE_TYPES:
        raise UserError(f"MLX can't play {checkpoint.name}, which has rope_type {kind}: use another backend")
    if config["model_type"] in ("qwen3_5", "qwen3_5_text"):
        text = checkpoint.text_config
        interval = text["layer_types"].index("full_attention") + 1
        return config | {"model_type": "qwen3_5", "text_config": text | {"full_attention_interval": interval}}
    if config.get("rope_parameters"):
        config |= {key: rope[key] for key in ("rope_theta", "partial_rotary_factor") if key in rope}
        config["rope_scaling"] = None if kind == "default" else rope
    return config


def load_mlx_model(checkpoint: Checkpoint) -> Any:
    checkpoint.check_plain_adapter("MLX", _UNSUPPORTED_LORA)
    if checkpoint.quantised_by == "bitsandbytes":
        raise UserError(f"MLX can't read bitsandbytes weights: copy {checkpoint.name} with `zendo-rl export`")
    try:
        model, _ = load_model(checkpoint.base.folder, model_config=mlx_config(checkpoint))
    except (ValueError, RuntimeError, TypeError, KeyError) as error:
        raise UserError(f"MLX can't load {checkpoint.base.name}: {error}") from None
    maybe_set_recommended_wired_limit()  # or a Mac may page the weights out
    if checkpoint.adapter:
        _add_adapter(model, checkpoint, checkpoint.adapter)
    return model


def mlx_precision(model: Any) -> str:
    quantised = next((module for module in model.modules() if hasattr(module, "bits")), None)
    if quantised is not None:
        return f"{quantised.bits}-bit"
    return str(tree_flatten(model.parameters())[0][1].dtype).removeprefix("mlx.core.")


def mlx_context_length(model: Any, checkpoint: Checkpoint) -> int:
    """Where mlx-lm ignores a sliding window, it is right only as far as the window reaches."""
    config = checkpoint.text_config
    window = config.get("use_sliding_window", True) and config.get("sliding_window")
    if window and not any(isinstance(layer, RotatingKVCache) for layer in make_prompt_cache(model)):
        return min(window, checkpoint.context_length)
    return checkpoint.context_length


def mlx_tolerance(model: Any) -> float:
    return tolerance_for(mlx_precision(model) == "float32", mx.default_device() == mx.cpu)


def mlx_logits(model: Any, ids: list[int]) -> NDArray[np.float32]:
    """At a probe's positions."""
    return np.array(model(mx.array([ids]))[0, mx.array(probe_positions(ids))].astype(mx.float32))


def _add_adapter(model: Any, checkpoint: Checkpoint, config: dict[str, Any]) -> None:
    stored = mx.load(str(checkpoint.folder / ADAPTER_WEIGHTS))
    if any(".lora_embedding_" in key or ".lm_head." in key for key in stored):
        raise UserError(
            f"MLX takes no adapter on the embeddings: merge {checkpoint.name} with `zendo-rl export`"
        )
    rank = config["r"]
    scale = config["lora_alpha"] / (math.sqrt(rank) if config.get("use_rslora") else rank)
    adapted = []
    for path, linear in model.named_modules():
        name = path.removeprefix("language_model.")
        if not _is_target(name, config["target_modules"]):
            continue
        layer = LoRALinear.from_base(linear, r=rank, scale=scale)
        for theirs, ours in (("lora_A", "lora_a"), ("lora_B", "lora_b")):
            key = f"base_model.model.{name}.{theirs}.weight"
            if key not in stored:
                raise UserError(f"the adapter {checkpoint.name} lacks the tensor {key}")
            if stored[key].T.shape != layer[ours].shape:
                raise UserError(f"the adapter {checkpoint.name} doesn't fit its base: see {key}")
            layer[ours] = stored.pop(key).T
        adapted.append((path, layer))
    if stored:
        raise UserError(f"the adapter {checkpoint.name} doesn't fit its base: see {min(stored)}")
    model.update_modules(tree_unflatten(adapted))
    model.eval()


def _is_target(name: str, targets: str | list[str]) -> bool:
    if isinstance(targets, str):
        return bool(re.fullmatch(targets, name))
    return any(name == target or name.endswith(f".{target}") for target in targets)
