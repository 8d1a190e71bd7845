"""A study's one report, in Markdown."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from zendo_rl.eval.compare import NO_DIFFERENCE, NO_VERDICT, paired_estimate
from zendo_rl.eval.exposure import NOT_ON_RECORD, UNSEEN
from zendo_rl.eval.findings import COLUMNS
from zendo_rl.eval.intervals import Estimate, t_interval
from zendo_rl.eval.score import tiers_name
from zendo_rl.eval.seeds import across_seeds
from zendo_rl.eval.tables import percent
from zendo_rl.outputs import write_whole
from zendo_rl.study.plan import Plan
from zendo_rl.study.registration import primary_design
from zendo_rl.study.results import (
    StageResult,
    counting_experiments,
    differences_by_seed,
    gap_across_seeds,
    read_stage_result,
)

UNEQUAL_COMPUTE = 1.05

StageResults = dict[str, dict[int, StageResult]]  # by stage, then by seed
Row = dict[str, object]  # by column


def write_study_report(plan: Plan, versions: list[dict[str, Any]], out: Path) -> Path:
    registered, *amendments = versions
    results = {
        name: {seed: read_stage_result(plan, out, name, seed) for seed in plan.seeds_of(name)}
        for name in plan.evaluated
    }
    as_planned = primary_design(versions[-1]) == primary_design(registered)
    labelled = [("**primary**" if as_planned else "primary, as amended", plan.primary)]
    labelled += [("exploratory", pair) for pair in plan.exploratory]
    changes = plan.game_settings.describe_changes()
    settings = f", with {changes}" if changes else ""
    parts = [
        f"# Study: {out.name}",
        f"Plan `{registered['digest']}` was recorded at {registered['time']}, expecting to detect "
        f"{100 * registered['detectable']:.1f} points in its primary comparison. Each arm played "
        f"{plan.games:,} dev games of {tiers_name(plan.tiers)} for each seed{settings}. "
        "Intervals are 95%, over seeds and classes.",
        *map(_amendment, amendments),
        "## Comparisons",
        "Exploratory intervals are not corrected for their number.",
        _table({"": label, **_comparison_row(plan, results, *pair)} for label, pair in labelled),
        "## Arms and their starts",
        "Equal FLOPs are not equal games: GRPO skips a group with no signal, so a sparse reward buys more.",
        _table(_stage_row(plan, name, list(by_seed.values())) for name, by_seed in results.items()),
        "## Crossover",
        "Wins in %, as the mean over seeds, on the n classes that were never trained on and need no new "
        "words, or, where the history has gaps, that are not on record. "
        "A reading is given where every seed has it.",
        _table(
            row for name, by_seed in results.items() for row in _crossover_rows(name, list(by_seed.values()))
        ),
    ]
    write_whole(out / "report.md", "\n\n".join(parts) + "\n")
    return out / "report.md"


def _amendment(version: dict[str, Any]) -> str:
    return "\n- ".join([f"**Amendment** `{version['digest']}`, at {version['time']}:\n", *version["changes"]])


def _comparison_row(plan: Plan, results: StageResults, first: str, second: str) -> Row:
    seeds = plan.seeds_of(first, second)
    before, after = ([results[name][seed] for seed in seeds] for name in (first, second))
    by_seed = differences_by_seed(plan, before, after)
    difference = across_seeds(by_seed) if by_seed else None
    interval = difference and t_interval(difference)
    verdict = NO_DIFFERENCE if difference else NO_VERDICT
    if interval and not interval[0] <= 0 <= interval[1]:
        verdict = f"{second if interval[0] > 0 else first} is better"
    # Budgets are equal, but `max_steps` can end an arm sooner, and its last step can overrun.
    spent = sum(one.flops for one in after) / sum(one.flops for one in before)
    if max(spent, 1 / spent) > UNEQUAL_COMPUTE:
        verdict += f"; unequal compute: {second} had {spent:.2f} times the FLOPs"
    return {
        "Arms": f"{second} - {first}",
        "Seeds": len(seeds),
        "Difference, points": _signed(difference),
        "Verdict": verdict,
        "Difference, experiments": _more_experiments(plan, before, after),
    }


def _more_experiments(plan: Plan, before: list[StageResult], after: list[StageResult]) -> str:
    first, second = (list(map(counting_experiments, results)) for results in (before, after))
    if not (by_seed := differences_by_seed(plan, first, second)):
        return "-"
    found = across_seeds(by_seed)
    interval = ", ".join(f"{end:+.1f}" for end in t_interval(found) or ()) or "no interval"
    return f"{found.estimate:+.1f} [{interval}]"


def _stage_row(plan: Plan, name: str, results: list[StageResult]) -> Row:
    by_seed, dev = differences_by_seed(plan, None, results), [result.sets["dev"] for result in results]
    wins = across_seeds(by_seed) if by_seed else None
    interval = [min(1, max(0, end)) for end in (wins and t_interval(wins)) or ()]
    return {
        "Stage": name,
        "From": plan.start_of(name) or "",
        "Wins, %": percent({"estimate": wins and wins.estimate, "ci": interval})
        if wins
        else _bounds(plan, dev),
        "By seed": ", ".join(_points([paired_estimate(seed).estimate]) for seed in by_seed or ()),
        "Experiments": _mean([one["behaviour"]["experiments"] for one in dev]),
        "Alive at stop": _mean([one["behaviour"]["alive_at_stop"] for one in dev]),
        "No submission, %": _points([one["behaviour"]["never_submit"] for one in dev]),
        "Cut replies, %": _points([one["behaviour"].get("cut") for one in dev]),
        "Out of context": _mean([one["score"]["out_of_context"] for one in dev]),
        "Seen less unseen": _signed(gap_across_seeds([one["gap"] for one in dev])),
        "FLOPs": f"{fmean(result.flops for result in results):.2e}",
        "Games played or collected": f"{fmean(result.games for result in results):,.0f}",
    }


def _bounds(plan: Plan, dev: list[dict[str, Any]]) -> str:
    tiers = [one["score"]["tiers"][tier]["bounds"] for one in dev for tier in plan.tiers]
    return percent({"withheld": NO_VERDICT, "bounds": [fmean(ends) for ends in zip(*tiers)]})


def _crossover_rows(name: str, results: list[StageResult]) -> Iterable[Row]:
    for games in results[0].sets:
        played = [result.sets[games] for result in results]
        exposure = NOT_ON_RECORD if any(NOT_ON_RECORD in one["parts"] for one in played) else UNSEEN
        parts = [one["parts"][exposure] for one in played if exposure in one["parts"]]
        if parts:
            conditions = [part["conditions"] for part in parts]
            agreed = [found for found in parts[0]["reading"] if all(found in p["reading"] for p in parts)]
            yield {
                "Stage": name,
                "Games": f"{games} (held out)" if all(one["held_out"] for one in played) else games,
                "Classes": exposure,
                "n": round(fmean(one["own"]["classes"] for one in conditions)),
                **{column: _points([one[column]["estimate"] for one in conditions]) for column in COLUMNS},
                "Reading": "; ".join(agreed) or "the seeds disagree",
            }


def _table(rows: Iterable[Row]) -> str:
    if not (rows := list(rows)):
        return "None."
    lines = [rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def _signed(found: Estimate | None) -> str:
    return percent({"estimate": found and found.estimate, "ci": found and t_interval(found)}, signed=True)


def _mean(values: Sequence[Any]) -> str:
    return "-" if None in values else f"{fmean(values):.1f}"


def _points(values: Sequence[Any]) -> str:
    return _mean([None if value is None else 100 * value for value in values])
