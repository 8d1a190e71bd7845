"""What a run would do, without loading any weights."""

import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from zendo_rl.core.trajectory import Trajectory
from zendo_rl.data.dataset import describe, rows_within, trace_rows
from zendo_rl.errors import UserError, printable
from zendo_rl.files import CONFIGS, read_yaml
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.models.game_tokens import save_with_game_tokens
from zendo_rl.models.tiny import save_tiny
from zendo_rl.models.torch_model import weightless_model
from zendo_rl.pipeline.run import Pipeline
from zendo_rl.tasks import task_for
from zendo_rl.tasks.base import StageTask
from zendo_rl.train.arguments import SFT_MAX_LENGTH, trainer_arguments
from zendo_rl.train.setup_stage import StageSetup
from zendo_rl.train.stage_settings import TINY, Stage

_GB = 2**30


def dry_run(pipeline: Pipeline, names: Sequence[str]) -> None:
    stages = pipeline.recipe.stages
    for name in names:
        print(f"# Stage {name}, into {pipeline.folder(name)}")
        print(yaml.safe_dump(stages[name].flat(), sort_keys=False), flush=True)
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            task = weightless_task(pipeline, stages[name], Path(scratch))
            setup, prompter = task.setup, task.prompter
            for text in task.notes():
                print(printable(f"# {text}"))
            trace = _longest_given_trace(task) or task.sample_trace()
            rows = list(trace_rows(trace, prompter))
            tokens, trained = sum(len(row.ids) for row in rows), sum(len(row.positions) for row in rows)
            print(
                f"# Stage {name}: a game is {tokens} tokens in {len(rows)} row(s), {trained} of them "
                "the model's. Its last row:"
            )
            print(printable(prompter.chat.decode(rows[-1].ids)), end="\n\n")
            thoughts = len(trace.turns) // len(rows) * setup.card.sampling.thinking_budget
            length = len(rows[-1].ids) + (
                thoughts if setup.card.sampling.thinking and setup.stage.kind == "grpo" else 0
            )
            print(f"# Stage {name}: rough memory for rows of {length} tokens, in GB")
            print(yaml.safe_dump(_memory(setup, length, len(rows)), sort_keys=False))


def _longest_given_trace(task: StageTask) -> Trajectory | None:
    """Reads each trace file as training would, and says what it gives."""
    stage, longest, found = task.stage, 0, None
    limit = min(stage.trainer.get("max_length", SFT_MAX_LENGTH) or sys.maxsize, task.start.context_length)
    for source in (source for source in task.sources if source.file):
        counts: Counter[str] = Counter(games=0)
        for trace in task.given_traces(source, counts):
            lengths = [len(row.ids) for row in rows_within(limit, trace, task.prompter, counts)]
            counts.update(games=bool(lengths), tokens=sum(lengths))
            if max(lengths, default=0) > longest:
                longest, found = max(lengths), trace
        print(printable(f"# Stage {stage.name}: {source.file} gives {describe(counts)}"))
    if not found and task.sources and all(source.file for source in task.sources):
        raise UserError(f"stage {stage.name}: the traces leave nothing to train on")
    return found


def weightless_task(pipeline: Pipeline, stage: Stage, scratch: Path) -> StageTask:
    """An earlier stage that hasn't run stands in as its own start, with the card that it would write."""
    if stage.start and not pipeline.is_finished(stage.start):
        earlier = weightless_task(pipeline, pipeline.recipe.stages[stage.start], scratch)
        earlier.start.card = earlier.card
        return task_for(
            stage.model_copy(update={"lora": stage.lora or earlier.stage.lora}), scratch, earlier.start
        )
    if stage.start:
        return task_for(stage, scratch, Checkpoint(pipeline.folder(stage.start), weights=False))
    if stage.has_new_tokens:
        save_with_game_tokens(Checkpoint(stage.model, weights=False), scratch, weights=False)
        return task_for(stage, scratch, Checkpoint(scratch, weights=False))
    shape = stage.tiny
    if stage.model != TINY:
        try:
            return task_for(stage, scratch, Checkpoint(stage.model, weights=False))
        except UserError:
            known = CONFIGS / "shapes" / f"{Path(stage.model).name.lower()}.yaml"
            if not known.exists():
                raise
            print(f"# The hub can't be reached for {stage.model}. Its shape and template stand in, with")
            print("# the tiny model's tokenizer, which makes several times as many tokens of plain text.")
            shape = read_yaml(known)
    save_tiny(scratch, weights=False, **shape)
    return task_for(stage, scratch, Checkpoint(scratch, weights=False))


def _memory(setup: StageSetup, length: int, rows_per_game: int) -> dict[str, Any]:
    model = weightless_model(setup.start)
    config, parameters = model.config, model.num_parameters()
    arguments = trainer_arguments(setup.stage, setup.folder, parameters)
    rank = setup.start.adapter["r"] if setup.start.adapter else setup.stage.lora and setup.stage.lora.rank
    width = 2 if arguments.bf16 else 4
    linears = [m for m in model.base_model.modules() if hasattr(m, "in_features")]
    trained = sum(rank * (m.in_features + m.out_features) for m in linears) if rank else parameters
    is_grpo = setup.stage.kind == "grpo"
    tokens = arguments.per_device_train_batch_size * length * (rows_per_game if is_grpo else 1)
    layers = config.num_hidden_layers
    per_layer = 4 * sum(m.in_features + m.out_features for m in linears) / layers
    kept = (
        layers * config.hidden_size * width + 2 * per_layer
        if arguments.activation_checkpointing
        else layers * per_layer
    )
    parts = {
        "weights": parameters * (width if rank else 4),
        "gradients and optimizer": trained * 16,
        "activations": tokens * kept,
    }
    if is_grpo:
        attending = sum(
            kind != "linear_attention" for kind in getattr(config, "layer_types", None) or [""] * layers
        )
        head = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        state = (
            0
            if attending == layers
            else 4 * config.linear_num_value_heads * config.linear_key_head_dim * config.linear_value_head_dim
        )
        per_game = (
            2 * attending * config.num_key_value_heads * head * width * length + (layers - attending) * state
        )
        parts["rollout cache"] = (
            1.5 * per_game * arguments.per_device_train_batch_size * arguments.steps_per_generation
        )
    return {name: round(size / _GB, 2) for name, size in (parts | {"total": sum(parts.values())}).items()}
