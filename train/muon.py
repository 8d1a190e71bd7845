"""Muon for hidden matrices and AdamW for the rest, as the one optimizer that Trainer takes."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_STEPS = 5


class Muon(torch.optim.Optimizer):
    """Updates are scaled to AdamW's size, so one learning rate serves both halves.

    Unlike torch's Muon, it orthogonalises equal shapes in one batch, and in bf16 only on
    a CPU that has instructions for it.
    """

    def __init__(self, model: Any, lr: float, weight_decay: float = 0.0, momentum: float = 0.95) -> None:
        self._momentum = momentum
        head = model.get_output_embeddings()
        hidden = {id(m.weight) for m in model.modules() if isinstance(m, nn.Linear) and m is not head}
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        groups = [
            {"params": [p for p in trained if id(p) in hidden], "muon": True, "weight_decay": weight_decay},
            {"params": [p for p in trained if id(p) not in hidden], "muon": False, "weight_decay": 0.0},
        ]
        super().__init__([group for group in groups if group["params"]], {"lr": lr})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            if weights:
                (self._muon_step if group["muon"] else self._adam_step)(weights, group)

    def _buffers(self, weights: list[Tensor], name: str) -> list[Tensor]:
        for weight in weights:
            if name not in self.state[weight]:
                self.state[weight][name] = torch.zeros_like(weight)
        return [self.state[weight][name] for weight in weights]

    def _muon_step(self, weights: list[Any], group: dict[str, Any]) -> None:
        gradients, averages = [weight.grad for weight in weights], self._buffers(weights, "average")
        torch._foreach_lerp_(averages, gradients, 1 - self._momentum)
        nesterov = torch._foreach_lerp(gradients, averages, self._momentum)
        torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
        by_shape = defaultdict(list)
        for weight, update in zip(weights, nesterov):
            wide = (weight, update) if weight.shape[0] <= weight.shape[1] else (weight.T, update.T)
            by_shape[wide[0].shape].append(wide)
        for shape, pairs in by_shape.items():
            updates = _orthogonalised(torch.stack([update for _, update in pairs]))
            for (weight, _), update in zip(pairs, updates):
                weight.add_(update, alpha=-group["lr"] * 0.2 * shape[1] ** 0.5)

    def _adam_step(self, weights: list[Any], group: dict[str, Any]) -> None:
        group["steps"] = steps = group.get("steps", 0) + 1
        gradients = [weight.grad for weight in weights]
        averages, squares = self._buffers(weights, "average"), self._buffers(weights, "square")
        torch._foreach_lerp_(averages, gradients, 0.1)
        torch._foreach_lerp_(squares, torch._foreach_mul(gradients, gradients), 0.01)
        deviations = torch._foreach_sqrt(torch._foreach_div(squares, 1 - 0.99**steps))
        torch._foreach_add_(deviations, 1e-10)
        torch._foreach_addcdiv_(weights, averages, deviations, -group["lr"] / (1 - 0.9**steps))


def _orthogonalised(wide_BRC: Tensor) -> Tensor:
    a, b, c = _NEWTON_SCHULZ
    x = wide_BRC / wide_BRC.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    x = x.to(torch.bfloat16 if x.is_cpu and torch.cpu._is_avx512_bf16_supported() else torch.float32)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
