"""A stage that diverges ends in an error, before its weights are saved as a result."""

import math
from typing import Any, NoReturn

import numpy as np
import torch
from accelerate.utils import send_to_device
from torch import Tensor
from transformers import TrainerCallback

from zendo_rl.data.dataset import IGNORED
from zendo_rl.errors import UserError
from zendo_rl.models.torch_model import evaluating
from zendo_rl.train.grpo import GameTrainer
from zendo_rl.train.logprobs import token_logprobs
from zendo_rl.train.sft import TraceTrainer

# In nats a token.
_MAX_RISE = 1.0  # of SFT's loss
_MAX_DRIFT = 3.0  # of GRPO's log-probabilities on the games that it last learned from, since it played them
_ROWS, _STRETCH_STEPS = 8, 10


class DivergenceGuard(TrainerCallback):
    """Every process sees the same sums, so all stop together."""

    def __init__(self, trainer: Any, name: str) -> None:
        self.trainer, self.name = trainer, name
        self._loss: Tensor | float = 0.0
        # Trainer tells callbacks no step's loss, and logs an average in place of NaN.
        self._training_step, trainer.training_step = trainer.training_step, self._watched_step

    def _watched_step(self, *arguments: Any) -> Tensor:
        loss = self._training_step(*arguments)
        self._loss = self._loss + loss
        return loss

    def fail(self, cause: str) -> NoReturn:
        raise UserError(
            f"stage {self.name} diverged by step {self.trainer.state.global_step}: {cause}. "
            "Lower learning_rate, and add --overwrite"
        )

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not state.global_step and isinstance(self.trainer, TraceTrainer):
            # The history is saved with each checkpoint, so a resumed stage is held to the same start.
            state.log_history.append({"step": 0, "start_loss": self._loss_on_fixed_rows()})

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        loss, self._loss = self.trainer.accelerator.reduce(self._loss, "mean").item(), 0.0
        if not math.isfinite(loss):
            self.fail(f"its loss is {loss}")
        if control.should_save:
            self._check_weights()

    def check_result(self) -> None:
        """SFT's loss may spike and recover, so only where it ends is judged."""
        self._check_weights()
        if isinstance(self.trainer, GameTrainer):
            return
        history = self.trainer.state.log_history
        guessing = math.log(self.trainer.model.config.vocab_size)
        first = next((line["start_loss"] for line in history if "start_loss" in line), guessing)
        if (
            isinstance(self.trainer, TraceTrainer)
            and not (last := self._loss_on_fixed_rows()) <= first + _MAX_RISE
        ):
            self.fail(f"its loss rose from {first:.3g} to {last:.3g}")
        # It may also have learned and then lost it. Stretches of steps even out the batches.
        losses = [line["loss"] for line in history if "loss" in line]
        stretches = min(10, len(losses), self.trainer.state.global_step // _STRETCH_STEPS)
        if stretches:
            means = [part.mean() for part in np.array_split(losses, stretches)]
            if means[-1] > 2 * min(means) + _MAX_RISE:
                self.fail(f"its loss rose from {min(means):.3g} to {means[-1]:.3g}")

    def _check_weights(self) -> None:
        trainer = self.trainer
        weights = [weight for weight in trainer.model.parameters() if weight.requires_grad and weight.numel()]
        largest = torch.nn.utils.get_total_norm(weights, math.inf).item()
        if not trainer.accelerator.reduce(torch.tensor(largest, device=trainer.args.device)).isfinite():
            self.fail("its weights are not finite numbers")
        # GRPO's own loss says nothing: once the model is wrecked, no game is won and it is zero.
        if isinstance(trainer, GameTrainer) and not (drift := trainer.drift()) <= _MAX_DRIFT:
            self.fail(f"the log-probabilities of its own recent replies moved by {drift:.3g} nats a token")

    def _loss_on_fixed_rows(self) -> float:
        trainer, losses = self.trainer, []
        rows, model = trainer.rows, trainer.model_wrapped
        for number in range(0, len(rows), math.ceil(len(rows) / _ROWS)):
            batch = send_to_device(trainer.data_collator([rows[number]]), trainer.args.device)
            scored = batch["labels"] != IGNORED
            with evaluating(model):
                losses.append(-token_logprobs(model, batch["input_ids"], scored)[0][scored[:, 1:]])
        return torch.cat(losses).mean().item()
