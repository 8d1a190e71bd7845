"""GRPO over whole games, with TRL's GRPOTrainer.

    accelerate launch train/grpo.py [--config FILE] [--key value]

Where this departs from TRL:
- A sample is a whole game from the collector, in one row or several. Only the model's tokens have loss.
- Advantages are per token, and by default are centred but not divided by the group's deviation.
- With `credit: decision`, each turn has its own baseline, and a lost submission is drawn again in forks.
- Rows with no signal are skipped, and identical games are merged, unless a KL or entropy term counts them.
- A step with no rows is not taken, and with `flops` the learning rate follows the compute spent.
- The loss is a mean over all the tokens that the model chose, so rows don't change a game's weight.
"""

import zendo_rl  # noqa: F401  # it sets variables that torch reads as it is imported

# isort: split
import math
import sys
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object
from datasets import Dataset
from torch import Tensor
from transformers import TrainerCallback
from trl import GRPOTrainer
from trl.trainer.utils import use_adapter

from zendo_rl.core.rows import Row
from zendo_rl.errors import UserError
from zendo_rl.models.checkpoint import context_length
from zendo_rl.models.probe import ROUNDED, check_error
from zendo_rl.models.sampling import Sampling
from zendo_rl.models.torch_model import evaluating
from zendo_rl.players.model import ModelPlayer
from zendo_rl.rewards.weighted import build_rewards
from zendo_rl.rollout.samplers.base import Sampler
from zendo_rl.rollout.samplers.choice import torch_sampler
from zendo_rl.train.groups import Groups, Round
from zendo_rl.train.ledger import Ledger, step_of
from zendo_rl.train.logprobs import token_logprobs
from zendo_rl.train.setup_stage import StageSetup
from zendo_rl.train.vllm_rollouts import TrlVllmSampler, check_vllm_training


class _AfterSave(TrainerCallback):
    def __init__(self, call: Callable[[], None]) -> None:
        self._call = call

    def on_save(self, *_: Any, **__: Any) -> None:
        self._call()


class _SkipEmptySteps(TrainerCallback):
    """Momentum and weight decay would move the weights with no gradient, and Muon by a whole step."""

    def __init__(self, accelerator: Any) -> None:
        self._accelerator = accelerator
        self.tokens: Tensor | int = 0  # with loss, in this step

    def on_pre_optimizer_step(self, *_: Any, model: Any, **__: Any) -> None:
        tokens, self.tokens = self._accelerator.reduce(self.tokens, "sum"), 0
        if not tokens:
            model.zero_grad()  # optimizers pass over a weight that has no gradient


