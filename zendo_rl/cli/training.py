"""Commands that train or write models."""

from argparse import Namespace
from pathlib import Path

from zendo_rl.cli.playing import evaluate
from zendo_rl.data.prior_files import load_prior
from zendo_rl.eval.diagnose import diagnose
from zendo_rl.eval.evaluation import DEFAULT_PRIORS, Evaluation
from zendo_rl.eval.score import score
from zendo_rl.eval.tables import print_diagnosis, print_sample_game, print_scores, print_table
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.rollout.runfile import RunFile
from zendo_rl.train.flags import parse_flags
from zendo_rl.train.recipe import load_recipe

_KEY_MEASURES = ("experiments", "alive_at_first", "settled", "never_submit", "contradicts", "malformed")


def run_pipeline(arguments: Namespace) -> None:
    recipe = load_recipe(arguments.config, parse_flags(arguments.keys))
    from zendo_rl.train.dry_run import dry_run
    from zendo_rl.train.pipeline import Pipeline
    from zendo_rl.train.stage import dev_games

    names = list(recipe.stages)
    pipeline = Pipeline(
        recipe, arguments.out or Path("runs", recipe.name), names if arguments.overwrite else []
    )
    if arguments.dry_run:
        dry_run(pipeline, names)
        return
    pipeline.check(names)
    for name in names:
        pipeline.run(name)
    runs = {name: RunFile(pipeline.dev_file(name)) for name in names if not recipe.stages[name].env}
    if runs:
        print_sample_game(list(runs.values())[-1])
        print_diagnosis({name: diagnose(run)["all"] for name, run in runs.items()}, _KEY_MEASURES)
    if recipe.report:
        contestants, last = list(map(pipeline.contestant, recipe.report)), recipe.stages[recipe.report[-1]]
        games, priors = dev_games(last), list(map(load_prior, DEFAULT_PRIORS))
        classes = min(30, last.dev_first or 30)
        evaluation = Evaluation(contestants, games, priors, pipeline.out / "eval", classes)
        evaluation.overwrite = arguments.overwrite and evaluation.files.holds_other()
        evaluate(evaluation)
    elif runs:
        print_scores({name: score(run) for name, run in runs.items()})


def run_export(arguments: Namespace) -> None:
    source = Checkpoint(arguments.checkpoint)
    from zendo_rl.train.export import export

    report = export(source, arguments.out, arguments.format == "mlx", arguments.dtype, arguments.quantize)
    print_table(f"Wrote {arguments.out}. Against its source:", ["", ""], report.items())


def run_study(arguments: Namespace) -> None:
    from zendo_rl.study.run import run_study

    run_study(arguments.plan, arguments.out, arguments.workers, arguments.dry_run, arguments.overwrite)
