"""A batch as one row without padding, in which what all rows begin with is read once.

A CPU pays for every token, and games differ in length by a factor of three.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from zendo_rl.models.fused import FusedModel, can_fuse
from zendo_rl.train.side_by_side import side_by_side, suits

ATTENTION = "zendo_packed"
_PLAIN_MODELS = ("llama", "qwen2", "qwen3", "granite", "smollm3")  # only their attention mixes tokens
_SHORTEST_STEM = 32  # tokens; attention after a stem needs a mask, and is slower
_SIZE_STEP = 32  # oneDNN compiles a kernel for each new shape


def pack_if_possible(model: Any, alone: bool = False) -> None:
    """`alone`: nothing watches its passes, as other processes or activation checkpointing would."""
    config = model.config
    kinds = set(getattr(config, "layer_types", None) or ())
    if config.model_type in _PLAIN_MODELS and kinds <= {"full_attention"}:
        model.set_attn_implementation(ATTENTION)
        model.trains_alone = alone and suits(model)


def packs(model: Any) -> bool:
    return getattr(model, "module", model).config._attn_implementation == ATTENTION


def _is_alone(model: Any) -> bool:
    return getattr(model, "trains_alone", False)


def packed_logits(model: Any, ids_BT: Tensor, wanted_BT: Tensor) -> Tensor:
    """The logits after each wanted token, row by row."""
    positions_T = torch.arange(ids_BT.shape[1])
    read_BT = positions_T < (wanted_BT * (positions_T + 1)).amax(1, keepdim=True)
    rows = wanted_BT.any(1)
    parts = ids_BT[rows], wanted_BT[rows], read_BT[rows]
    halving = _is_alone(model) and torch.is_grad_enabled()
    if not halving or torch.get_num_threads() < 2 or rows.sum() < 2:
        return _logits(model, *parts)
    ends_B = read_BT[rows].sum(1).cumsum(0)
    middle = int((2 * ends_B[:-1] - ends_B[-1]).abs().argmin()) + 1
    halves = zip(*(part.tensor_split([middle]) for part in parts))
    return side_by_side([partial(_logits, model, *half) for half in halves], model)


def _logits(model: Any, ids_BT: Tensor, wanted_BT: Tensor, read_BT: Tensor) -> Tensor:
    positions_T = torch.arange(ids_BT.shape[1])
    common_T = ((ids_BT == ids_BT[:1]) & read_BT & ~wanted_BT).all(0)
    stem = int(common_T.cumprod(0).sum()) if len(ids_BT) > 1 else 0
    stem = stem if stem >= _SHORTEST_STEM else 0
    read_BT[1:, :stem] = False
    lengths = [stem, *read_BT[:, stem:].sum(1).tolist()]
    lengths.append(_SIZE_STEP - sum(lengths) % _SIZE_STEP)  # never empty, as all processes need a gradient
    ids_1N, positions_1N = (
        pad(part.expand_as(read_BT)[read_BT], (0, lengths[-1]))[None] for part in (ids_BT, positions_T)
    )
    at = wanted_BT[read_BT].nonzero()[:, 0]
    kept = pad(at, (0, _SIZE_STEP - len(at) % _SIZE_STEP))
    if _is_alone(model) and can_fuse(model):
        logits = FusedModel(model).logits(
            ids_1N, positions_1N, kept, lambda _, *parts: _by_row(lengths, *parts)
        )
    else:
        mask = torch.zeros(1, 1, 1, 1)
        vars(mask).update(lengths=lengths)  # the mask is all that reaches `_attend`
        output = model(
            ids_1N, attention_mask=mask, position_ids=positions_1N, logits_to_keep=kept, use_cache=False
        )
        logits = output.logits.squeeze(0)
    return logits[: len(at)]


def _attend(
    module: Any, query: Tensor, keys: Tensor, values: Tensor, mask: Any, **options: Any
) -> tuple[Tensor, None]:
    if not hasattr(mask, "lengths"):
        return sdpa_attention_forward(module, query, keys, values, mask, **options)
    return _by_row(mask.lengths, query, keys, values, options["scaling"], options["dropout"]), None


def _by_row(
    lengths: list[int],
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    scale: float | None = None,
    dropout: float = 0,
) -> Tensor:
    """Attention within each row and the stem. `lengths` are the stem's, each row's and the filler's."""
    stem, *rows, filler = zip(*(part.float().split(lengths, 2) for part in (query, keys, values)))

    def attention(query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        own, seen = query.shape[2], keys.shape[2]
        return scaled_dot_product_attention(
            query,
            keys,
            values,
            attn_mask=torch.ones(own, seen, dtype=torch.bool).tril(seen - own) if seen > own else None,
            dropout_p=dropout,
            is_causal=seen == own,
            scale=scale,
            enable_gqa=True,
        ).transpose(1, 2)

    if lengths[0]:
        after = [(q, torch.cat([stem[1], k], 2), torch.cat([stem[2], v], 2)) for q, k, v in rows]
        rows = [stem, *after]
    with torch.autocast("cpu", enabled=False):  # the CPU's fused attention is slow in bf16
        mixed = torch.cat([attention(*row) for row in [*rows, filler]], 1)
    return mixed.to(values.dtype)


AttentionInterface.register(ATTENTION, _attend)
AttentionMaskInterface.register(ATTENTION, sdpa_mask)
