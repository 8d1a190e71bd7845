"""Commands that train or write models."""

from argparse import Namespace
from pathlib import Path

from zendo_rl.cli.playing import evaluate
from zendo_rl.data.curriculum import Curriculum
from zendo_rl.errors import UserError
from zendo_rl.eval.compare import compare
from zendo_rl.eval.diagnose import diagnose
from zendo_rl.eval.evaluation import DEFAULT_PRIORS, Evaluation
from zendo_rl.eval.folder import REPORT_FILE, is_report
from zendo_rl.eval.score import score
from zendo_rl.eval.tables import (
    print_comparisons,
    print_diagnosis,
    print_sample_game,
    print_scores,
    print_table,
)
from zendo_rl.game.dialects import DIALECTS
from zendo_rl.game.prior_files import load_prior
from zendo_rl.game.prompter import ZendoPrompter
from zendo_rl.models.card import Card
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.players.scientist import Scientist
from zendo_rl.players.scripted import ScriptedPlayer
from zendo_rl.report.model_card import write_model_card
from zendo_rl.report.page import write_report
from zendo_rl.report.sources import load_results
from zendo_rl.rollout.collector import play
from zendo_rl.rollout.runfile import RunFile
from zendo_rl.study.lineup import LineupStudy, is_lineup
from zendo_rl.train.flags import parse_flags, parse_varied
from zendo_rl.train.recipe import load_recipe

_KEY_MEASURES = ("experiments", "alive_at_first", "settled", "never_submit", "contradicts", "malformed")


def run_pipeline(arguments: Namespace) -> None:
    recipe = load_recipe(arguments.config, parse_flags(arguments.keys))
    from zendo_rl.pipeline.dry_run import dry_run
    from zendo_rl.pipeline.run import Pipeline
    from zendo_rl.tasks.zendo import ZendoTask

    names = list(recipe.stages)
    pipeline = Pipeline(
        recipe,
        arguments.out or Path("runs", recipe.name),
        names if arguments.overwrite else [],
        extend=arguments.extend,
    )
    if arguments.dry_run:
        dry_run(pipeline, names)
        return
    pipeline.check(names)
    for name in names:
        pipeline.run(name)
    runs = {name: RunFile(pipeline.dev_file(name)) for name in names}
    print_sample_game(runs[names[-1]])
    if behaviours := {name: diagnose(run)["all"] for name, run in runs.items() if not run.env}:
        print_diagnosis(behaviours, _KEY_MEASURES)
    reported = [runs[name] for name in recipe.report]
    if reported and all(run.env for run in reported):
        print_scores({name: score(run) for name, run in runs.items()})
        _report_on_env(reported, pipeline.out / REPORT_FILE)
    elif reported:
        loaders, last = list(map(pipeline.loader, recipe.report)), recipe.stages[recipe.report[-1]]
        games, priors = ZendoTask.dev_games(last, Card()), list(map(load_prior, DEFAULT_PRIORS))
        classes = min(30, last.dev_first or 30)
        evaluation = Evaluation(loaders, games, priors, pipeline.out / "eval", classes, own_held_out=True)
        evaluation.overwrite = (arguments.overwrite or arguments.extend) and evaluation.files.holds_other()
        evaluate(evaluation)
    else:
        print_scores({name: score(run) for name, run in runs.items()})


def _report_on_env(runs: list[RunFile], out: Path) -> None:
    """A text game has no priors and no crossover, so its dev games say all that there is."""
    if out.exists() and not is_report(out):
        raise UserError(f"{out} is not a report, so it is left alone: move it away")
    if all((run.env, run.header["games"]) == (runs[0].env, runs[0].header["games"]) for run in runs):
        print_comparisons(compare(runs))
    write_report(load_results([run.path for run in runs]), out)
    print(f"\nReport: {out}")


def run_sweep(arguments: Namespace) -> None:
    varied, flags = parse_varied(arguments.vary), parse_flags(arguments.keys)
    from zendo_rl.study.sweep import Sweep

    sweep = Sweep(arguments.config, flags, varied, arguments.seeds, arguments.stage, arguments.out)
    if arguments.dry_run:
        sweep.describe()
    else:
        sweep.run(arguments.overwrite, arguments.extend)


def run_export(arguments: Namespace) -> None:
    source = Checkpoint(arguments.checkpoint)
    from zendo_rl.models.export import export

    report = export(
        source,
        _sample_game(source),
        arguments.out,
        arguments.format == "mlx",
        arguments.dtype,
        arguments.quantize,
    )
    write_model_card(Checkpoint(arguments.out))
    print_table(f"Wrote {arguments.out}. Against its source:", ["", ""], report.items())


def run_study(arguments: Namespace) -> None:
    if is_lineup(arguments.plan):
        if arguments.workers:
            raise UserError("--workers has no effect on a study of players: give each its concurrency")
        study = LineupStudy(Path(arguments.plan), arguments.out, arguments.overwrite)
        return study.estimate() if arguments.dry_run else study.run()
    from zendo_rl.study.run import run_study

    run_study(arguments.plan, arguments.out, arguments.workers, arguments.dry_run, arguments.overwrite)


def _sample_game(source: Checkpoint) -> list[int]:
    """The end of a training game, as this checkpoint sees it."""
    card, curriculum = source.card, Curriculum()
    prompter = ZendoPrompter(source.chat(card.sampling.thinking), DIALECTS[card.dialect], card.instructions)
    (trajectory,) = play(
        [curriculum.games("probe")[0]], ScriptedPlayer(Scientist, curriculum.prior, prompter.dialect)
    )
    seen = trajectory.observations()[-2]
    return prompter.prompt(seen).ids + prompter.answer(trajectory.turns[-1], seen)
