"""Before a stage trains: its trainer and its sampler must compute the model that it starts from."""

from typing import Any

import torch
from accelerate.utils import parse_flag_from_env

from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.models.probe import Probe, check_error
from zendo_rl.models.torch_model import evaluating, own_logits, own_probe, tolerance_of
from zendo_rl.train.logprobs import token_logprobs


def is_sharded(arguments: Any) -> bool:
    """By a setting of the stage's, or by the launcher's config."""
    launched = map(parse_flag_from_env, ("ACCELERATE_USE_FSDP", "ACCELERATE_USE_DEEPSPEED"))
    return bool(arguments.fsdp or arguments.deepspeed) or any(launched)


def check_trainer(trainer: Any, probe: Probe, name: str) -> None:
    """`probe` was taken before TRL had the model, to which it adds an output layer and maybe an adapter."""
    model, who = trainer.model, f"the trainer of {name}"
    probe.check(own_logits(model, probe.ids), tolerance_of(model), who)
    ids_BT = torch.tensor([probe.ids], device=model.device)
    temperature = getattr(trainer, "temperature", None)
    with evaluating(model):
        scored_BT, _ = token_logprobs(model, ids_BT, torch.ones_like(ids_BT, dtype=torch.bool), temperature)
        logits_TV = model(ids_BT, use_cache=False).logits[0, :-1].float() / (temperature or 1)
    expected_T = logits_TV.log_softmax(-1).gather(1, ids_BT[0, 1:, None])[:, 0]
    error = (scored_BT[0] - expected_T).abs().mean().item() * min(1, temperature or 1)
    check_error(error, tolerance_of(model), who)


def trained_probe(trainer: Any, start: Checkpoint) -> Probe:
    """Of the weights in memory, so that a checkpoint which loads as another model is refused."""
    if is_sharded(trainer.args):
        return own_probe(trainer.model_wrapped, start, rounded=trainer.args.bf16 or trainer.args.fp16)
    return own_probe(trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False), start)
