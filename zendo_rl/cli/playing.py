"""Commands that have players play."""

import json
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from zendo_rl.errors import UserError
from zendo_rl.eval.choice import TRAINING_GAMES, GameChoice
from zendo_rl.eval.collect import collect_run
from zendo_rl.eval.estimate import estimate_run
from zendo_rl.eval.evaluation import DEFAULT_PRIORS, Evaluation
from zendo_rl.eval.gamesets import (
    GameSet,
    evaluation_games,
    text_games,
)
from zendo_rl.eval.tables import print_columns, print_evaluation, print_run
from zendo_rl.game.prior import Prior
from zendo_rl.game.prior_files import load_prior, load_world
from zendo_rl.game.settings import GameSettings
from zendo_rl.players.loader import SAMPLING_KEYS, PlayerLoader, PlayerSpec
from zendo_rl.rollout.runfile import RunFile


def player_loaders(names: Sequence[str], arguments: Namespace) -> list[PlayerLoader]:
    given = {key: value for key, value in vars(arguments).items() if value is not None}
    spec = {key: given[key] for key in PlayerSpec.model_fields if key in given}
    sampling = {key: given[key] for key in given if key in SAMPLING_KEYS}
    specs = PlayerSpec.for_each(names, spec | {"sampling": sampling, "checks": arguments.check})
    return [PlayerLoader(spec, for_env="env" in given) for spec in specs]


def _priors(names: Sequence[str], arguments: Namespace) -> list[Prior]:
    return [load_prior(name, arguments.world and load_world(arguments.world)) for name in names]


def _text_games(arguments: Namespace) -> GameSet:
    for key in ("prior", "world", "tiers", "exclude", *GameSettings._fields):
        if getattr(arguments, key) not in (None, []):
            raise UserError(f"--{key.replace('_', '-')} has no effect beside --env")
    if arguments.games == "sealed":
        raise UserError("an env has no sealed games: choose dev or train")
    if arguments.games == "train":
        return text_games(
            arguments.env, "train", arguments.first or TRAINING_GAMES, f"train-{arguments.seed}"
        )
    return text_games(arguments.env, "dev", arguments.first)


def run_collect(arguments: Namespace) -> None:
    settings = GameSettings.among(vars(arguments))
    (loader,) = player_loaders([arguments.player], arguments)
    choice = GameChoice.parse({key: vars(arguments)[key] for key in GameChoice.model_fields})
    games = choice.game_set().under(settings) if arguments.env is None else _text_games(arguments)
    if arguments.dry_run and not loader.spec.is_endpoint:
        raise UserError("--dry-run estimates what an endpoint would charge, and this player is not one")
    order = loader, games, arguments.out, arguments.seed, arguments.shard, arguments.overwrite
    if arguments.dry_run:
        print_columns("Estimate", {loader.spec.label: estimate_run(*order)})
        return
    collect_run(*order)
    run = RunFile(arguments.out)
    print_run(run)
    if errors := [record.get("error") for record in run.records() if record["outcome"] == "unfinished"]:
        raise UserError(
            f"{len(errors)} games are unfinished, and the same command, without --overwrite, goes on "
            f"with them: {errors[-1]}"
        )


def run_eval(arguments: Namespace) -> None:
    if arguments.world and not arguments.priors:
        raise UserError("--world needs --priors: the rules to play in it")
    loaders = player_loaders(arguments.players, arguments)
    games = evaluation_games(arguments.games, None, arguments.tiers, arguments.first)
    games = games.under(GameSettings.among(vars(arguments)))
    names = (
        DEFAULT_PRIORS
        if arguments.priors is None
        else [n for given in arguments.priors for n in given.split(",")]
    )
    priors = _priors(names, arguments)
    evaluation = Evaluation(
        loaders, games, priors, arguments.out, arguments.classes, arguments.seed, arguments.overwrite
    )
    evaluation.own_held_out = arguments.priors is None
    evaluate(evaluation, arguments.json)


def evaluate(evaluation: Evaluation, as_json: bool = False) -> None:
    from zendo_rl.report.page import write_report  # matplotlib is slow to import
    from zendo_rl.report.sources import load_results

    results: dict[str, Any] = evaluation.run()
    report = evaluation.out / "report.html"
    write_report(load_results([evaluation.out]), report)
    if as_json:
        print(json.dumps(results | {"report": str(report)}))
    else:
        print_evaluation(results)
        print(f"\nReport: {report}")
