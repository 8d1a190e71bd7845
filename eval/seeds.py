"""Rates and differences over training seeds as well as over classes."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, variance

from zendo_rl.eval.compare import (
    NO_VERDICT,
    Difference,
    Played,
    class_differences,
    measure,
    p_of,
    paired_estimate,
    verdict,
)
from zendo_rl.eval.exact import holm
from zendo_rl.eval.intervals import Estimate, satterthwaite, t_interval
from zendo_rl.eval.score import Result, Summary, combined_rate

BySeed = Sequence[Mapping[str, Result]]  # each seed's results, by game


def across_seeds(by_seed: Sequence[Sequence[Difference]]) -> Estimate:
    """The variance between classes of the mean over seeds, plus the variance between the seeds' means.

    The interaction of the two is counted twice, so the interval errs on the wide side.
    """
    if len(by_seed) == 1:
        return paired_estimate(by_seed[0])
    estimate, se, df = paired_estimate(_averaged(by_seed))
    means = [paired_estimate(seed).estimate for seed in by_seed]
    return satterthwaite(estimate, [(se**2, df or math.inf), between_seeds(means)])


def _averaged(by_seed: Sequence[Sequence[Difference]]) -> list[Difference]:
    return [
        same[0]._replace(value=sum(d.value for d in same) / len(same)) for same in zip(*by_seed, strict=True)
    ]


def between_seeds(means: Sequence[float]) -> tuple[float, float]:
    return variance(means) / len(means), len(means) - 1


def _finished_by_all(runs: BySeed) -> list[str]:
    return [id for id in runs[0] if all(id in run and run[id].value is not None for run in runs)]


def paired_by_seed(
    first: BySeed | None, second: BySeed, tiers: Sequence[str] | None
) -> list[list[Difference]]:
    """The second less the first, or less nothing, on the games that every run finished."""
    ids, by_seed = _finished_by_all([*(first or ()), *second]), []
    for position, results in enumerate(second):
        after = [results[id] for id in ids]
        before = [first[position][id] for id in ids] if first else [r._replace(value=0.0) for r in after]
        by_seed.append(class_differences(list(zip(before, after)), tiers))
    return by_seed


def _mean_bounds(summaries: Sequence[Summary]) -> list[float]:
    return [fmean(ends) for ends in zip(*(summary["bounds"] for summary in summaries))]


def rate_over_seeds(rates: Sequence[Summary], results: BySeed, tiers: Sequence[str] | None) -> Summary:
    """`rates` are each seed's own. The interval is never narrower than the classes alone would make it."""
    if withheld := next((rate for rate in rates if "withheld" in rate), None):
        return withheld | {"bounds": _mean_bounds(rates)}
    over_seeds = across_seeds(paired_by_seed(None, results, tiers))
    means = [
        results[0][id]._replace(value=fmean(run[id].value or 0 for run in results))
        for id in _finished_by_all(results)
    ]
    ends = *combined_rate(means, {}, tiers)["ci"], *(t_interval(over_seeds) or ())
    return {"estimate": over_seeds.estimate, "ci": (max(0.0, min(ends)), min(1.0, max(ends)))}


def judge_over_seeds(pairs: Sequence[tuple[Sequence[Played], Sequence[Played], Summary]]) -> list[Summary]:
    """Each pair has its two players' runs, seed by seed, and their names as `first` and `second`."""
    found = [_difference(*pair) for pair in pairs]
    for one, p_holm in zip(found, holm([one.get("p", 1.0) for one in found])):
        if "p" in one:
            one |= {"p_holm": p_holm, "verdict": verdict(one, one["estimate"], p_holm)}
    return found


def _difference(first: Sequence[Played], second: Sequence[Played], names: Summary) -> Summary:
    each = [measure(*pair)[0] for pair in zip(first, second, strict=True)]
    unpaired = sum(one["unpaired_games"] for one in each)
    about: Summary = each[0] | names | {"bounds": _mean_bounds(each), "unpaired_games": unpaired}
    if withheld := next((one["withheld"] for one in each if "withheld" in one), None):
        return (
            about
            | dict.fromkeys(("estimate", "ci", "p_holm"))
            | {"withheld": withheld, "verdict": NO_VERDICT}
        )
    by_seed = paired_by_seed([run.results for run in first], [run.results for run in second], about["tiers"])
    estimate, values = across_seeds(by_seed), [d.value for d in _averaged(by_seed)]
    p = p_of(estimate, sum(value > 0 for value in values), sum(value < 0 for value in values))
    return about | estimate._asdict() | {"ci": t_interval(estimate), "p": p}
