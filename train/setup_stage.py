"""What a stage needs before it can train: its model, its task and its card."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import set_seed

from zendo_rl.core.task import Task
from zendo_rl.errors import UserError
from zendo_rl.models.card import Card
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.models.torch_model import load_torch_model, weightless_model
from zendo_rl.train.muon import Muon
from zendo_rl.train.stage_settings import Lora, Stage


@dataclass
class StageSetup:
    stage: Stage
    folder: Path
    start: Checkpoint
    task: Task
    card: Card  # as the stage begins

    def load_model(self, bf16: bool) -> Any:
        """Weights that train stay in float32; only a frozen base is held in bf16."""
        lora, adapter = self.stage.lora, self.start.adapter
        if lora and adapter and adapter["peft_type"] != "LORA":
            raise UserError(
                f"{self.start.name} is an adapter of type {adapter['peft_type']}, so lora can't be set"
            )
        if lora and adapter and (lora.rank, lora.alpha) != (adapter["r"], adapter["lora_alpha"]):
            raise UserError(
                f"{self.start.name} is an adapter of rank {adapter['r']} and alpha "
                f"{adapter['lora_alpha']}, which lora can't change"
            )
        dtype = torch.bfloat16 if bf16 and (lora or adapter) else torch.float32
        model = load_torch_model(self.start, dtype, trainable=True)
        if lora and not adapter:
            return self._with_lora(model, lora)
        if lora and "targets" in lora.model_fields_set:
            asked = self._with_lora(weightless_model(self.start), lora)
            if set(asked.targeted_module_names) != set(model.targeted_module_names):
                raise UserError(f"{self.start.name} is an adapter on other layers, which lora can't change")
        return model

    def _with_lora(self, model: Any, lora: Lora) -> Any:
        set_seed(self.stage.seed)
        # Llama 4's router passes for a linear layer, but returns two tensors.
        routers = [name for name, layer in model.named_modules() if type(layer).__name__ == "Llama4Router"]
        config = LoraConfig(
            r=lora.rank,
            lora_alpha=lora.alpha,
            target_modules=lora.targets,
            exclude_modules=routers or None,
            task_type="CAUSAL_LM",
        )
        try:
            return get_peft_model(model, config)
        except ValueError as error:
            raise UserError(f"lora.targets: {error}") from None

    def optimizers(self, model: Any, arguments: Any) -> tuple[Any, None]:
        if self.stage.optimizer == "adamw":
            return None, None  # Trainer's own
        if arguments.fsdp:
            raise UserError("Muon needs whole matrices: use adamw with FSDP")
        return Muon(
            model.to(arguments.device), arguments.learning_rate, arguments.weight_decay, self.stage.momentum
        ), None
