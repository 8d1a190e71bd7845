"""A checkpoint as one folder of merged weights, for transformers or for MLX, checked against its source."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch

from zendo_rl.errors import UserError, require_extra
from zendo_rl.models.card import CARD_FILE
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.models.probe import Probe, probe_ids
from zendo_rl.models.torch_model import load_torch_model, merge_adapter, own_logits, own_probe, tolerance_of

FLOAT32_TOLERANCE = 2e-3
MAX_ROUNDING_SHARE = 0.25  # of the adapter's own effect, measured as KL divergence
MAX_DIVERGENCE = 0.05  # nats a token
_PROBE_TOKENS = 256


def export(
    source: Checkpoint,
    ids: list[int],
    out: Path,
    for_mlx: bool,
    dtype: str = "float32",
    bits: int | None = None,
) -> dict[str, float]:
    """Returns how far its logits on `ids` are from the unmerged source's. A bad export is not kept."""
    if out.exists():
        raise UserError(f"{out} already exists")
    if bits and not for_mlx:
        raise UserError("only an MLX export can be quantised")
    if for_mlx:
        require_extra("mlx_lm", "mlx")
    model = load_torch_model(source).eval()
    expected, effect = _logits(model, ids), None
    if stored := Probe.stored(source):
        stored.check(own_logits(model, stored.ids), tolerance_of(model), f"{source.name}, as it loads here,")
    if source.base_changed_by:
        effect = _divergence(expected, _logits(load_torch_model(source.base), ids))
    elif source.adapter:
        with model.disable_adapter():
            effect = _divergence(expected, _logits(model, ids))
    if source.quantised_by:  # merging into quantised weights would round the adapter away
        model = load_torch_model(source, dequantised=True).eval()
    if source.adapter:
        model = merge_adapter(model)
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
        draft = Path(scratch, "export")
        model.to(getattr(torch, dtype)).save_pretrained(draft, save_original_format=False)
        source.tokenizer.save_pretrained(draft)
        if (source.folder / CARD_FILE).exists():
            shutil.copy(source.folder / CARD_FILE, draft)
        actual, probe = _convert_to_mlx(draft, bits, ids) if for_mlx else _reloaded(draft, ids)
        report = {
            "largest logit error": (actual - expected).abs().max().item(),
            "divergence": _divergence(expected, actual),
        }
        rounds = dtype != "float32" or bits
        if not rounds and not source.quantised_by:
            faithful = report["largest logit error"] < FLOAT32_TOLERANCE * max(
                1.0, expected.abs().max().item() / 10
            )
        else:
            limit = min(MAX_DIVERGENCE, MAX_ROUNDING_SHARE * effect) if effect else MAX_DIVERGENCE
            faithful = report["divergence"] < limit
        report |= {} if effect is None else {"the adapter's own effect": effect}
        if not faithful:
            figures = ", ".join(f"{name} {value:.3g}" for name, value in report.items())
            advice = (
                "use more bits" if rounds else f"this format can't hold the model ({source.architecture})"
            )
            raise UserError(f"the export differs from its source, so it was not kept ({figures}): {advice}")
        probe.store(draft)
        draft.rename(out)
    return report


@torch.no_grad()
def _logits(model: Any, ids: list[int]) -> torch.Tensor:
    return model(torch.tensor([ids]), logits_to_keep=_PROBE_TOKENS).logits[0].float()


def _divergence(expected: torch.Tensor, actual: torch.Tensor) -> float:
    return torch.nn.functional.kl_div(
        actual.log_softmax(-1), expected.log_softmax(-1), log_target=True, reduction="batchmean"
    ).item()


def _reloaded(folder: Path, ids: list[int]) -> tuple[torch.Tensor, Probe]:
    checkpoint = Checkpoint(folder)
    model = load_torch_model(checkpoint)
    return _logits(model, ids), own_probe(model, checkpoint)


def _convert_to_mlx(folder: Path, bits: int | None, ids: list[int]) -> tuple[torch.Tensor, Probe]:
    """In place. Returns the logits and the probe as plain mlx-lm computes them from the result."""
    import mlx.core as mx
    import numpy as np
    from mlx_lm.utils import load_model, quantize_model, save_model

    from zendo_rl.models.mlx_model import load_mlx_model, mlx_config, mlx_logits, mlx_tolerance

    merged = Checkpoint(folder)
    model, config = load_mlx_model(merged), mlx_config(merged)
    if bits:
        model, config = quantize_model(model, config, group_size=64, bits=bits)
    mx.eval(model.parameters())
    for path in folder.glob("model*.safetensors*"):
        path.unlink()
    save_model(folder, model)
    (folder / "config.json").write_text(json.dumps(config | {"mlx_layout": True}, indent=2))
    model, text = load_model(folder)[0], probe_ids(merged)
    logits = np.array(model(mx.array([ids]))[0, -_PROBE_TOKENS:].astype(mx.float32))
    return torch.from_numpy(logits), Probe.of(text, mlx_logits(model, text), mlx_tolerance(model))
