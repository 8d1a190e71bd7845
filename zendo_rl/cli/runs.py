"""Commands that read run files."""

import json
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from itertools import chain, combinations
from pathlib import Path

from zendo_rl.data.curriculum import Curriculum
from zendo_rl.data.dataset import describe
from zendo_rl.data.exclusions import recorded_exclusions
from zendo_rl.data.messages import message_dataset
from zendo_rl.data.traces import TraceFilter, read_traces
from zendo_rl.errors import UserError
from zendo_rl.eval.compare import compare
from zendo_rl.eval.diagnose import diagnose
from zendo_rl.eval.interventions import against_bare, check_effects, would_fire
from zendo_rl.eval.merge import merge_shards
from zendo_rl.eval.priors import training_source
from zendo_rl.eval.score import Summary, score
from zendo_rl.eval.tables import print_comparisons, print_diagnosis, print_run, print_scores, print_table
from zendo_rl.eval.verify import verify, verify_text
from zendo_rl.game.dialects import DIALECTS
from zendo_rl.game.prior_files import load_excluded
from zendo_rl.outputs import replacing
from zendo_rl.players.checks import Check
from zendo_rl.report.game_text import game_text, matching_games
from zendo_rl.rollout.runfile import RunFile, run_names


def _named(files: Sequence[Path]) -> dict[str, RunFile]:
    runs = list(map(RunFile, dict.fromkeys(files)))
    return dict(zip(run_names(runs), runs))


def _print_json(runs: dict[str, RunFile], found: dict[str, Summary], files: Sequence[Path]) -> None:
    listed = [{**found[name], "name": name, "file": str(run.path)} for name, run in runs.items()]
    print(json.dumps({"runs": listed} if len(files) > 1 else next(iter(found.values()))))


def _verified(run: RunFile, env: str | None) -> Summary:
    if run.env and not env:
        raise UserError(f"to verify games of {run.env['name']}, name their code: --env FILE.py:FACTORY")
    return {"verified": verify_text(run, env) if env else verify(run)}


def run_score(arguments: Namespace) -> None:
    if arguments.env and not arguments.verify:
        raise UserError("--env goes with --verify")
    runs = _named(arguments.files)
    verified = {name: _verified(run, arguments.env) for name, run in runs.items() if arguments.verify}
    scores = {name: score(run) | verified.get(name, {}) for name, run in runs.items()}
    if arguments.json:
        _print_json(runs, scores, arguments.files)
        return
    print_scores(scores)
    if arguments.verify:
        print(f"Verified: all {sum(one['verified'] for one in scores.values())} games replay as recorded.")


def _diagnosis(run: RunFile, unused_checks: Sequence[Check]) -> Summary:
    checks = {f"{check}, had it been on": would_fire(run, check) for check in unused_checks}
    if run.header.get("checks"):
        checks["as played"] = check_effects(run.trajectories())
    return diagnose(run) | {"unfinished": score(run)["unfinished"], "checks": checks}


def run_diagnose(arguments: Namespace) -> None:
    runs, checks = _named(arguments.files), list(map(Check.parse, arguments.check))
    found = {name: _diagnosis(run, checks) for name, run in runs.items()}
    if arguments.json:
        _print_json(runs, found, arguments.files)
        return
    first, *others = found.values()
    by_run = {name: one["all"] for name, one in found.items()}
    print_diagnosis(by_run if others else {**first["tiers"], "all": first["all"]})
    print(f"Unfinished games, left out: {', '.join(str(one['unfinished']) for one in found.values())}")
    for name, one in found.items():
        for title, effects in one["checks"].items():
            rows = [
                [check, tally["fired"], tally["false_alarms"]] for check, tally in effects["by_check"].items()
            ]
            games = f"{effects['games']} games of {name}" if others else f"{effects['games']} games"
            print_table(f"Checks in {games}: {title}", ["check", "fired", "false alarms"], rows)


def run_compare(arguments: Namespace) -> None:
    if len(arguments.files) < 2:
        raise UserError("compare needs at least two run files")
    runs = [RunFile(path) for path in arguments.files]
    comparisons = compare(runs, tiers=arguments.tiers)
    for comparison, (first, second) in zip(comparisons, combinations(runs, 2)):
        one_is_checked = bool(first.header.get("checks")) != bool(second.header.get("checks"))
        if one_is_checked and comparison["estimate"] is not None:
            bare, checked = (second, first) if first.header.get("checks") else (first, second)
            comparison["checks"] = against_bare(bare, checked, comparison["tiers"])
    if arguments.json:
        print(json.dumps({"comparisons": comparisons}))
    else:
        print_scores({str(run.path): score(run) for run in runs})
        print_comparisons(comparisons)


def run_merge(arguments: Namespace) -> None:
    merge_shards(arguments.files, arguments.out, arguments.overwrite)
    print_run(RunFile(arguments.out))


def run_dataset(arguments: Namespace) -> None:
    if arguments.out.exists():
        raise UserError(f"{arguments.out} already exists")
    keep = TraceFilter.parse(
        {key: value for key, value in vars(arguments).items() if key in TraceFilter.model_fields}
    )
    inherited = [prior for path in arguments.files for prior in recorded_exclusions(RunFile(path))]
    excluded = [*load_excluded(arguments.exclude), *inherited]
    curricula = {path: Curriculum(None, excluded, training_source(RunFile(path))) for path in arguments.files}
    counts: Counter[str] = Counter()
    dialect = DIALECTS[arguments.dialect]
    by_file = (read_traces(path, keep, curricula[path], counts, dialect=dialect) for path in arguments.files)
    dataset = message_dataset(chain.from_iterable(by_file), dialect)
    with replacing(arguments.out) as draft:
        dataset.save_to_disk(draft)
    counts.update(decisions=len(dataset), games=len(dataset.unique("game")))
    print(f"{arguments.out}: {describe(counts)}")


def run_show(arguments: Namespace) -> None:
    run, game = RunFile(arguments.file), arguments.game
    if arguments.tiers or arguments.outcome:
        if game:
            raise UserError("give a game's id, or --tiers and --outcome, not both")
        if not (game := next(matching_games(run, arguments.tiers, arguments.outcome), None)):
            raise UserError(f"{run.path} holds no such game")
    print(game_text(run, game, arguments.rules, arguments.reasoning))
