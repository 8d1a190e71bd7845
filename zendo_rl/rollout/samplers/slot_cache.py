"""A transformers cache in which every row has its own length, and rows can be copied."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

ATTENTION = "zendo_slots"
_GROWTH = 224  # tokens
_CPU_SPAN = 32  # rows that attend together, and so all read as far as the longest


class Slots:
    """Attention layers keep keys and values by position; linear-attention layers keep a state.

    Nothing is ever padded, since a state can't be trimmed. A new slot is all zeros.
    """

    def __init__(self, device: torch.device, slots_in_use: int) -> None:
        self.device = device
        self.slots_in_use = self.slots_expected = slots_in_use
        self._by_position: dict[tuple[str, int], Tensor] = {}  # slots, heads, positions, features
        self._states: dict[tuple[str, int], Tensor] = {}  # slots first
        self._slot_count = self._length = 0

    def _reserve(self, length: int) -> None:
        """Growing also drops unused slots, since the longest games are usually the last few."""
        if self.slots_in_use <= self._slot_count and length <= self._length:
            return
        self._resize(self._grown(length) if length > self._length else self._length)

    def _grown(self, length: int) -> int:
        return max(length + _GROWTH, self._length * 5 // 4)

    def trim(self, longest: int) -> None:
        """Give back memory once most of it is unused. No slot in use holds over `longest` tokens."""
        length = longest + _GROWTH
        if self._length > 2 * length or self._slot_count > 4 * max(self.slots_in_use, self.slots_expected):
            self._resize(min(length, self._length))

    def _resize(self, length: int) -> None:
        kept, kept_length = min(self._slot_count, self.slots_in_use), min(self._length, length)
        self._slot_count, self._length = max(self.slots_in_use, self.slots_expected), length
        for key, old in self._by_position.items():
            self._by_position[key] = self._new_by_position(old)
            self._by_position[key][:kept, :, :kept_length] = old[:kept, :, :kept_length]
        for key, old in self._states.items():
            self._states[key] = old.new_zeros(self._slot_count, *old.shape[1:])
            self._states[key][:kept] = old[:kept]

    def _new_by_position(self, like: Tensor) -> Tensor:
        return like.new_zeros(self._slot_count, like.shape[1], self._length, like.shape[3])

    def copy(self, sources: list[int], targets: list[int], length: int) -> None:
        if not sources:
            return
        self._reserve(length)
        source, target = (torch.tensor(slots, device=self.device) for slots in (sources, targets))
        for tensor in [
            *(tensor[:, :, :length] for tensor in self._by_position.values()),
            *self._states.values(),
        ]:
            tensor.index_copy_(0, target, tensor.index_select(0, source))

    def by_position(self, key: tuple[str, int], like_BHWD: Tensor) -> Tensor:
        if key not in self._by_position:
            self._by_position[key] = self._new_by_position(like_BHWD)
        return self._by_position[key]

    def state(self, key: tuple[str, int], like: Tensor) -> Tensor:
        if key not in self._states:
            self._states[key] = like.new_zeros(self._slot_count, *like.shape[1:])
        return self._states[key]


class SlotCache(Slots):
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
    """Query heads that share keys are stacked as extra queries, so the cache is never repeated."""
    rows, heads, width, features = query.shape
    sharing, spans = heads // keys.shape[1], mask.spans
    if (window := window_of(module)) and window < keys.shape[2]:
        passed = torch.arange(keys.shape[2], device=keys.device) <= mask.positions[:, None, :, None] - window
        mask = mask.masked_fill(passed, -torch.inf)
    stacked = query.reshape(rows, -1, sharing * width, features).to(keys.dtype)
    bias = (mask if width == 1 else mask.repeat(1, 1, sharing, 1)).to(keys.dtype)
    attention: Callable[..., Tensor] = scaled_dot_product_attention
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
    return mixed.reshape(rows, heads, width, -1).transpose(1, 2), None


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
