"""A checkpoint's weights, loaded into a backend. Only the chosen backend is imported."""

from collections.abc import Callable
from typing import NamedTuple

from zendo_rl.errors import require_extra
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.models.reference import reference_probe
from zendo_rl.models.sampling import Sampling
from zendo_rl.rollout.samplers.base import BranchingSampler


class Loaded(NamedTuple):
    precision: str
    sampler: Callable[[], BranchingSampler]
    close: Callable[[], None] = lambda: None


def load_backend(
    checkpoint: Checkpoint, backend: str, sampling: Sampling, capacity: int | None = None
) -> Loaded:
    """Each is first checked against the model's own forward pass."""
    games = capacity or (512 if backend == "vllm" else checkpoint.default_capacity)
    if backend == "mlx":
        require_extra("mlx_lm", "mlx")
        from zendo_rl.models.mlx_model import (
            load_mlx_model,
            mlx_context_length,
            mlx_precision,
            mlx_tolerance,
        )
        from zendo_rl.rollout.samplers.mlx_sampler import MlxSampler

        model = load_mlx_model(checkpoint)
        context = mlx_context_length(model, checkpoint)
        if probe := reference_probe(checkpoint):
            who = f"MLX, on {checkpoint.name} ({checkpoint.architecture}),"
            MlxSampler(model, context, sampling, 1).check(probe, mlx_tolerance(model), who)
        return Loaded(mlx_precision(model), lambda: MlxSampler(model, context, sampling, games))
    if backend == "vllm":
        from zendo_rl.rollout.samplers.vllm_sampler import VllmSampler, check_vllm_sampling

        check_vllm_sampling(sampling)
        checkpoint.check_plain_adapter("vLLM", ("rank_pattern", "alpha_pattern", "alora_invocation_tokens"))
        if checkpoint.adapter:
            checkpoint.check_text_only()
        adapter, rank = (checkpoint.name, checkpoint.adapter["r"]) if checkpoint.adapter else (None, 0)
        probe = reference_probe(checkpoint)
        sampler = VllmSampler(checkpoint.base.name, adapter, rank, sampling, games)
        if probe:
            sampler.check(probe, f"vLLM, on {checkpoint.name} ({checkpoint.architecture}),")
        return Loaded(str(checkpoint.text_config.get("dtype", "auto")), lambda: sampler, sampler.close)
    from zendo_rl.models.torch_model import load_for_play, own_probe, torch_precision
    from zendo_rl.rollout.samplers.choice import games_at_once, torch_sampler

    model = load_for_play(checkpoint)
    games = capacity or games_at_once(model, checkpoint, sampling)
    torch_sampler(model, sampling, 1).check(own_probe(model, checkpoint), checkpoint)
    return Loaded(torch_precision(model, checkpoint), lambda: torch_sampler(model, sampling, games))
