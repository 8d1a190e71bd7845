"""Keeping the weights that win most on validation classes."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback

from zendo_rl.errors import note
from zendo_rl.models.card import VALIDATION_WINS
from zendo_rl.train.tracking import Tracker

BEST_FILE = "best.pt"  # in each saved state, so that a resumed stage picks what an unbroken one would
_CHECKS = 10  # of a stage, by default


class BestWeights(TrainerCallback):
    """Of equal win rates, the latest. Every process plays, and the one with the tracker keeps them."""

    def __init__(
        self, model: Any, steps: int | None, play: Callable[[], float], tracker: Tracker | None
    ) -> None:
        self._model, self._steps, self._play, self._tracker = model, steps, play, tracker
        self._step = self._checked = 0
        self._best: dict[str, Any] = {"wins": -1.0}

    def resume(self, checkpoint: Path) -> None:
        self._step, self._checked, self._best = torch.load(checkpoint / BEST_FILE, mmap=not self._tracker)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._step = step = state.global_step
        if step == state.max_steps or step % (self._steps or math.ceil(state.max_steps / _CHECKS)) == 0:
            self._check()

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._tracker:
            path = Path(args.output_dir, f"checkpoint-{state.global_step}", BEST_FILE)
            torch.save((self._step, self._checked, self._best), path)

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self._check()  # `flops` may have ended it between checks

    def _check(self) -> None:
        if self._checked == self._step:
            return
        self._checked, wins = self._step, self._play()
        if not self._tracker:
            return
        self._tracker.record(self._step, {VALIDATION_WINS: wins})
        if wins >= self._best["wins"]:
            trained = {
                n: w.detach().to("cpu", copy=True)
                for n, w in self._model.named_parameters()
                if w.requires_grad
            }
            self._best = {"wins": wins, "step": self._step, "weights": trained}

    @torch.no_grad()
    def restore(self) -> None:
        self._check()
        if not self._tracker:
            return
        for name, weight in self._model.named_parameters():
            if weight.requires_grad:
                weight.copy_(self._best["weights"][name])
        step, wins = self._best["step"], self._best["wins"]
        note(f"step {step} of {self._step} is kept: it won {wins:.1%} on validation classes")
