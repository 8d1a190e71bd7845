"""Training one stage to its end, from wherever it was stopped."""

from collections.abc import Callable
from functools import partial
from typing import Any

from accelerate import PartialState
from transformers import PrinterCallback, ProgressCallback

from zendo_rl.errors import UserError
from zendo_rl.models.card import README_FILE
from zendo_rl.models.piece_embeddings import PieceEmbeddings
from zendo_rl.models.torch_model import evaluating, own_probe, weightless_model
from zendo_rl.rollout.samplers.choice import games_at_once, torch_sampler
from zendo_rl.train.agreement import check_trainer, is_sharded, trained_probe
from zendo_rl.train.arguments import trainer_arguments
from zendo_rl.train.best import BestWeights
from zendo_rl.train.distil import distil_trainer
from zendo_rl.train.divergence import DivergenceGuard
from zendo_rl.train.grpo import GameTrainer, grpo_trainer
from zendo_rl.train.ledger import Ledger, last_checkpoint
from zendo_rl.train.logprobs import adapted_head_allowed
from zendo_rl.train.packing import pack_if_possible
from zendo_rl.train.setup_stage import StageSetup
from zendo_rl.train.sft import sft_trainer
from zendo_rl.train.tracking import DevGames, Tracker


def build_trainer(setup: StageSetup) -> tuple[Any, Ledger]:
    stage = setup.stage
    arguments = trainer_arguments(stage, setup.folder, weightless_model(setup.start).num_parameters())
    if setup.start.quantised_by and not (stage.lora or setup.start.adapter):
        raise UserError(f"{setup.start.name} is quantised, so only an adapter can train: set lora")
    setup.task.prompter  # noqa: B018  # a template that is refused must not cost the traces
    if stage.kind == "sft" and not stage.distil:
        if arguments.should_save:
            setup.task.collect_traces()
        PartialState().wait_for_everyone()
    model = setup.load_model(arguments.bf16)
    # Sharded weights can't run before training has begun.
    probe = own_probe(model.to(arguments.device), setup.start) if not is_sharded(arguments) else None
    if probe:  # every stage ends with dev games, if it doesn't sample before
        torch_sampler(model, setup.card.sampling, 1).check(probe, setup.start)
    if arguments.use_cpu and not stage.distil:
        pack_if_possible(model, alone=arguments.world_size == 1 and not arguments.activation_checkpointing)
    ledger = Ledger(setup.card.model_copy(), model, setup.start.base.digest, stage.flops)
    new_trainer = distil_trainer if stage.distil else sft_trainer if stage.kind == "sft" else grpo_trainer
    with adapted_head_allowed(model):
        trainer = new_trainer(setup, arguments, model, ledger)
    if probe:
        check_trainer(trainer, probe, setup.start.name)
    trainer.remove_callback(ProgressCallback)
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(ledger)
    if PieceEmbeddings.applies(model, setup.start.tokenizer):
        trainer.add_callback(PieceEmbeddings(model, setup.start.tokenizer))
    trainer.create_model_card = lambda **_: None  # TRL's would describe a plain chat model, at every save
    return trainer, ledger


def train_stage(setup: StageSetup) -> None:
    stage, folder = setup.stage, setup.folder
    trainer, ledger = build_trainer(setup)
    if stage.dev_steps and is_sharded(trainer.args):
        raise UserError("with sharded weights, set dev_steps: 0 and evaluate the saved checkpoints")
    guard = DivergenceGuard(trainer, stage.name)
    trainer.add_callback(guard)
    tracker = None
    if trainer.is_world_process_zero():
        config = stage.model_dump() if stage.wandb else None
        tracker = Tracker(folder, ledger, config)
        if isinstance(trainer, GameTrainer):
            tracker.sample_game = lambda: (
                setup.task.transcript(trainer.last_round.example) if trainer.last_round else ""
            )
        trainer.add_callback(tracker)
    if stage.dev_steps:
        trainer.add_callback(DevGames(stage.dev_steps, partial(_play_dev, trainer, setup), tracker))
    best = None
    if stage.validation:
        play = partial(_playing, trainer, setup, setup.task.play_validation)
        best = BestWeights(trainer.model, stage.validation_steps, play, tracker)
        # Before the ledger, whose card marks a saved state as complete.
        trainer.callback_handler.callbacks.insert(0, best)
    resumed = last_checkpoint(folder / "checkpoints")
    if resumed:
        ledger.resume(resumed)
        if best:
            best.resume(resumed)
    finished = resumed and ledger.flops_left is not None and ledger.flops_left <= 0 and stage.kind == "grpo"
    if finished:
        trainer._load_from_checkpoint(str(resumed))
    else:
        try:
            trainer.train(resume_from_checkpoint=resumed and str(resumed))
        except FloatingPointError as error:
            guard.fail(str(error))
    guard.check_result()
    if best:
        best.restore()
    probe = trained_probe(trainer, setup.start)
    trainer.model.config.use_cache = True  # Trainer turns it off, which would slow every server
    had_readme = (folder / README_FILE).exists()
    trainer.save_model(str(folder))
    if trainer.args.should_save:
        if not had_readme:
            (folder / README_FILE).unlink(missing_ok=True)  # PEFT's is a blank form
        probe.store(folder)
        ledger.write(folder)
    PartialState().wait_for_everyone()


def _playing[T](trainer: Any, setup: StageSetup, play: Callable[[Callable[[], Any]], T]) -> T:
    model = trainer.accelerator.unwrap_model(trainer.model)
    sampling = setup.card.sampling
    with evaluating(model), trainer.accelerator.autocast():
        return play(partial(torch_sampler, model, sampling, games_at_once(model, setup.start, sampling)))


def _play_dev(trainer: Any, setup: StageSetup) -> tuple[dict[str, float], str]:
    metrics, game = _playing(trainer, setup, setup.task.play_dev)
    return {f"dev/{name}": value for name, value in metrics.items()}, game
