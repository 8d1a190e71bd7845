"""What MLX and vLLM are held to, since neither runs the model's own code."""

from importlib.util import find_spec

from zendo_rl.errors import UserError
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.models.probe import PROBE_FILE, Probe

# With plain settings, the tests hold MLX to torch's logits on these.
_TESTED = ("llama", "qwen2", "qwen3", "qwen3_5", "qwen3_5_text")


def reference_probe(checkpoint: Checkpoint) -> Probe | None:
    """The stored probe, which spares loading the model twice, or else torch's.

    None for a model that can have neither and needs none. Any other such model is refused.
    """
    if stored := Probe.stored(checkpoint):
        return stored
    if checkpoint.is_mlx_export:
        return None  # MLX's forward pass is its own
    if find_spec("torch"):
        from zendo_rl.models.torch_model import load_torch_model, own_probe

        return own_probe(load_torch_model(checkpoint, "auto"), checkpoint)
    if untested := _untested_setting(checkpoint):
        raise UserError(
            f"{checkpoint.name} has {untested}, and no {PROBE_FILE} to check the backend against: "
            "install torch, or copy the model with `zendo-rl export` where torch is installed"
        )
    return None


def _untested_setting(checkpoint: Checkpoint) -> str | None:
    config = checkpoint.text_config
    if config["model_type"] not in _TESTED:
        return f"model_type {config['model_type']}"
    if config.get("hidden_act", "silu") != "silu":
        return f"hidden_act {config['hidden_act']}"
    if (kind := checkpoint.rope["rope_type"]) != "default":
        return f"rope_type {kind}"
    share = checkpoint.rope.get("partial_rotary_factor") or config.get("partial_rotary_factor") or 1
    if share != 1 and not config["model_type"].startswith("qwen3_5"):
        return f"partial_rotary_factor {share}"
    return None
