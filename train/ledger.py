"""Keeping a checkpoint's card true: what it was trained on, and at what cost."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from zendo_rl.core.task import Rules
from zendo_rl.models.card import CARD_FILE, Card
from zendo_rl.models.checkpoint import BASE_FILE
from zendo_rl.outputs import write_whole


class Ledger(TrainerCallback):
    """FLOPs are 2 a weight for a token read, 4 with a backward pass, and 6 where all weights train."""

    def __init__(self, card: Card, model: Any, base_digest: str, budget: float | None) -> None:
        self.card = card
        self._rules: Rules = set()
        self.tokens_by_step: list[int] = []  # where a trainer knows them beforehand
        self._budget = budget
        self._limit = card.flops + budget if budget else None
        self._base_digest = base_digest if hasattr(model, "peft_config") else None
        # Looking up an embedding costs nothing, but the output layer does, even where they share weights.
        weights = sum(
            module.in_features * module.out_features
            for module in model.modules()
            if hasattr(module, "in_features") and not hasattr(module, "base_layer")
        )
        self.flops_per_read = 2 * weights
        self.flops_per_trained = (4 if self._base_digest else 6) * weights

    def add(self, rules: Iterable[Any] = (), games: int = 0, read: float = 0, trained: float = 0) -> None:
        """`read` and `trained` are tokens."""
        self._rules.update(rules)
        self.card.games += games
        self.card.flops += read * self.flops_per_read + trained * self.flops_per_trained

    @property
    def flops_left(self) -> float | None:
        return None if self._limit is None else self._limit - self.card.flops

    @property
    def share_spent(self) -> float:
        return min(1, 1 - (self.flops_left or 0) / self._budget) if self._budget else 0.0

    def resume(self, checkpoint: Path) -> None:
        """Take over what it had counted. The rest follows from the stage's settings."""
        saved = Card.model_validate_json((checkpoint / CARD_FILE).read_bytes())
        self.card = self.card.model_copy(
            update={"trained": saved.trained, "games": saved.games, "flops": saved.flops}
        )

    def write(self, folder: Path) -> None:
        """The card is written last and whole, so its presence marks a complete checkpoint."""
        if self._base_digest:
            write_whole(folder / BASE_FILE, self._base_digest)
        write_whole(folder / CARD_FILE, self.card.with_rules(self._rules).model_dump_json())

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self.tokens_by_step:
            self.add(trained=self.tokens_by_step[state.global_step - 1])
        elif self.flops_left is not None and self.flops_left <= 0:
            control.should_training_stop = True

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if args.should_save:
            self.write(Path(args.output_dir) / f"checkpoint-{state.global_step}")


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))


def last_checkpoint(checkpoints: Path) -> Path | None:
    complete = [card.parent for card in checkpoints.glob(f"checkpoint-*/{CARD_FILE}")]
    return max(complete, key=step_of, default=None)
