"""Commands that have players play."""

import json
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from zendo_rl.errors import UserError
from zendo_rl.eval.collect import collect_run
from zendo_rl.eval.evaluation import DEFAULT_PRIORS, Evaluation
from zendo_rl.eval.gamesets import GameSet, evaluation_games, training_games_by_tier
from zendo_rl.eval.report import write_report
from zendo_rl.eval.tables import print_evaluation, print_run
from zendo_rl.game.prior import TIERS, Prior
from zendo_rl.game.prior_files import load_excluded, load_prior, load_world
from zendo_rl.models.sampling import Sampling
from zendo_rl.players.loader import PlayerLoader, PlayerSpec
from zendo_rl.rollout.runfile import RunFile


def _loaders(names: Sequence[str], arguments: Namespace) -> list[PlayerLoader]:
    given = {key: value for key, value in vars(arguments).items() if value is not None}
    spec = {key: given[key] for key in PlayerSpec.model_fields if key in given}
    sampling = {key: given[key] for key in Sampling.model_fields if key in given}
    specs = PlayerSpec.for_each(names, spec | {"sampling": sampling, "checks": arguments.check})
    return list(map(PlayerLoader, specs))


def _priors(names: Sequence[str], arguments: Namespace) -> list[Prior]:
    return [load_prior(name, arguments.world and load_world(arguments.world)) for name in names]


def _games(arguments: Namespace) -> GameSet:
    if arguments.world and not arguments.prior:
        raise UserError("--world needs --prior: the rules to play in it")
    if arguments.games == "train" and not arguments.prior:
        excluded = load_excluded(arguments.exclude)
        return training_games_by_tier(
            arguments.tiers or TIERS, excluded, arguments.first or 500, arguments.seed
        )
    if arguments.exclude:
        raise UserError("--exclude goes with --games train")
    prior = _priors([arguments.prior], arguments)[0] if arguments.prior else None
    return evaluation_games(
        arguments.games or (None if prior else "dev"), prior, arguments.tiers, arguments.first
    )


def run_collect(arguments: Namespace) -> None:
    (loader,) = _loaders([arguments.player], arguments)
    collect_run(
        loader, _games(arguments), arguments.out, arguments.seed, arguments.shard, arguments.overwrite
    )
    run = RunFile(arguments.out)
    print_run(run)
    if errors := [record.get("error") for record in run.records() if record["outcome"] == "unfinished"]:
        raise UserError(
            f"{len(errors)} games are unfinished, and the same command, without --overwrite, plays "
            f"them again: {errors[-1]}"
        )


def run_eval(arguments: Namespace) -> None:
    if arguments.world and not arguments.priors:
        raise UserError("--world needs --priors: the rules to play in it")
    loaders = _loaders(arguments.players, arguments)
    games = evaluation_games(arguments.games, None, arguments.tiers, arguments.first)
    names = (
        DEFAULT_PRIORS
        if arguments.priors is None
        else [n for given in arguments.priors for n in given.split(",")]
    )
    priors = _priors(names, arguments)
    evaluate(
        Evaluation(
            loaders, games, priors, arguments.out, arguments.classes, arguments.seed, arguments.overwrite
        ),
        arguments.json,
    )


def evaluate(evaluation: Evaluation, as_json: bool = False) -> None:
    results: dict[str, Any] = evaluation.run()
    report = evaluation.out / "report.html"
    write_report([evaluation.out], report)
    if as_json:
        print(json.dumps(results | {"report": str(report)}))
    else:
        print_evaluation(results)
        print(f"\nReport: {report}")
