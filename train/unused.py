"""Keys that another key leaves with no effect."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from zendo_rl.game.settings import GameSettings

_ADAM = ("adam_beta1", "adam_beta2", "adam_epsilon")
_VLLM_SERVER = ("vllm_server_", "vllm_group_port")
_VLLM_COLOCATED = ("vllm_model_impl", "vllm_enable_sleep", "vllm_gpu_", "vllm_tensor_")


class Unused(NamedTuple):
    key: str
    cause: str  # the other key
    why: str


def unused_keys(settings: dict[str, Any]) -> Iterator[Unused]:
    """`settings` are a stage's, flat. Any of its keys may come back, whether it was given or is a default."""
    get = settings.get
    schedule, sources = get("lr_scheduler_type"), get("data", ())
    only_files = bool(sources) and all(source["file"] for source in sources)
    checkpointing = get("gradient_checkpointing") or get("activation_checkpointing")
    # When, the starts of the keys that then do nothing, the key that makes it so, and why.
    rules: list[tuple[object, tuple[str, ...], str, str]] = [
        (get("start"), ("model", "tiny", "game_tokens"), "start", "beside start"),
        (get("model") == "tiny", ("game_tokens",), "model", "on the tiny model, which has tiny.piece_tokens"),
        (not get("start") and get("model") != "tiny", ("tiny",), "model", "on another model"),
        (not get("prior"), ("held_out", "world"), "prior", "without prior"),
        (get("prior") and "benchmark" not in settings["prior"], ("tiers",), "prior", "without the benchmark"),
        (get("distil"), ("data", "flops", "max_length"), "distil", "beside distil"),
        (
            get("env"),
            ("exclude", "tiers", "prior", "world", "held_out", "validation", *GameSettings._fields),
            "env",
            "beside env",
        ),
        (
            only_files and len(set(settings["tiers"].values())) > 1,
            ("tiers",),
            "data",
            "as shares of a run file",
        ),
        (get("env"), ("retries",), "env", "beside env"),
        (get("credit") == "game", ("retries",), "credit", "without credit: decision"),
        (get("max_steps", 0) > 0, ("num_train_epochs",), "max_steps", "unless max_steps is -1"),
        (get("flops"), ("num_train_epochs",), "flops", "beside flops"),
        (get("optimizer") == "muon", ("optim", *_ADAM), "optimizer", "with optimizer: muon"),
        (get("optimizer") != "muon", ("momentum",), "optimizer", "without optimizer: muon"),
        (get("optim") in ("sgd", "adafactor", "adagrad", "rmsprop"), _ADAM, "optim", "with that optim"),
        (schedule == "constant", ("warmup_steps",), "lr_scheduler_type", "unless it is constant_with_warmup"),
        (
            schedule in ("constant", "constant_with_warmup"),
            ("lr_scheduler_kwargs",),
            "lr_scheduler_type",
            "on a constant rate",
        ),
        (
            get("save_strategy") == "no",
            ("save_steps", "save_total"),
            "save_strategy",
            "when nothing is saved",
        ),
        (not get("validation"), ("validation_",), "validation", "without validation"),
        (not get("wandb"), ("run_name",), "wandb", "without wandb"),
        (
            not checkpointing,
            ("gradient_checkpointing_", "activation_checkpointing_"),
            "gradient_checkpointing",
            "without gradient_checkpointing",
        ),
        (not get("use_vllm"), ("vllm_",), "use_vllm", "without use_vllm"),
        (get("vllm_mode") != "server", _VLLM_SERVER, "vllm_mode", "without vllm_mode: server"),
        (get("vllm_mode") == "server", _VLLM_COLOCATED, "vllm_mode", "with vllm_mode: server"),
        (not get("beta"), ("sync_ref_model", "use_bias_correction_kl"), "beta", "without beta"),
        (not get("sync_ref_model"), ("ref_model_",), "sync_ref_model", "without sync_ref_model"),
        (
            not get("use_adaptive_entropy"),
            ("entropy_coef_", "entropy_target"),
            "use_adaptive_entropy",
            "without use_adaptive_entropy",
        ),
        (get("loss_type") == "cispo", ("delta",), "loss_type", "with cispo"),
    ]
    for holds, starts, cause, why in rules:
        if holds:
            yield from (
                Unused(key, cause, why) for key in settings if key.startswith(starts) and key != cause
            )
