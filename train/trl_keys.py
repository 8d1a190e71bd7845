"""Which of TRL's keys our trainers obey. Any other is refused, so a new release adds none unseen."""

from dataclasses import fields
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, create_model

from zendo_rl.errors import UserError
from zendo_rl.privacy import has_credentials, path_secrets
from zendo_rl.settings import Settings

_BOTH = """
    max_steps per_device_train_batch_size gradient_accumulation_steps max_grad_norm
    learning_rate lr_scheduler_type lr_scheduler_kwargs warmup_steps
    optim optim_args weight_decay adam_beta1 adam_beta2 adam_epsilon
    bf16 fp16 tf32 use_cpu full_determinism torch_empty_cache_steps
    gradient_checkpointing gradient_checkpointing_kwargs
    activation_checkpointing activation_checkpointing_kwargs
    logging_steps logging_first_step logging_nan_inf_filter log_level log_level_replica log_on_each_node
    disable_tqdm run_name skip_memory_metrics save_strategy save_steps save_total_limit
    dataloader_num_workers dataloader_pin_memory dataloader_persistent_workers dataloader_prefetch_factor
    ddp_find_unused_parameters ddp_bucket_cap_mb ddp_broadcast_buffers ddp_static_graph
    ddp_backend ddp_timeout fsdp fsdp_config deepspeed
"""
_OWN = {
    "sft": "num_train_epochs max_length neftune_noise_alpha activation_offloading",
    "grpo": """
        num_generations generation_batch_size steps_per_generation num_iterations max_completion_length
        temperature disable_dropout loss_type scale_rewards epsilon epsilon_high delta
        beta use_bias_correction_kl sync_ref_model ref_model_mixup_alpha ref_model_sync_steps
        top_entropy_quantile entropy_coef use_adaptive_entropy entropy_coef_min entropy_coef_max
        entropy_coef_delta entropy_target
        use_vllm vllm_mode vllm_model_impl vllm_enable_sleep_mode vllm_gpu_memory_utilization
        vllm_max_model_length vllm_tensor_parallel_size vllm_server_base_url vllm_server_host vllm_server_port
        vllm_server_timeout vllm_group_port vllm_importance_sampling_correction vllm_importance_sampling_mode
        vllm_importance_sampling_clip_max vllm_importance_sampling_clip_min
    """,
}
OBEYED = {kind: frozenset((_BOTH + own).split()) for kind, own in _OWN.items()}
# Any other key may only say what happens anyway. That is TRL's default, but for these.
FIXED = {"remove_unused_columns": False, "shuffle_dataset": False, "do_train": True}
_INSTEAD = {
    ("resume_from_checkpoint",): "the same command resumes by itself, and `model` starts from a checkpoint",
    ("hub_", "push_to_hub"): "set HF_TOKEN to download, and upload a finished stage with `hf upload`",
    ("report_to", "project"): "use `wandb`, and WANDB_PROJECT",
    ("eval_", "do_eval"): "use dev_steps",
    ("load_best", "metric_for_best"): "use validation",
    ("data_seed",): "use seed",
}


def _plain_address(address: str) -> str:
    if has_credentials(address) or path_secrets(address):
        raise ValueError("it is recorded, so it can't hold credentials, a path or a query")
    return address


def _some_steps(steps: int) -> int:
    if not steps:
        raise ValueError("Input should be at least 1, or -1 to go by num_train_epochs")
    return steps


def _no_truths(options: dict[str, Any]) -> dict[str, Any]:
    if any(isinstance(value, bool) for value in options.values()):
        raise ValueError("Input should be a number, not yes or no")
    return options


_Count = Annotated[int, Field(ge=1)]
_Amount = Annotated[float, Field(ge=0)]
_Positive = Annotated[float, Field(gt=0)]
_Share = Annotated[float, Field(ge=0, lt=1)]
_Address = Annotated[str, AfterValidator(_plain_address)]
# TRL's configs check no types and few ranges, so a wrong value would fail only in training, or not at all.
_NARROWER: dict[str, Any] = {
    **dict.fromkeys(("per_device_train_batch_size", "gradient_accumulation_steps", "num_iterations"), _Count),
    **dict.fromkeys(("num_generations", "max_completion_length", "ref_model_sync_steps"), _Count),
    **dict.fromkeys(("max_length", "generation_batch_size", "steps_per_generation"), _Count | None),
    **dict.fromkeys(("learning_rate", "warmup_steps", "weight_decay", "max_grad_norm", "beta"), _Amount),
    **dict.fromkeys(("num_train_epochs", "temperature", "logging_steps", "adam_epsilon"), _Positive),
    **dict.fromkeys(("adam_beta1", "adam_beta2"), _Share),
    "epsilon": _Amount,
    "save_steps": _Amount,
    "save_strategy": Literal["steps", "no"],  # a run is one pass over its rows, and nothing picks a best
    "lr_scheduler_kwargs": Annotated[dict[str, Any], AfterValidator(_no_truths)] | None,
    "loss_type": Literal["dapo", "cispo"],  # the others weigh a game by its rows
    "scale_rewards": Literal["none", "group"] | bool,
    "fsdp": str | bool | None,
    "vllm_mode": Literal["colocate", "server"],
    "vllm_server_base_url": _Address | None,
    "vllm_server_host": _Address,
    "vllm_importance_sampling_mode": Literal[
        "token_truncate", "token_mask", "sequence_truncate", "sequence_mask"
    ],
}
_MAX_STEPS: dict[str, Any] = {
    "sft": Annotated[int, Field(ge=-1), AfterValidator(_some_steps)],
    "grpo": _Count,
}


def trl_config(kind: str) -> Any:
    from trl import GRPOConfig, SFTConfig

    return {"sft": SFTConfig, "grpo": GRPOConfig}[kind]


@cache
def trl_defaults(kind: str) -> dict[str, Any]:
    return {field.name: field.default for field in fields(trl_config(kind))}


@cache
def _obeyed_keys(kind: str) -> type[Settings]:
    types = {field.name: field.type for field in fields(trl_config(kind))}
    types |= _NARROWER | {"max_steps": _MAX_STEPS[kind]}
    keys: dict[str, Any] = {key: (types[key], None) for key in OBEYED[kind] & types.keys()}
    return create_model("TrlKeys", __base__=Settings, **keys)


def checked_trl_keys(kind: str, given: dict[str, Any]) -> dict[str, Any]:
    """With their right types. A refusal never shows the value, which may be a key."""
    # YAML reads the strategy `no` as false.
    given = {
        key: "no" if key.endswith("_strategy") and value is False else value for key, value in given.items()
    }
    for key, value in given.items():
        if key not in OBEYED[kind] and value != (trl_defaults(kind) | FIXED)[key]:
            hints = (hint for starts, hint in _INSTEAD.items() if key.startswith(starts))
            raise UserError(f"{key} can't be changed here: {next(hints, 'see docs/training.md')}")
    obeyed = _obeyed_keys(kind).parse({key: value for key, value in given.items() if key in OBEYED[kind]})
    return given | obeyed.model_dump(mode="json", exclude_unset=True)
