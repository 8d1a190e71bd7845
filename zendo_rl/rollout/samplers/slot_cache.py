"""Slots as a transformers cache, with the attention that reads them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from zendo_rl.rollout.samplers.slots import Slots

ATTENTION = "zendo_slots"
_FEW_QUERIES = 16
_CPU_SPAN = 64  # rows that attend together, and so all read as far as the longest


class TorchSlots(Slots):
    def __init__(self, device: torch.device, slots_in_use: int) -> None:
        super().__init__(slots_in_use)
        self.device = device

    def _zeros(self, like: Tensor, *shape: int) -> Tensor:
        return like.new_zeros(shape)

    def _copy(self, sources: list[int], targets: list[int], length: int) -> None:
        source, target = (torch.tensor(slots, device=self.device) for slots in (sources, targets))
        for tensor in [
            *(tensor[:, :, :length] for tensor in self._by_position.values()),
            *self._states.values(),
        ]:
            tensor.index_copy_(0, target, tensor.index_select(0, source))


class SlotCache(TorchSlots):
    """For passes in which all rows read as many tokens."""

    def begin(self, slots: list[int], lengths: list[int], width: int) -> tuple[Tensor, Tensor]:
        """Prepare to add `width` tokens to each of these slots. Returns positions and the attention mask."""
        self._seen = max(lengths) + width
        self._reserve(self._seen)
        self._rows_B = torch.tensor(slots, device=self.device)
        # Neighbouring slots are read in place; others have to be gathered.
        in_a_row = slots == list(range(slots[0], slots[0] + len(slots)))
        self._rows: slice | Tensor = slice(slots[0], slots[-1] + 1) if in_a_row else self._rows_B
        self._positions_BW = (torch.tensor(lengths)[:, None] + torch.arange(width)).to(self.device)
        self._places: dict[int, Tensor] = {}  # of the new keys and values, by a layer's number of heads
        visible = torch.arange(self._seen, device=self.device) <= self._positions_BW[:, None, :, None]
        mask = torch.where(visible, 0.0, -torch.inf)
        span = _CPU_SPAN if self.device.type == "cpu" else len(slots)
        spans = [(slice(i, i + span), max(lengths[i : i + span]) + width) for i in range(0, len(slots), span)]
        vars(mask).update(spans=spans, positions=self._positions_BW)  # the mask is all that reaches `_attend`
        return self._positions_BW, mask

    # What follows is called by the model's layers.

    def update(self, keys: Tensor, values: Tensor, layer: int, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        return self._append(("keys", layer), keys.to(values.dtype)), self._append(("values", layer), values)

    def _append(self, key: tuple[str, int], new_BHWD: Tensor) -> Tensor:
        stored = self.by_position(key, new_BHWD)
        _, heads, _, features = new_BHWD.shape
        if heads not in self._places:
            starts_BH = (
                self._rows_B[:, None] * heads + torch.arange(heads, device=self.device)
            ) * self._length
            self._places[heads] = (starts_BH[..., None] + self._positions_BW[:, None]).flatten()
        # This copies whole vectors, where indexing would go number by number.
        stored.view(-1, features).index_copy_(0, self._places[heads], new_BHWD.reshape(-1, features))
        return stored[self._rows, :, : self._seen]

    def get_seq_length(self, layer: int = 0) -> int:
        """Rows have no length in common. Llama 4 asks, for a scale that is 1 within its first chunk."""
        return 0

    def get_conv_state(self, layer: int, state_idx: int = 0) -> None:
        """None makes the layer call `update_conv_state`, and not change a gathered copy in place."""

    def update_conv_state(self, new_BCW: Tensor, layer: int, state_idx: int, conv_kernel_size: int) -> Tensor:
        state = self.state(("conv", layer), new_BCW[..., :1].expand(-1, -1, conv_kernel_size))
        window = torch.cat([state[self._rows], new_BCW], dim=-1)
        state[self._rows] = window[..., -conv_kernel_size:]
        return window

    def get_recurrent_state(self, layer: int, state_idx: int = 0) -> Tensor | None:
        state = self._states.get(("recurrent", layer))
        return None if state is None else state[self._rows]

    def get_recurrent_states_to_keep(self, layer: int) -> int:
        return 0

    def update_recurrent_state(self, new: Tensor, layer: int) -> None:
        self.state(("recurrent", layer), new)[self._rows] = new


def window_of(module: Any) -> int | None:
    """How far back an attention layer sees, by the rule that transformers makes its masks by."""
    kinds = getattr(module.config, "layer_types", None)
    slides = not kinds or kinds[module.layer_idx] == "sliding_attention"
    return getattr(module.config, "sliding_window", None) if slides else None


def _attend(
    module: Any,
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Any,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    return attend(query, keys, values, mask, scaling, window_of(module), softcap, s_aux), None


def attend(
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Any,
    scaling: float | None = None,
    window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
) -> Tensor:
    """Query heads that share keys are stacked as extra queries, so the cache is never repeated."""
    rows, heads, width, features = query.shape
    sharing, spans = heads // keys.shape[1], mask.spans
    if window and window < keys.shape[2]:
        passed = torch.arange(keys.shape[2], device=keys.device) <= mask.positions[:, None, :, None] - window
        mask = mask.masked_fill(passed, -torch.inf)
    stacked = query.reshape(rows, -1, sharing * width, features).to(keys.dtype)
    bias = (mask if 1 in (width, sharing) else mask.repeat(1, 1, sharing, 1)).to(keys.dtype)
    attention: Callable[..., Tensor] = scaled_dot_product_attention
    if query.is_cpu and sharing * width <= _FEW_QUERIES and keys.dtype == torch.float32:
        attention = _few_queries_attention
    if softcap or s_aux is not None:
        sinks = None if s_aux is None else s_aux.repeat_interleave(width).view(-1, sharing * width, 1)
        attention = partial(_plain_attention, softcap=softcap, sinks=sinks)
    parts = [
        attention(
            stacked[span], keys[span, :, :end], values[span, :, :end], bias[span, ..., :end], scale=scaling
        )
        for span, end in spans
    ]
    mixed = torch.cat(parts) if len(parts) > 1 else parts[0]
    return mixed.reshape(rows, heads, width, -1).transpose(1, 2)


def _few_queries_attention(
    query: Tensor, keys: Tensor, values: Tensor, bias: Tensor, scale: float | None
) -> Tensor:
    """Quicker on a CPU than the fused kernel, which sets up blocks for each head."""
    return torch.add(bias, query @ keys.mT, alpha=scale or query.shape[-1] ** -0.5).softmax(-1) @ values


def _plain_attention(
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    bias: Tensor,
    scale: float,
    softcap: float | None,
    sinks: Tensor | None,
) -> Tensor:
    """Gemma 2 caps its scores. In gpt-oss each head has a sink, which takes attention and gives nothing."""
    scores = (query @ keys.mT).float() * scale
    scores = (softcap * (scores / softcap).tanh() if softcap else scores) + bias
    total = scores.logsumexp(-1, keepdim=True)
    return (scores - (total if sinks is None else total.logaddexp(sinks))).exp().to(values.dtype) @ values


AttentionInterface.register(ATTENTION, _attend)
