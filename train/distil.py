"""On-policy distillation: SFT on the student's own games, towards the distributions that its task gives.

Later rounds are played while this one trains, so the student that plays is a few rounds old.
"""

from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from trl import SFTTrainer

from zendo_rl.core.task import Distillation
from zendo_rl.errors import UserError
from zendo_rl.rollout.samplers.torch_trees import check_full_attention, hidden_states
from zendo_rl.train.ledger import Ledger
from zendo_rl.train.rounds import rounds_ahead
from zendo_rl.train.setup_stage import StageSetup
from zendo_rl.train.stage_settings import TINY

_LABEL_WEIGHT = 16  # of an example's label, in features of the belief
_ROUNDS_A_START = 1 << 32


def _unwrapped(model: Any) -> Any:
    return model.get_base_model() if hasattr(model, "peft_config") else model


class DistilTrainer(SFTTrainer):
    def __init__(
        self, *, setup: StageSetup, teaching: Distillation, ledger: Ledger, **arguments: Any
    ) -> None:
        # Batches come from `get_batch_samples`, so the dataset only has to count the steps.
        args = arguments["args"]
        rows = args.max_steps * args.train_batch_size * args.gradient_accumulation_steps
        super().__init__(
            train_dataset=Dataset.from_dict({"input_ids": np.zeros((rows, 1), np.int8)}), **arguments
        )
        self._setup, self._teaching, self._ledger = setup, teaching, ledger
        assert setup.stage.distil
        self._settings = setup.stage.distil
        layers = _unwrapped(self.model).base_model.layers if self._settings.compile else []
        self._compiled = {layer: torch.compile(layer.forward, dynamic=False) for layer in layers}
        self._batches = self._endless_batches()
        self._sums: dict[str, Any] = defaultdict(float)
        self._round_metrics: dict[str, float] = {}

    @contextmanager
    def _compiled_layers(self) -> Iterator[None]:
        """Only for training's batches, which have one shape. Play would compile again and again."""
        for layer, forward in self._compiled.items():
            layer.forward = forward
        try:
            yield
        finally:
            for layer in self._compiled:
                del layer.forward

    def _student_weights(self) -> dict[str, np.ndarray]:
        stage = self._setup.stage
        knows_nothing = not self.state.global_step and not stage.start and stage.model == TINY
        trained = [] if knows_nothing else self.model.named_parameters()
        return {
            name: weight.detach().cpu().numpy().copy() for name, weight in trained if weight.requires_grad
        }

    def _endless_batches(self) -> Generator[dict[str, Any]]:
        device = (
            str(self.args.device) if self._settings.processes == 1 else "cpu"
        )  # several would queue for it
        opener = partial(self._teaching.open_rounds, self.args.train_batch_size, device)
        first = self.state.global_step * _ROUNDS_A_START  # so that a resumed run deals no game again
        with closing(rounds_ahead(opener, self._student_weights, first, self._settings.processes)) as rounds:
            for round in rounds:
                self._ledger.add(round.rules, round.games, round.tokens_read)
                self._round_metrics = round.metrics
                yield from round.batches

    def get_batch_samples(self, epoch_iterator: Any, num_batches: int, device: Any) -> tuple[list[Any], int]:
        batches = [next(self._batches) for _ in range(num_batches)]
        tokens = sum(batch["ids"].size for batch in batches)
        self._ledger.add(trained=tokens)
        return batches, tokens

    def compute_loss(self, model: Any, inputs: dict[str, Any], *, num_items_in_batch: int) -> Any:
        """Summed over targets, for each token of the step."""
        model = _unwrapped(model)

        def tensor(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array).to(model.device)

        targets = {
            name: [tensor(column) for column in columns] for name, columns in inputs["targets"].items()
        }
        with self.accelerator.autocast(), self._compiled_layers():
            hidden_ND = hidden_states(model, inputs, torch.bfloat16 if self.args.bf16 else torch.float32)
            losses = _token_losses(
                model.get_output_embeddings(), hidden_ND, targets, self._teaching.token_losses
            )
            if "belief" in targets:
                losses |= _dense_losses(model.belief_head, hidden_ND, targets)
        for name, (total, count) in losses.items():
            self._sums[name] += torch.stack([total.detach(), torch.as_tensor(count).to(total)])
        dense = self._settings.dense
        weights = {**self._teaching.token_losses, "belief": dense, "label": dense * _LABEL_WEIGHT}
        return sum(weights[name] * total for name, (total, _) in losses.items()) / num_items_in_batch

    def log(self, logs: dict[str, float], *arguments: Any, **more: Any) -> None:
        means = {f"loss/{name}": float(total / count) for name, (total, count) in self._sums.items()}
        self._sums.clear()
        super().log(logs | means | self._round_metrics, *arguments, **more)

    def train(self, **arguments: Any) -> Any:
        try:
            return super().train(**arguments)
        finally:
            self._batches.close()
            del _unwrapped(self.model).belief_head


def _token_losses(
    head: nn.Module, hidden_ND: Tensor, targets: dict[str, list[Tensor]], known: Mapping[str, float]
) -> dict[str, Any]:
    """Cross-entropy, with logits only where something is taught."""
    names = [name for name in known if name in targets]
    at, tokens, shares = (torch.cat(column) for column in zip(*(targets[name] for name in names)))
    taught, row = at.unique(return_inverse=True)
    taught = nn.functional.pad(taught, (0, -len(taught) % 128))  # few shapes, so few kernels to compile
    logprobs = head(hidden_ND[taught]).float().log_softmax(-1)
    surprises = -shares * logprobs.flatten().gather(0, row * logprobs.shape[1] + tokens)
    parts = surprises.split([len(targets[name][0]) for name in names])
    return {name: (part.sum(), targets[name][2].sum()) for name, part in zip(names, parts)}


def _dense_losses(head: nn.Module, hidden_ND: Tensor, targets: dict[str, list[Tensor]]) -> dict[str, Any]:
    features_NF = head(hidden_ND)
    (asked, belief), (placed, label) = targets["belief"], targets["label"]

    def loss(logits: Tensor, chances: Tensor) -> tuple[Tensor, int]:
        return binary_cross_entropy_with_logits(logits.float(), chances.float(), reduction="sum"), len(
            chances
        )

    return {
        "belief": loss(features_NF[asked][:, 1:], belief),
        "label": loss(features_NF[:, 0][placed], label),
    }


def distil_trainer(setup: StageSetup, arguments: Any, model: Any, ledger: Ledger) -> DistilTrainer:
    config = model.config
    check_full_attention(config, "distil")
    if arguments.world_size > 1:
        raise UserError("distil trains in one process")
    arguments.ignore_data_skip = True
    if arguments.use_cpu and arguments.bf16:
        model.set_attn_implementation("eager")  # the CPU's fused attention is slow in bf16
    base, teaching = _unwrapped(model), setup.task.distillation()
    base.belief_head = nn.Linear(config.hidden_size, 1 + teaching.belief_features, device=model.device)
    nn.init.zeros_(base.belief_head.weight)
    nn.init.zeros_(base.belief_head.bias)
    ledger.add(teaching.rules)
    return DistilTrainer(
        setup=setup,
        teaching=teaching,
        ledger=ledger,
        model=model,
        args=arguments,
        processing_class=setup.start.tokenizer,
        optimizers=setup.optimizers(model, arguments),
    )
