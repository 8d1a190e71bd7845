"""Loading a checkpoint in torch. Weights that don't fit are an error, never left at random."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.torch import load_file
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig, AutoModelForCausalLM
from transformers.utils import logging

from zendo_rl.errors import UserError, require_extra
from zendo_rl.models.checkpoint import ADAPTER_WEIGHTS, Checkpoint
from zendo_rl.models.hardware import reuse_freed_memory, torch_device, uses_bf16
from zendo_rl.models.probe import Probe, probe_ids, probe_positions, tolerance_for

# These change the base's weights in the same way at every load. Others need data or random numbers.
_REPEATABLE_STARTS = (None, "pissa", "olora", "loftq")
# Where a model that also sees or hears keeps its text model.
_TEXT_TENSORS = {r"^model\.language_model\.": "model.", r"^language_model\.": ""}


def _text_config(checkpoint: Checkpoint) -> Any:
    whole = AutoConfig.from_pretrained(checkpoint.base.folder)
    config = whole.get_text_config()
    if hasattr(whole, "quantization_config"):
        config.quantization_config = whole.quantization_config
    if type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
        raise UserError(f"{checkpoint.base.name} is a {config.model_type} model, which doesn't write text")
    return config


def weightless_model(checkpoint: Checkpoint) -> Any:
    with torch.device("meta"):
        return AutoModelForCausalLM.from_config(_text_config(checkpoint))


def load_torch_model(
    checkpoint: Checkpoint,
    dtype: torch.dtype | Literal["auto"] = torch.float32,
    trainable: bool = False,
    dequantised: bool = False,
) -> Any:
    """Always the text model: given a name, TRL would load Qwen3.5's vision class, whose adapters differ."""
    if checkpoint.is_mlx_export:
        raise UserError(f"{checkpoint.name} is an MLX export: use --backend mlx")
    if checkpoint.quantised_by == "bitsandbytes":
        require_extra("bitsandbytes", "bitsandbytes")
    logging.disable_progress_bar()
    reuse_freed_memory()
    torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each length, and games have thousands
    try:
        model, report = AutoModelForCausalLM.from_pretrained(
            checkpoint.base.folder,
            config=_text_config(checkpoint),
            key_mapping=_TEXT_TENSORS if "text_config" in checkpoint.config else None,
            dtype=dtype,
            output_loading_info=True,
        )
        if "text_config" in checkpoint.config:
            model._weight_conversions = None  # or it would be saved under the names that it had there
        if report["missing_keys"]:
            raise UserError(f"{checkpoint.base.name} lacks the tensor {min(report['missing_keys'])}")
        if dequantised and checkpoint.quantised_by:
            model = model.dequantize(dtype)
        model.name_or_path = model.config.name_or_path = checkpoint.base.name
        return _with_adapter(model, checkpoint, trainable) if checkpoint.adapter else model
    except SafetensorError as error:
        raise UserError(f"the weights of {checkpoint.name} are damaged: {error}") from None
    except (ImportError, NotImplementedError) as error:
        raise UserError(f"torch can't load {checkpoint.name}: {error}") from None


def _with_adapter(base: Any, checkpoint: Checkpoint, trainable: bool) -> Any:
    from peft import PeftConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict

    config = PeftConfig.from_pretrained(checkpoint.folder)
    if checkpoint.base_changed_by not in _REPEATABLE_STARTS:
        raise UserError(
            f"the adapter {checkpoint.name} has init_lora_weights {checkpoint.base_changed_by}, and the "
            "base that it was trained on can't be rebuilt: have PEFT save it as a plain LoRA adapter"
        )
    if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
        kind = config.peft_type.value if config.is_prompt_learning else "alora_invocation_tokens"
        raise UserError(f"the adapter {checkpoint.name} uses {kind}, which no sampler here can play")
    config.inference_mode = not trainable
    try:
        model = get_peft_model(base, config)
    except ValueError as error:
        raise UserError(f"the adapter {checkpoint.name} doesn't fit its base: {error}") from None
    stored = load_file(checkpoint.folder / ADAPTER_WEIGHTS)
    needed = get_peft_model_state_dict(model, save_embedding_layers=False)
    # Beside an adapter on the embeddings, PEFT may store the embeddings themselves.
    allowed = get_peft_model_state_dict(model, save_embedding_layers=True)
    for name in sorted(needed.keys() | stored.keys()):
        if name not in stored:
            raise UserError(f"the adapter {checkpoint.name} lacks the tensor {name}")
        if name not in allowed or allowed[name].shape != stored[name].shape:
            raise UserError(f"the adapter {checkpoint.name} doesn't fit its base: see {name}")
    set_peft_model_state_dict(model, stored)
    return model


def merge_adapter(model: Any) -> Any:
    """Tied embeddings are parted first if either has an adapter, which would otherwise change both."""
    ends = model.get_input_embeddings(), model.get_output_embeddings()
    if any(hasattr(layer, "base_layer") for layer in ends):
        head = getattr(ends[1], "base_layer", ends[1])
        head.weight = torch.nn.Parameter(head.weight.clone(), requires_grad=False)
        model.config.tie_word_embeddings = False
    return model.merge_and_unload()


def load_for_play(checkpoint: Checkpoint) -> Any:
    bf16 = uses_bf16(weightless_model(checkpoint).num_parameters())
    model = load_torch_model(checkpoint, torch.bfloat16 if bf16 else torch.float32)
    model = model.to(torch_device()).eval()
    if stored := Probe.stored(checkpoint):
        stored.check(
            own_logits(model, stored.ids), tolerance_of(model), f"{checkpoint.name}, as it loads here,"
        )
    # With fewer bits than float32, merging would round much of the adapter away.
    if checkpoint.adapter and not bf16 and not checkpoint.quantised_by:
        unmerged, model = own_probe(model, checkpoint), merge_adapter(model)
        unmerged.check(
            own_logits(model, unmerged.ids), tolerance_of(model), f"{checkpoint.name}, once merged,"
        )
    return model


def torch_precision(model: Any, checkpoint: Checkpoint) -> str:
    dtype, method = str(model.dtype).removeprefix("torch."), checkpoint.quantised_by
    if method == "bitsandbytes":
        method = model.config.quantization_config.quantization_method()
    return f"{method} in {dtype}" if method else dtype


def tolerance_of(model: Any, rounded: bool = False) -> float:
    weights = list(model.parameters())
    float32 = not rounded and all(weight.dtype == torch.float32 for weight in weights)
    return tolerance_for(float32, weights[0].is_cpu)


@contextmanager
def evaluating(model: Any) -> Iterator[None]:
    training = model.training
    try:
        with torch.no_grad():
            model.eval()
            yield
    finally:
        model.train(training)


def own_logits(model: Any, ids: list[int]) -> NDArray[np.float32]:
    """At a probe's positions, from a plain forward pass."""
    with evaluating(model):
        logits = model(torch.tensor([ids], device=next(model.parameters()).device), use_cache=False).logits
    return logits[0, probe_positions(ids)].float().cpu().numpy()


def own_probe(model: Any, checkpoint: Checkpoint, rounded: bool = False) -> Probe:
    ids = probe_ids(checkpoint)
    logits = own_logits(model, ids)
    if not np.isfinite(logits.max(1)).all():
        raise UserError(f"{checkpoint.name} gives logits that are not finite numbers")
    return Probe.of(ids, logits, tolerance_of(model, rounded))
