"""Continuous batching for any transformers decoder, on any device."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

from zendo_rl.errors import UserError
from zendo_rl.models.fused import FusedModel, can_fuse
from zendo_rl.models.sampling import Sampling
from zendo_rl.rollout.samplers.onednn import OneDnnLinear, gains_from_onednn
from zendo_rl.rollout.samplers.row_sampler import FIRST_GAME_SLOT
from zendo_rl.rollout.samplers.slot_cache import ATTENTION, SlotCache, attend
from zendo_rl.rollout.samplers.stepping import SteppingSampler
from zendo_rl.rollout.samplers.torch_rows import TorchRows

_LAYER_TYPES = {"full_attention", "sliding_attention", "chunked_attention", "linear_attention"}


def _pass_cost(model: Any) -> float:
    """In tokens. A GPU waits for Python; a CPU for the weights, and for Python too if the model is narrow."""
    return 1000 if model.device.type == "cuda" else 24 + 1e6 / model.config.hidden_size**2


class TorchSampler(TorchRows, SteppingSampler):
    _cache: SlotCache

    def __init__(self, model: Any, sampling: Sampling, capacity: int) -> None:
        super().__init__(model, sampling, capacity)
        config, device = self.model.config, self.model.device
        kinds = set(getattr(config, "layer_types", None) or ())
        if others := kinds - _LAYER_TYPES:
            raise UserError(f"the torch sampler lacks {config.model_type}'s {min(others)} layers")
        if chunk := getattr(config, "attention_chunk_size", None):  # within the first, attention is plain
            self.context_length = min(self.context_length, chunk - 1)
        self._head = self.model.get_output_embeddings()
        with torch.no_grad():
            self._fused = FusedModel(self.model) if can_fuse(self.model) else None
        self._cache = SlotCache(device, FIRST_GAME_SLOT)
        self._set_up("linear_attention" in kinds, _pass_cost(self.model), in_waves=device.type == "cpu")

    @contextmanager
    def _running(self) -> Iterator[None]:
        config = self.model.config
        usual, config._attn_implementation = config._attn_implementation, ATTENTION
        try:
            with torch.inference_mode():
                yield
        finally:
            config._attn_implementation = usual

    def _forward(
        self, wanted: list[int], slots: list[int], lengths: list[int], tokens: list[list[int]]
    ) -> Tensor:
        positions, mask = self._cache.begin(slots, lengths, len(tokens[0]))
        ids = torch.tensor(tokens, device=positions.device)
        at = ids.new_tensor(wanted)
        if self._fused:

            def attention(layer: int, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
                return attend(queries, *self._cache.update(keys, values, layer), mask)

            with torch.autocast("cpu", enabled=False):  # it would convert the whole cache at every pass
                return self._fused.logits(ids, positions, at, attention)
        # The whole model runs, since it may scale or cap its logits.
        # Given a number, Gemma 4 would replace our mask with a slice.
        columns = torch.arange(ids.shape[1], device=ids.device)
        with (
            self._head.register_forward_pre_hook(lambda _, inputs: inputs[0].flatten(0, 1)[at, None]),
            OneDnnLinear() if gains_from_onednn(self.model) else nullcontext(),
        ):
            output = self.model(
                ids,
                attention_mask=mask,
                position_ids=positions,
                cache=self._cache,
                use_cache=True,
                logits_to_keep=columns,
            )
        return output.logits[:, 0].float()
