"""Log-probabilities of the tokens that have loss. SFT and GRPO both score here."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from zendo_rl.data.dataset import IGNORED
from zendo_rl.train.packing import packed_logits, packs

FUSED_HEAD_DEVICES = ("cuda",)


def _has_adapted_head(model: Any) -> bool:
    """TRL's fused head reads the output layer's weight, and would pass over an adapter on it."""
    return hasattr(getattr(model, "module", model).get_output_embeddings(), "base_layer")


@contextmanager
def adapted_head_allowed(model: Any) -> Iterator[None]:
    """TRL's trainers refuse such a model as they are built. `token_logprobs` scores it without their head."""
    if not _has_adapted_head(model):
        yield
        return
    model.get_output_embeddings = model.get_output_embeddings().get_base_layer
    try:
        yield
    finally:
        del model.get_output_embeddings


def token_logprobs(
    model: Any,
    ids_BT: Tensor,
    scored_BT: Tensor,
    temperature: float | None = None,
    supports_BTK: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Log-probabilities and entropies for every token but the first, zero where it is not scored.

    Rows are padded on the right, where a causal model can't see it, so attention needs no mask.
    SFT gives no temperature, and gets no entropies. `supports_BTK` has the tokens that a grammar
    allowed, or -1 throughout where there was none.
    """
    if ids_BT.device.type in FUSED_HEAD_DEVICES and not _has_adapted_head(model):
        # TRL's fused head, set up with the trainer's temperature, never holds all the logits.
        extra = (
            {} if supports_BTK is None else {"score_ids": pad(supports_BTK, (0, 0, 1, 0), value=-1).long()}
        )
        output = model(ids_BT, labels=ids_BT.masked_fill(~scored_BT, IGNORED), fused_lm_head=True, **extra)
        logprobs_BT, entropies_BT, allowed_BTK = output.log_probs, output.entropy, output.score_log_probs
    else:
        # Without its GPU kernel that head is several times slower than plain logits where there is loss.
        logits, (rows, columns) = _logits_at(model, ids_BT, scored_BT[:, 1:])
        logprobs = (logits.float() / temperature if temperature else logits.float()).log_softmax(-1)

        def spread(by_cell: Tensor) -> Tensor:
            shape = len(ids_BT), ids_BT.shape[1] - 1, *by_cell.shape[logits.ndim - 1 :]
            return by_cell.new_zeros(shape).index_put((rows, columns), by_cell)

        logprobs_BT = spread(logprobs.gather(-1, ids_BT[rows, columns + 1, None])[..., 0]) * scored_BT[:, 1:]
        entropies_BT = (
            spread(-(logprobs.exp() * logprobs).sum(-1)) if temperature else torch.zeros_like(logprobs_BT)
        )
        if supports_BTK is not None:
            allowed_BTK = spread(logprobs.gather(-1, supports_BTK[rows, columns].clamp(min=0).long()))
    if supports_BTK is not None:
        mass_BT = allowed_BTK.masked_fill(supports_BTK < 0, -1e30).logsumexp(-1)
        logprobs_BT = logprobs_BT - mass_BT * (supports_BTK[..., 0] >= 0)
    return logprobs_BT, entropies_BT


def _logits_at(model: Any, ids_BT: Tensor, wanted_BT: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
    """After the wanted tokens and maybe others, with the rows and columns of those tokens."""
    if packs(model):
        return packed_logits(model, ids_BT[:, :-1], wanted_BT), wanted_BT.nonzero(as_tuple=True)
    wanted_T = wanted_BT.any(0)
    columns = wanted_T.float().topk(min(len(wanted_T), _rounded_up(int(wanted_T.sum())))).indices
    padded_BT = pad(ids_BT, (0, _rounded_up(ids_BT.shape[1]) - ids_BT.shape[1]))
    rows_B1 = torch.arange(len(ids_BT), device=ids_BT.device)[:, None]
    return model(padded_BT, logits_to_keep=columns, use_cache=False).logits, (rows_B1, columns)


def _rounded_up(length: int) -> int:
    """To a few sizes only, since oneDNN and MPS compile a kernel for each new shape."""
    step = 16 if length < 256 else 32
    return length + -length % step
