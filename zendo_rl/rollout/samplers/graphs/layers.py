"""The cache and the layers that let a model read a flat list of tokens from many games."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, rms_norm, silu
from transformers import AttentionInterface
from transformers.models.qwen3_5.modeling_qwen3_5 import Qwen3_5GatedDeltaNet, Qwen3_5RMSNorm
from triton import cdiv, next_power_of_2

from zendo_rl.rollout.samplers.graphs import kernels
from zendo_rl.rollout.samplers.slot_cache import TorchSlots, window_of

ATTENTION = "zendo_flat"
_GROWTH = 1024  # tokens; each time, the graphs have to be captured again
_SMALLEST_PRODUCT = 16  # of a side of Triton's matrix products
_KEYS_AT_ONCE, _CHANNELS_AT_ONCE, _VALUES_AT_ONCE = 32, 512, 32


class FlatCache(TorchSlots):
    def reserve(self, length: int) -> tuple[int, int]:
        """Returns its size. While that stays the same, so do its tensors."""
        self._reserve(length)
        return self._slot_count, self._length

    def _grown(self, length: int) -> int:
        return max(length + _GROWTH, self._length * 3 // 2)

    def begin(self, slots_T: Tensor, positions_T: Tensor, runs_T: Tensor) -> Tensor:
        """Returns what stands for the attention mask, which is all that reaches `_attend`."""
        self.slots_T, self.positions_T, self.runs_T = slots_T, positions_T, runs_T
        mask = slots_T.view(1, 1, -1, 1)
        vars(mask).update(slots=slots_T, positions=positions_T)
        return mask

    def update(self, keys: Tensor, values: Tensor, layer: int, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        return self._append(("keys", layer), keys.to(values.dtype)), self._append(("values", layer), values)

    def _append(self, key: tuple[str, int], new_1HTD: Tensor) -> Tensor:
        stored = self.by_position(key, new_1HTD)
        stored[self.slots_T, :, self.positions_T] = new_1HTD[0].transpose(0, 1)
        return stored


def _attend(
    module: Any, query_1HTD: Tensor, keys: Tensor, values: Tensor, mask: Any, scaling: float, **_: Any
) -> tuple[Tensor, None]:
    query_1THD = query_1HTD.transpose(1, 2).to(keys.dtype).contiguous()
    (tokens, heads, features), (key_heads, length) = query_1THD.shape[1:], keys.shape[1:3]
    out_1THD, sharing = torch.empty_like(query_1THD), heads // key_heads
    padded = [max(_SMALLEST_PRODUCT, next_power_of_2(size)) for size in (sharing, features)]
    kernels.attend[tokens, key_heads](
        *(query_1THD, keys, values, out_1THD, mask.slots, mask.positions),
        *(scaling, length, window_of(module) or length, sharing, features, *padded, _KEYS_AT_ONCE),
        num_stages=2,
    )
    return out_1THD, None


AttentionInterface.register(ATTENTION, _attend)


class FlatDeltaNet(nn.Module):
    """Qwen3.5's linear attention, with its four projections as one."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        names = ("in_proj_qkv", "in_proj_z", "in_proj_b", "in_proj_a")
        self.projections = torch.cat([layer.get_submodule(name).weight for name in names])
        for name in names:
            delattr(layer, name)
        self.layer = layer

    def forward(self, hidden_states: Tensor, cache: FlatCache, **_: Any) -> Tensor:
        layer, projected = self.layer, linear(hidden_states[0], self.projections)
        (tokens, stride), heads, channels = projected.shape, layer.num_v_heads, layer.conv_dim
        inputs, gate, gates = projected.split([channels, layer.value_dim, 2 * heads], dim=1)
        mixed, out = projected.new_empty(tokens, channels), projected.new_empty(tokens, layer.value_dim)

        taps, key, value = layer.conv_kernel_size, layer.head_k_dim, layer.head_v_dim
        rings = cache.state(("conv", layer.layer_idx), projected.new_empty(0, taps, channels))
        kernels.convolve[tokens, cdiv(channels, _CHANNELS_AT_ONCE)](
            *(inputs, layer.conv1d.weight, rings, mixed, cache.slots_T, cache.positions_T, cache.runs_T),
            *(stride, channels, taps, _CHANNELS_AT_ONCE),
        )
        like = projected.new_empty(0, heads, value, key, dtype=torch.float32)
        states = cache.state(("recurrent", layer.layer_idx), like)
        kernels.delta_rule[tokens, heads, value // _VALUES_AT_ONCE](
            *(mixed, gates, layer.A_log, layer.dt_bias, states, out, cache.slots_T, cache.runs_T),
            *(stride, layer.num_k_heads, heads, key, value, _VALUES_AT_ONCE),
        )
        norm = layer.norm
        normed = rms_norm(out.view(tokens, heads, value), [value], norm.weight, norm.variance_epsilon)
        return layer.out_proj(normed.view(1, tokens, -1) * silu(gate))


class FusedNorm(nn.Module):
    """Qwen3.5's, in three kernels where it has ten. Its scale needs float32, as it is stored less 1."""

    def __init__(self, norm: Any) -> None:
        super().__init__()
        self.scale, self.eps = 1 + norm.weight.float(), norm.eps

    def forward(self, hidden: Tensor) -> Tensor:
        return rms_norm(hidden.float(), self.scale.shape, self.scale, self.eps).to(hidden.dtype)


def flatten_layers(model: Any) -> None:
    replacements = {Qwen3_5GatedDeltaNet: FlatDeltaNet, Qwen3_5RMSNorm: FusedNorm}
    for name, module in list(model.named_modules()):
        if replacement := replacements.get(type(module)):
            model.set_submodule(name, replacement(module))
