"""What both torch samplers do alike."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from zendo_rl.models.checkpoint import Checkpoint, context_length
from zendo_rl.models.probe import Probe
from zendo_rl.models.sampling import Sampling
from zendo_rl.models.torch_model import evaluating, tolerance_of
from zendo_rl.rollout.samplers.base import Branches, Request
from zendo_rl.rollout.samplers.row_sampler import RowSampler
from zendo_rl.rollout.samplers.torch_tokens import choose_tokens
from zendo_rl.rollout.samplers.torch_trees import likeliest_next


class TorchRows(RowSampler):
    def __init__(self, model: Any, sampling: Sampling, capacity: int) -> None:
        self.model = model.get_base_model() if hasattr(model, "peft_config") else model
        super().__init__(sampling, capacity, context_length(vars(self.model.config)))

    @torch.inference_mode()
    def check(self, probe: Probe, checkpoint: Checkpoint) -> None:
        who = f"the torch sampler, on {checkpoint.name} ({checkpoint.architecture}),"
        with evaluating(self.model):
            self._check(probe, tolerance_of(self.model), who, lambda logits: logits.cpu().numpy())

    def likeliest_next(self, prompts: Sequence[Branches]) -> list[list[int]]:
        return likeliest_next(self.model, prompts)

    def _choose(self, logits: Tensor, picks: list[int], requests: list[Request]) -> None:
        choose_tokens(logits, picks, requests, self.sampling)
