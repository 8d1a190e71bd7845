"""TRL's arguments for a stage: our defaults, then the recipe's."""

import os
import re
from pathlib import Path
from typing import Any

import psutil
import torch
from huggingface_hub.errors import StrictDataclassError
from transformers import Trainer, get_scheduler

from zendo_rl.errors import UserError, located
from zendo_rl.files import read_yaml
from zendo_rl.models.hardware import torch_device, uses_bf16
from zendo_rl.models.tiny import tiny_parts
from zendo_rl.train.stage_settings import TINY, Stage
from zendo_rl.train.trl_keys import FIXED, OBEYED, trl_config

SFT_MAX_LENGTH = 4096
_DEFAULTS: dict[str, dict[str, Any]] = {
    "sft": {"max_length": SFT_MAX_LENGTH},
    "grpo": {
        "max_steps": 100,
        "scale_rewards": "none",
        "disable_dropout": True,
        "vllm_importance_sampling_mode": "token_truncate",
    },
}


def trainer_arguments(stage: Stage, folder: Path, parameters: int) -> Any:
    """Whatever TRL would find wrong only once training starts is refused here."""
    given = {key: value for key, value in stage.trainer.items() if key in OBEYED[stage.kind]}
    on_cpu = torch_device().type == "cpu"
    settings = {
        "use_cpu": on_cpu,
        "bf16": uses_bf16(parameters, stage.kind),
        "dataloader_pin_memory": False,
        "ddp_find_unused_parameters": False,
        "activation_checkpointing": bool(given.pop("gradient_checkpointing", False)),
        "activation_checkpointing_kwargs": given.pop("gradient_checkpointing_kwargs", None),
        "logging_steps": 10,
        "save_steps": 0.1,
        "save_total_limit": 2,
        "router_aux_loss_coef": 0.0,  # our losses have no term that balances a mixture's experts
        **_DEFAULTS[stage.kind],
        **given,
        "output_dir": str(folder / "checkpoints"),
        "seed": stage.seed,
        **FIXED,
    }
    if stage.kind == "sft":
        settings["dataset_kwargs"] = {"skip_prepare_dataset": True}
    threads = torch.get_num_threads()
    try:
        arguments = trl_config(stage.kind)(**settings)
        _check_optimizer(arguments)
    except (ValueError, TypeError, ImportError) as error:
        raise UserError(f"stage {stage.name}: {error}") from None
    torch.set_num_threads(threads)
    _check_launch(arguments.world_size)
    with located(f"stage {stage.name}"):
        _check_together(stage, arguments)
        if stage.tiny and stage.model == TINY and not stage.start:
            _check_tiny(stage.tiny)
    return arguments


def _check_optimizer(arguments: Any) -> None:
    Trainer.get_optimizer_cls_and_kwargs(arguments)
    schedule, options = arguments.lr_scheduler_type, arguments.lr_scheduler_kwargs
    if schedule in ("reduce_lr_on_plateau", "greedy"):
        raise ValueError("that lr_scheduler_type needs an evaluation loss, and there is none")
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=arguments.learning_rate or 1)
    try:
        get_scheduler(schedule, optimizer, 0, 10**9, dict(options or {}))
    except (ValueError, TypeError) as error:
        raise ValueError(f"lr_scheduler_kwargs don't suit lr_scheduler_type: {error}") from None


def _check_together(stage: Stage, arguments: Any) -> None:
    is_grpo = stage.kind == "grpo"
    if (
        is_grpo
        and arguments.per_device_train_batch_size * arguments.steps_per_generation % arguments.num_generations
    ):
        raise UserError("each process plays whole groups: num_generations must divide its games a step")
    launched = (os.environ.get(f"ACCELERATE_USE_{name}") == "true" for name in ("FSDP", "DEEPSPEED"))
    sharded = arguments.fsdp or arguments.deepspeed or any(launched)
    if sharded and stage.validation:
        raise UserError("sharded weights can't play validation games")
    if sharded and (stage.dev_steps or stage.optimizer != "adamw" or (is_grpo and not arguments.use_vllm)):
        raise UserError("sharded weights need dev_steps: 0, optimizer: adamw and, for GRPO, use_vllm: true")


def _check_tiny(changes: dict[str, Any]) -> None:
    try:
        tiny_parts(**changes)
    except (ArithmeticError, TypeError, ValueError, StrictDataclassError) as error:
        raise UserError(f"tiny: {error}") from None


def _check_launch(processes: int) -> None:
    asked = max(int(os.environ.get("WORLD_SIZE", 1)), _processes_asked_of_accelerate())
    if asked > processes:
        raise UserError(
            f"the launch asks for {asked} processes, but this one would train alone. "
            "Launch with a file from configs/accelerate/: see docs/models.md"
        )


def _processes_asked_of_accelerate() -> int:
    """Without a GPU, `accelerate launch --num_processes N` starts one process and leaves no sign."""
    launcher = psutil.Process().parent()
    words = launcher.cmdline() if launcher else []
    if not re.search(r"accelerate(\.commands\.|-| )launch", " ".join(words[:4])):
        return 1
    command = " ".join(words)
    if flag := re.search(r"--num[_-]processes[ =](\d+)", command):
        return int(flag[1])
    config = re.search(r"--config[_-]file[ =](\S+)", command)
    return (
        int(read_yaml(Path(config[1])).get("num_processes", 1)) if config and Path(config[1]).exists() else 1
    )
