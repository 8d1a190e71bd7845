"""Choosing the backend, device and precision."""

import ctypes
import os
import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from zendo_rl import __version__


def default_backend() -> str:
    return "mlx" if (platform.system(), platform.machine()) == ("Darwin", "arm64") else "torch"


def torch_device() -> Any:
    import torch

    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def uses_bf16(parameters: int, work: str = "play") -> bool:
    """Where the hardware has instructions for it, and arithmetic is what takes the time."""
    import torch

    large, device = parameters > 50_000_000, torch_device().type
    if device == "cpu":
        return (work == "sft" or (work == "grpo" and large)) and torch.cpu._is_avx512_bf16_supported()
    return large and device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def is_narrow(model: Any) -> bool:
    """So that on a CPU each operation takes about as long to start as to compute."""
    return model.config.hidden_size <= 256


def reuse_freed_memory() -> None:
    """glibc gives each large tensor fresh pages, and faulting them in costs a tenth of a CPU step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, 256 << 20)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)


def device_name(backend: str = "scripted") -> str:
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    if backend not in ("torch", "vllm"):
        return machine
    import torch

    device = torch_device()
    return f"{machine}, {torch.cuda.get_device_name() if device.type == 'cuda' else device.type}"


def versions() -> dict[str, str]:
    found = {"zendo-rl": __version__, "python": platform.python_version()}
    for package in ("numpy", "torch", "transformers", "trl", "peft", "mlx-lm", "vllm", "openai"):
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found