class GameTrainer(GRPOTrainer):
    def __init__(
        self,
        *,
        groups: Groups,
        sampling: Sampling,
        ledger: Ledger,
        max_game_tokens: int | None,
        args: Any,
        **arguments: Any,
    ) -> None:
        self.groups, self.sampling, self.ledger = groups, sampling, ledger
        self.max_game_tokens = max_game_tokens or sys.maxsize
        self.last_round: Round | None = None
        self._last_signal: dict[str, Tensor] | None = None  # a few rows of the last round that had any
        if args.per_device_train_batch_size * args.steps_per_generation % args.num_generations:
            raise UserError("each process plays whole groups: num_generations must divide its games a step")
        rounds = math.ceil(args.max_steps * args.gradient_accumulation_steps / args.steps_per_generation)
        numbers = Dataset.from_dict(
            {"game": np.arange(rounds * args.generation_batch_size // args.num_generations)}
        )
        super().__init__(args=args, train_dataset=numbers, reward_funcs=_never_called, **arguments)
        if (self.is_fsdp_enabled or self.is_deepspeed_enabled) and not self.use_vllm:
            raise UserError("with sharded weights, rollouts need use_vllm: true")
        groups.every_row = bool(self.beta or self._entropy_bonus_enabled)
        self._empty_steps = _SkipEmptySteps(self.accelerator)
        self.add_callback(self._empty_steps)
        self.add_callback(_AfterSave(self._save_round))

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        """Where `flops` ends the stage before `max_steps` would, the schedule still runs to its end."""
        scheduler = super().create_scheduler(num_training_steps, optimizer)

        def by_compute(factor: Callable[[float], float]) -> Callable[[int], float]:
            return lambda step: factor(max(step, num_training_steps * self.ledger.share_spent))

        if self.ledger.flops_left is not None:
            scheduler.lr_lambdas = list(map(by_compute, scheduler.lr_lambdas))
        return scheduler

    def _play(self, numbers: list[int]) -> Round:
        games = len(numbers) * self.num_generations * 2  # their forks need room too
        model = self.accelerator.unwrap_model(self.model)
        sampler: Sampler
        if self.use_vllm:
            self.vllm_generation.sync_weights()
            context = self.args.vllm_max_model_length or context_length(vars(model.config))
            sampler = TrlVllmSampler(self.vllm_generation, context, games)
        else:
            sampler = torch_sampler(model, self.sampling, games)
        sampler.context_length = min(sampler.context_length, self.max_game_tokens)
        player = ModelPlayer(sampler, self.groups.task.prompter, self.sampling)
        model.eval()
        with self.accelerator.autocast():
            played = self.groups.play_round(player, numbers)
        model.train()
        if isinstance(sampler, TrlVllmSampler):
            sampler.wait_for_other_processes()
            self.vllm_generation.sleep()
        return played

    def _generate_and_score_completions(self, inputs: list[dict[str, Any]]) -> dict[str, Tensor]:
        self.last_round = played = self._play(
            [example["game"] for example in inputs[:: self.num_generations]]
        )
        row_counts, tallies = zip(*gather_object([(len(played.rows), played.tally)]))
        for name, value in self.groups.metrics(tallies).items():
            self._metrics["train"][name].append(value)
        for tally in tallies:
            self.ledger.add(
                tally.rules, tally.games, tally.read_tokens, tally.trained_tokens * self.num_iterations
            )
        # TRL drops rows that don't divide among its steps, and every process must take as many steps.
        steps = self.args.steps_per_generation
        batch = rows_as_batch(played.rows, steps * math.ceil(max(1, *row_counts) / steps))
        batch["num_items_in_batch"] = torch.tensor(sum(tally.chosen_tokens for tally in tallies))
        batch = {name: tensor.to(self.accelerator.device) for name, tensor in batch.items()}
        if any(row_counts):
            is_first, size = self._last_signal is None, self.args.per_device_train_batch_size
            self._last_signal = {name: rows[:size].clone() for name, rows in batch.items() if rows.ndim}
            if is_first and self.use_vllm:
                check_error(self.drift(), ROUNDED / min(1, self.temperature), "vLLM")
        if self.args.gradient_accumulation_steps % (steps * self.num_iterations):
            # The torch sampler runs this very model, so its figures spare a pass.
            batch["old_per_token_logps"] = (
                self.logprobs(self.model, batch) if self.use_vllm else batch["sampling_per_token_logps"]
            )
        if self.beta:
            model = self.accelerator.unwrap_model(self.model)
            # With LoRA, the reference is the adapter that the run started from, which TRL keeps as `ref`.
            start = "ref" if "ref" in getattr(model, "peft_config", ()) else None
            with nullcontext() if self.ref_model else use_adapter(model, adapter_name=start):
                batch["ref_per_token_logps"] = self.logprobs(self.ref_model or self.model, batch)
        return batch

    def drift(self) -> float:
        """How far the model is from what sampled the last round with any signal, in nats a token."""
        if not (batch := self._last_signal):
            return 0.0
        sampled = batch["sampling_per_token_logps"]
        known = (batch["completion_mask"] > 0) & ~sampled.isnan()
        with evaluating(self.model):
            errors = (self.logprobs(self.model, batch) - sampled)[known].abs()
        total, count = self.accelerator.reduce(torch.stack([errors.sum(), known.sum()]), "sum")
        return (total / count.clamp(min=1)).item()

    def _round_file(self, checkpoint: Path) -> Path | None:
        """Where a checkpoint keeps the games that later steps still train on. TRL would play new ones."""
        args, step = self.args, step_of(checkpoint)
        inside = step * args.gradient_accumulation_steps % (args.steps_per_generation * self.num_iterations)
        return checkpoint / f"round-{args.process_index}.pt" if inside else None

    def _save_round(self) -> None:
        if path := self._round_file(Path(self.args.output_dir, f"checkpoint-{self.state.global_step}")):
            torch.save((self._step, self._buffered_inputs, self._last_signal), path)
            self.accelerator.wait_for_everyone()  # the card comes next, and marks it complete

    def train(self, resume_from_checkpoint: str | None = None) -> Any:
        checkpoint = resume_from_checkpoint
        if (
            checkpoint
            and step_of(Path(checkpoint)) < self.args.max_steps
            and (path := self._round_file(Path(checkpoint)))
        ):
            if not path.exists():
                raise UserError(
                    f"{checkpoint} was saved in the middle of a round, without its games: "
                    "remove that folder to resume from the one before it"
                )
            self._step, self._buffered_inputs, self._last_signal = torch.load(path, self.args.device)
        return super().train(checkpoint)

    @torch.no_grad()
    def logprobs(self, model: Any, batch: dict[str, Tensor]) -> Tensor:
        ids = torch.cat([batch["prompt_ids"], batch["completion_ids"]], dim=1)
        chosen = torch.cat([batch["prompt_mask"], batch["completion_mask"]], dim=1)
        supports, size = batch.get("sampling_mask"), self.args.per_device_train_batch_size
        parts = []
        for start in range(0, len(ids), size):
            rows = slice(start, start + size)
            mask = None if supports is None else supports[rows]
            logprobs, *_ = self._get_per_token_logps_and_entropies(
                model, ids[rows], chosen[rows], sampling_mask=mask
            )
            parts.append(logprobs)
        return torch.cat(parts)

    def _get_per_token_logps_and_entropies(
        self,
        model: Any,
        input_ids: Tensor,
        chosen: Tensor,
        *_: Any,
        sampling_mask: Tensor | None = None,
        **__: Any,
    ) -> tuple[Tensor, Tensor, None]:
        """What TRL takes for the attention mask is `chosen`: the tokens that have loss."""
        with self.accelerator.autocast():
            return *token_logprobs(model, input_ids, chosen > 0, self.temperature, sampling_mask), None

    def compute_loss(self, model: Any, inputs: dict[str, Tensor], **more: Any) -> Tensor:
        self._empty_steps.tokens += inputs["completion_mask"].sum()
        width = inputs["completion_ids"].shape[1]  # TRL trims the padding of everything but the advantages
        return super().compute_loss(model, inputs | {"advantages": inputs["advantages"][:, :width]}, **more)


def _never_called(**_: Any) -> None:
    raise AssertionError("TRL wants a reward function, but rewards come with the rollouts")


def rows_as_batch(rows: list[Row], count: int) -> dict[str, Tensor]:
    """TRL's tensors, filled up to `count` rows. A row's first token stands as its prompt."""
    width = max((len(row.ids) for row in rows), default=2)
    ids, chosen = np.zeros((2, count, width), np.int64)
    advantages, logprobs = np.zeros((2, count, width), np.float32)
    most_allowed = max((len(support) for row in rows for support in row.supports.values()), default=0)
    supports = np.full((count, width, most_allowed), -1, np.int32)
    for i, row in enumerate(rows):
        ids[i, : len(row.ids)] = row.ids
        chosen[i, row.positions] = 1
        advantages[i, row.positions] = row.weights
        logprobs[i, row.positions] = row.logprobs
        for position, support in row.supports.items():
            supports[i, position, : len(support)] = support
    batch = {
        "prompt_ids": ids[:, :1],
        "prompt_mask": chosen[:, :1],
        "completion_ids": ids[:, 1:],
        "completion_mask": chosen[:, 1:],
        "advantages": advantages[:, 1:],
        "sampling_per_token_logps": logprobs[:, 1:],
        **({"sampling_mask": supports[:, 1:]} if most_allowed else {}),
    }
    return {name: torch.from_numpy(array) for name, array in batch.items()}


def groups_for(setup: StageSetup, arguments: Any) -> Groups:
    stage = setup.stage
    return Groups(
        setup.task,
        f"grpo-{stage.seed}-{setup.card.games}",
        build_rewards(stage.rewards),
        arguments.num_generations,
        stage.seed,
        by_decision=stage.credit == "decision",
        retries=stage.retries,
        refills=stage.refills,
        scale=arguments.scale_rewards == "group",
    )


def rollout_sampling(setup: StageSetup, arguments: Any) -> Sampling:
    """The trainer scores the whole softmax, so rollouts must sample from it."""
    untruncated = {
        "temperature": arguments.temperature,
        "top_p": 1.0,
        "top_k": 0,
        "min_p": 0.0,
        "presence_penalty": 0.0,
    }
    sampling = setup.card.sampling.model_copy(update=untruncated)
    if "max_completion_length" in setup.stage.trainer:
        sampling.max_answer_tokens = arguments.max_completion_length
    return sampling


def grpo_trainer(setup: StageSetup, arguments: Any, model: Any, ledger: Ledger) -> GameTrainer:
    stage, sampling = setup.stage, rollout_sampling(setup, arguments)
    if arguments.use_vllm:
        check_vllm_training(setup.start, sampling)
    return GameTrainer(
        groups=groups_for(setup, arguments),
        sampling=sampling,
        ledger=ledger,
        max_game_tokens=stage.max_game_tokens,
        model=model,
        args=arguments,
        processing_class=setup.start.tokenizer,
        optimizers=setup.optimizers(model, arguments),
    )


if __name__ == "__main__":
    from zendo_rl.cli.launch import launch

    launch("grpo")
