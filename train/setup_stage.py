"""What a stage needs before it can train: its model, its card and its curriculum."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import set_seed

from zendo_rl.data.curriculum import Curriculum
from zendo_rl.data.exclusions import inherited_exclusions, recorded_exclusions
from zendo_rl.errors import UserError
from zendo_rl.game.dialects import DIALECTS
from zendo_rl.game.prior_files import load_excluded, load_prior
from zendo_rl.game.prompter import ZendoPrompter
from zendo_rl.models.card import Card, by_world
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.models.torch_model import load_torch_model, weightless_model
from zendo_rl.players.strategies import STRATEGIES
from zendo_rl.rollout.runfile import RunFile
from zendo_rl.train.muon import Muon
from zendo_rl.train.recipe import STUDENT, TINY, Lora, Source, Stage


@dataclass
class StageSetup:
    stage: Stage
    folder: Path
    start: Checkpoint

    @cached_property
    def _trace_files(self) -> list[RunFile]:
        return [RunFile(Path(source.file)) for source in self._sources if source.file]

    @property
    def _sources(self) -> list[Source]:
        return self.stage.data if self.stage.kind == "sft" and not self.stage.distil else []

    @cached_property
    def curriculum(self) -> Curriculum:
        excluded = [*inherited_exclusions(self.start), *load_excluded(self.stage.exclude or ())]
        excluded += [prior for run in self._trace_files for prior in recorded_exclusions(run)]
        prior = self.stage.prior
        shares = {prior: 1.0} if isinstance(prior, str) else prior or {}
        mix = [(load_prior(name, with_sealed=True), share) for name, share in shares.items()]
        return Curriculum(self.stage.tier_weights, excluded, mix, self.stage.held_out)

    def _unknown_history(self) -> list[str]:
        """What the weights may have learned that no list of classes can tell."""
        stage = self.stage
        from_nothing = not stage.start and stage.model == TINY
        gaps = [] if from_nothing else list(self.start.card.unknown_history)
        if stage.env:
            gaps.append(f"stage {stage.name} trained on another game")
        teachers = [source.player for source in self._sources if not source.file]
        teachers += [self._teacher_of(run) for run in self._trace_files]
        if any(teacher not in (STUDENT, *STRATEGIES) for teacher in teachers):
            gaps.append(f"stage {stage.name} learned from an outside teacher")
        return list(dict.fromkeys(gaps))

    def _teacher_of(self, run: RunFile) -> str:
        if run.header.get("backend") == "scripted":
            return run.header.get("player", "")
        return STUDENT if run.header.get("weights") == self.start.digest else ""

    @cached_property
    def card(self) -> Card:
        stage, before = self.stage, self.start.card
        return before.model_copy(
            update={
                "dialect": stage.dialect or before.dialect,
                "instructions": before.instructions if stage.instructions is None else stage.instructions,
                "sampling": before.sampling.updated(stage.sampling),
                "unknown_history": self._unknown_history(),
                "excluded": by_world(self.curriculum.excluded),
                "excluded_names": [],
            }
        )

    @cached_property
    def prompter(self) -> ZendoPrompter:
        card = self.card
        return ZendoPrompter(
            self.start.chat(card.sampling.thinking), DIALECTS[card.dialect], card.instructions
        )

    def load_model(self, bf16: bool) -> Any:
        """Weights that train stay in float32; only a frozen base is held in bf16."""
        lora, adapter = self.stage.lora, self.start.adapter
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
        config = LoraConfig(
            r=lora.rank, lora_alpha=lora.alpha, target_modules=lora.targets, task_type="CAUSAL_LM"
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
        return Muon(model.to(arguments.device), arguments.learning_rate, arguments.weight_decay), None
