"""A checkpoint's weights, loaded into a backend. Only the chosen backend is imported."""

from collections.abc import Callable
from typing import NamedTuple

from zendo_rl.errors import require_extra
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.rollout.samplers.base import Sampler, Sampling


class Loaded(NamedTuple):
    precision: str
    sampler: Callable[[], Sampler]


def load_backend(
    checkpoint: Checkpoint, backend: str, sampling: Sampling, capacity: int | None = None
) -> Loaded:
    games = capacity or (512 if backend == "vllm" else checkpoint.default_capacity)
    if backend == "mlx":
        require_extra("mlx_lm", "mlx")
        from zendo_rl.models.mlx_model import load_mlx_model, mlx_precision
        from zendo_rl.rollout.samplers.mlx_sampler import MlxSampler

        model, context = load_mlx_model(checkpoint), checkpoint.text_config["max_position_embeddings"]
        return Loaded(mlx_precision(model), lambda: MlxSampler(model, context, sampling, games))
    if backend == "vllm":
        from zendo_rl.rollout.samplers.vllm_sampler import VllmSampler

        if checkpoint.adapter:
            checkpoint.check_text_only()
        adapter, rank = (checkpoint.name, checkpoint.adapter["r"]) if checkpoint.adapter else (None, 0)
        sampler = VllmSampler(checkpoint.base.name, adapter, rank, sampling, games)
        return Loaded(str(checkpoint.text_config.get("dtype", "auto")), lambda: sampler)
    from zendo_rl.models.torch_model import load_for_play
    from zendo_rl.rollout.samplers.torch_sampler import TorchSampler

    model = load_for_play(checkpoint)
    return Loaded(str(model.dtype).removeprefix("torch."), lambda: TorchSampler(model, sampling, games))
