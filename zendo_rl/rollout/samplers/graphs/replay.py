"""A function of one tensor, run as CUDA graphs: one launch for all of its kernels."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all samplers, since cuBLAS keeps a workspace for each stream that it meets."""
    stream = torch.cuda.Stream(device)
    with torch.cuda.stream(stream):
        torch.cuda.current_blas_handle()
    return stream


class Graphs:
    """A shape runs plainly the first time, which compiles its kernels, and is captured the second."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.met: set[torch.Size] = set()
        self.forget()

    def forget(self) -> None:
        """For when a tensor that the function uses has moved."""
        self._captured: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}

    def run(self, function: Callable[[Tensor], Tensor], argument: Tensor) -> Tensor:
        """The result holds until the next call, as all graphs share their memory."""
        if argument.shape not in self.met or self.device.type != "cuda":
            self.met.add(argument.shape)
            return function(argument.to(self.device))
        if argument.shape not in self._captured:
            pool = next((graph.pool() for graph, *_ in self._captured.values()), None)
            graph, fixed = torch.cuda.CUDAGraph(), argument.to(self.device)
            # NCCL's threads may make calls of their own meanwhile.
            with torch.cuda.graph(graph, pool, _capture_stream(self.device), "thread_local"):
                self._captured[argument.shape] = graph, fixed, function(fixed)
        graph, fixed, result = self._captured[argument.shape]
        fixed.copy_(argument)
        graph.replay()
        return result
