"""Two passes of a narrow model at once, forward and backward, each on half of the threads.

Its operations are too small to share among threads, which would wait for each other at every one.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import torch
from torch import Tensor

from zendo_rl.models.hardware import is_narrow


def suits(model: Any) -> bool:
    """Dropout would draw in whichever order the passes happen to run, and a seed would no longer hold."""
    rates = [module.p for module in model.modules() if isinstance(module, torch.nn.Dropout)]
    return is_narrow(model) and not any([model.config.attention_dropout, *rates])


@cache
def _workers(threads_each: int) -> ThreadPoolExecutor:
    def start() -> None:
        torch.get_num_threads()  # a thread's first call sets its count to the process's
        torch.set_num_threads(threads_each)

    return ThreadPoolExecutor(2, initializer=start)


def side_by_side(passes: Sequence[Callable[[], Tensor]], model: Any) -> Tensor:
    """Their results, joined."""
    return _Joined.apply(passes, *(weight for weight in model.parameters() if weight.requires_grad))


class _Joined(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, passes: Sequence[Callable[[], Tensor]], *weights: Tensor) -> Tensor:
        dtype, enabled = torch.get_autocast_dtype("cpu"), torch.is_autocast_enabled("cpu")

        def run(one: Callable[[], Tensor]) -> Tensor:
            with torch.autocast("cpu", dtype, enabled):
                return one()

        ctx.workers, ctx.weights = _workers(torch.get_num_threads() // 2), weights
        ctx.results = list(ctx.workers.map(run, passes))
        return torch.cat(ctx.results)

    @staticmethod
    def backward(ctx: Any, joined: Tensor) -> tuple[Tensor | None, ...]:
        def gradients(result: Tensor, gradient: Tensor) -> tuple[Tensor, ...]:
            return torch.autograd.grad(result, ctx.weights, gradient, materialize_grads=True)

        results, ctx.results = ctx.results, None
        first, second = ctx.workers.map(gradients, results, joined.split(list(map(len, results))))
        return None, *torch._foreach_add(first, second)
