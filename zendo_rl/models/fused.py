"""A narrow Llama or Qwen3 in a third of the operations. On a CPU, their number sets such a model's speed."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear, silu

from zendo_rl.models.hardware import is_narrow

_PLAIN_WEIGHT = re.compile(r"(.*(_proj|norm|embed_tokens)\.)?weight")  # not a bias, nor an adapter's

# From a layer's number, and its queries, keys and values by row, head, position and feature.
Attention = Callable[[int, Tensor, Tensor, Tensor], Tensor]


def can_fuse(model: Any) -> bool:
    config = model.config
    return (
        config.model_type in ("llama", "qwen3")
        and is_narrow(model)
        and (model.device.type, model.dtype) == ("cpu", torch.float32)
        and (config.hidden_act, config.rope_parameters["rope_type"]) == ("silu", "default")
        and not getattr(config, "sliding_window", None)
        and not getattr(config, "quantization_config", None)
        and not hasattr(model, "peft_config")
        and all(map(_PLAIN_WEIGHT.fullmatch, [*model.model.state_dict(), *model.lm_head.state_dict()]))
    )


def _lengths(vectors: Tensor, floor: Tensor) -> Tensor:
    return torch.linalg.vector_norm(vectors, dim=-1, keepdim=True).hypot_(floor)


class _Unit(torch.autograd.Function):
    """With half of autograd's passes."""

    @staticmethod
    def forward(ctx: Any, vectors: Tensor, floor: Tensor) -> Tensor:
        shrink = _lengths(vectors, floor).reciprocal_()
        ctx.save_for_backward(unit := vectors * shrink, shrink)
        return unit

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        unit, shrink = ctx.saved_tensors
        along = (gradient * unit).sum(-1, keepdim=True)
        return gradient.addcmul(unit, along, value=-1).mul_(shrink), None


class _Layer(NamedTuple):
    """Each norm's scale is folded into the matrix after it."""

    queries_keys_values: Tensor
    head_scales: Tensor | None  # of Qwen3's norms on queries and keys
    out: Tensor
    gate_and_up: Tensor
    down: Tensor


def _scale(norm: Any) -> Tensor:
    return norm.weight * len(norm.weight) ** 0.5


class FusedModel:
    """Holds until the weights change. Gradients reach the model's own."""

    def __init__(self, model: Any) -> None:
        config, body = model.config, model.model
        self._heads = config.num_attention_heads, config.num_key_value_heads
        self._frequencies = body.rotary_emb.inv_freq
        sizes = config.hidden_size, 2 * len(self._frequencies)
        self._floors = {size: torch.tensor(size * config.rms_norm_eps).sqrt() for size in sizes}
        self._embed, self._layers = body.embed_tokens, list(map(self._fused, body.layers))
        self._head = model.lm_head.weight * _scale(body.norm)

    def _paired(self, features: Tensor) -> Tensor:
        """Features that rotate together become neighbours, and so one complex number."""
        return features.unflatten(0, (-1, 2, len(self._frequencies))).transpose(1, 2).flatten(0, 2)

    def _fused(self, layer: Any) -> _Layer:
        attention, mlp, scales = layer.self_attn, layer.mlp, None
        rotated = self._paired(torch.cat([attention.q_proj.weight, attention.k_proj.weight]))
        if hasattr(attention, "q_norm"):
            norms = zip((attention.q_norm, attention.k_norm), self._heads)
            scales = self._paired(torch.cat([_scale(norm).repeat(heads) for norm, heads in norms]))
        return _Layer(
            torch.cat([rotated, attention.v_proj.weight]) * _scale(layer.input_layernorm),
            None if scales is None else scales.view(sum(self._heads), -1),
            attention.o_proj.weight,
            torch.cat([mlp.gate_proj.weight, mlp.up_proj.weight]) * _scale(layer.post_attention_layernorm),
            mlp.down_proj.weight,
        )

    def _unit(self, vectors: Tensor) -> Tensor:
        """RMSNorm less its scale."""
        floor = self._floors[vectors.shape[-1]]
        return _Unit.apply(vectors, floor) if vectors.requires_grad else vectors / _lengths(vectors, floor)

    def logits(self, ids_BW: Tensor, positions_BW: Tensor, wanted: Tensor, attention: Attention) -> Tensor:
        """After the `wanted` tokens, counting all rows."""
        hidden_TD, angles_BW1F = (
            self._embed(ids_BW.flatten()),
            positions_BW[..., None, None] * self._frequencies,
        )
        turns_BW1F, features = torch.complex(angles_BW1F.cos(), angles_BW1F.sin()), 2 * len(self._frequencies)
        for number, layer in enumerate(self._layers):
            projected = linear(self._unit(hidden_TD), layer.queries_keys_values).float()
            rotated, values = projected.view(*ids_BW.shape, -1, features).split(
                [sum(self._heads), self._heads[1]], 2
            )
            if layer.head_scales is not None:
                rotated = self._unit(rotated) * layer.head_scales
            rotated = torch.view_as_real(torch.view_as_complex(rotated.unflatten(3, (-1, 2))) * turns_BW1F)
            queries, keys = (part.transpose(1, 2) for part in rotated.flatten(3).split(self._heads, 2))
            mixed_TD = attention(number, queries, keys, values.transpose(1, 2)).reshape(len(hidden_TD), -1)
            if layer is self._layers[-1]:  # nothing reads the other tokens again
                hidden_TD, mixed_TD = hidden_TD.index_select(0, wanted), mixed_TD.index_select(0, wanted)
            hidden_TD = hidden_TD + linear(mixed_TD, layer.out)
            gate, up = linear(self._unit(hidden_TD), layer.gate_and_up).chunk(2, 1)
            hidden_TD = hidden_TD + linear(silu(gate) * up, layer.down)
        return linear(self._unit(hidden_TD), self._head)
