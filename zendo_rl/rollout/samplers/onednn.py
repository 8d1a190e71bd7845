"""Large float32 linear layers through oneDNN. torch's own choice, MKL, is slower on AMD's CPUs."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

from zendo_rl.models.hardware import is_narrow

_LARGE = 1 << 16  # weights; oneDNN compiles a kernel for each new shape


def gains_from_onednn(model: Any) -> bool:
    return (
        (model.device.type, model.dtype) == ("cpu", torch.float32)
        and not is_narrow(model)
        and torch.backends.mkl.is_available()
        and torch.backends.mkldnn.is_available()
        and not torch.is_autocast_enabled("cpu")
    )


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not input.numel() or weight.numel() < _LARGE or weight.dtype != torch.float32:
        return linear(input, weight, bias)
    return linear(input.contiguous().to_mkldnn(), weight.contiguous(), bias).to_dense()


class OneDnnLinear(TorchFunctionMode):
    def __torch_function__(self, function: Callable, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (_linear if function is linear else function)(*args, **kwargs or {})
