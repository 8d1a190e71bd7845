"""A model with its LoRA adapter merged, beside the original, which can go on training."""

import copy
from typing import Any

import torch
from torch import Tensor

# Options that make an adapter more than a change to some weight matrices.
_BEYOND_WEIGHTS = (
    "lora_bias",
    "modules_to_save",
    "trainable_token_indices",
    "layer_replication",
    "target_parameters",
)


def is_mergeable(model: Any) -> bool:
    adapters = getattr(model, "peft_config", {}).values()
    return not (
        getattr(model.config, "quantization_config", None)
        or any(adapter.peft_type != "LORA" for adapter in adapters)
        or any(getattr(adapter, option) for adapter in adapters for option in _BEYOND_WEIGHTS)
        or any(getattr(module, "lora_variant", None) for module in model.modules())
    )


@torch.no_grad()
def merged_copy(model: Any, attention: str) -> Any:
    """Of a transformers model that may hold LoRA layers. Tensors that these don't change are shared.

    It is built anew, since trainers bind wrappers of their own to the original.
    """
    config = copy.deepcopy(model.config)
    config._attn_implementation = attention
    with torch.device("meta"):
        merged = type(model)(config)
    generator = torch.Generator(model.device).manual_seed(0)
    for path, module in merged.named_modules():
        layer = model.get_submodule(path)
        base = getattr(layer, "base_layer", layer)
        for name, _ in list(module.named_buffers(recurse=False)):
            setattr(module, name, getattr(base, name))
        for name, _ in list(module.named_parameters(recurse=False)):
            weight = getattr(base, name).detach()
            if name == "weight" and base is not layer:
                exact = sum(map(layer.get_delta_weight, layer.active_adapters), weight.float())
                weight = _rounded(exact, generator) if weight.dtype == torch.bfloat16 else exact.to(weight)
            setattr(module, name, torch.nn.Parameter(weight, requires_grad=False))
    return merged.eval()


def _rounded(exact: Tensor, generator: torch.Generator) -> Tensor:
    """To bf16, up or down by chance. Rounding to the nearest would undo every small change to a weight."""
    bits = exact.view(torch.int32)
    bits += torch.empty_like(bits).random_(1 << 16, generator=generator)
    return bits.bitwise_and_(-1 << 16).view(torch.float32).bfloat16()
