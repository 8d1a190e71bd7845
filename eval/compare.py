"""Paired comparisons of runs on the same games."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from fractions import Fraction
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from zendo_rl.core.seeding import digest
from zendo_rl.errors import UserError
from zendo_rl.eval.exact import holm, sign_test, wilcoxon
from zendo_rl.eval.intervals import Estimate, mean_of_tiers, stratified_mean, t_interval, t_quantile
from zendo_rl.eval.score import Result, Summary, combined_rate, headline_tiers, tier_rates, tiers_name
from zendo_rl.rollout.runfile import RunFile, differing

ALPHA, POWER = 0.05, 0.8
BOOTSTRAP_DRAWS = 4000
NO_DIFFERENCE = "no measured difference"
NO_VERDICT = "withheld: too many games are unfinished"
_CONDITIONS = ("backend", "sampling", "precision", "dialect", "instructions", "checks", "seed")
_FIGURES = (
    *("estimate", "se", "df", "ci", "classes", "games", "p", "p_holm", "detectable", "fragility"),
    *("wilcoxon_p", "sign", "mcnemar_p", "bootstrap_ci"),
)


class Difference(NamedTuple):
    """Of one class's win rate: the second run's less the first's."""

    tier: str
    family: str
    value: Fraction
    games: int


Measured = tuple[Summary, list[Difference]]  # what was compared, and how it differs


class _Tally:
    """Differences by tier, family and value, so that a test costs no more for more classes."""

    def __init__(self, differences: Sequence[Difference]) -> None:
        self._by_tier: dict[str, dict[str, Counter[float]]] = defaultdict(lambda: defaultdict(Counter))
        self.better = self.worse = 0
        for difference in differences:
            self.add(difference, 1)

    def add(self, difference: Difference, count: int) -> None:
        self._by_tier[difference.tier][difference.family][float(difference.value)] += count
        self.better += count * (difference.value > 0)
        self.worse += count * (difference.value < 0)

    def estimate(self) -> Estimate:
        tiers = [
            families for families in self._by_tier.values() if any(map(Counter.total, families.values()))
        ]
        return mean_of_tiers(list(map(stratified_mean, tiers)))

    def p_value(self) -> float:
        return p_of(self.estimate(), self.better, self.worse)


def p_of(difference: Estimate, better: int, worse: int) -> float:
    """From its interval. Where nothing varies there is none, and the sign test on the classes stands in."""
    estimate, se, df = difference
    if df is None:
        return sign_test(better, worse) if estimate else 1.0
    return 2 * float(stdtr(math.floor(df + 1e-9), -abs(estimate) / se))


def paired_estimate(differences: Sequence[Difference]) -> Estimate:
    return _Tally(differences).estimate()


def _signs(differences: Sequence[Difference]) -> tuple[int, int]:
    tally = _Tally(differences)
    return tally.better, tally.worse


def p_value(differences: Sequence[Difference]) -> float:
    return _Tally(differences).p_value()


def class_differences(
    pairs: Sequence[tuple[Result, Result]], tiers: Sequence[str] | None
) -> list[Difference]:
    """With no tiers named, all classes count as one tier."""
    by_class = defaultdict(list)
    for first, second in pairs:
        if first.value is not None and second.value is not None and (not tiers or first.tier in tiers):
            by_class[first.tier if tiers else "", first.family, first.rule].append(
                Fraction(second.value - first.value)
            )
    return [
        Difference(t, f, sum(v, Fraction()) / len(v), len(v)) for (t, f, _), v in sorted(by_class.items())
    ]


def fragility(differences: Sequence[Difference], alpha: float) -> int | None:
    """How many classes must be dropped to change the verdict, taking the most telling first."""
    left = _Tally(differences)
    significant, direction = left.p_value() < alpha, math.copysign(1, left.estimate().estimate)
    sizes = Counter(d.tier for d in differences)
    pull = direction * (-1 if significant else 1)
    ranked = sorted(differences, key=lambda d: pull * d.value / sizes[d.tier])
    for dropped in range(1, sum(pull * d.value < 0 for d in ranked) + 1):
        left.add(ranked[dropped - 1], -1)
        if dropped == len(ranked) or (left.p_value() < alpha) != significant:
            return dropped
    return None


def _bootstrap(differences: Sequence[Difference]) -> tuple[float, float] | None:
    rng, tiers = np.random.default_rng(0), sorted({d.tier for d in differences})
    means = np.zeros(BOOTSTRAP_DRAWS)
    for tier in tiers:
        values, counts = np.unique(
            [float(d.value) for d in differences if d.tier == tier], return_counts=True
        )
        means += rng.multinomial(counts.sum(), counts / counts.sum(), BOOTSTRAP_DRAWS) @ values / counts.sum()
    low, high = np.quantile(means / len(tiers), [ALPHA / 2, 1 - ALPHA / 2]).tolist()
    return (low, high) if high - low > 1e-12 else None


class Played:
    """A run, read once for all the pairs that it is in."""

    def __init__(self, name: str, run: RunFile) -> None:
        self.name, self.run = name, run
        # Keyed by all that makes a game the same game.
        self.results = {
            digest(
                r["id"], r["rule"], r["tier"], r["family"], r.get("seeds"), run.worlds.get(r["tier"])
            ): Result.of_record(r)
            for r in run.records()
        }


def paired_games(one: Played, other: Played) -> tuple[list[tuple[Result, Result]], int]:
    """The games that both finished, and how many were planned."""
    first, second = one.run, other.run
    a, b = one.results, other.results
    if first.env != second.env:
        raise UserError(f"{first.path} and {second.path} are runs of different envs, or of an edited one")
    if difference := differing(first.settings._asdict(), second.settings._asdict()):
        raise UserError(f"{first.path} and {second.path} differ in game settings ({difference})")
    if any(first.worlds.get(result.tier) != second.worlds.get(result.tier) for result in a.values()):
        raise UserError(f"{first.path} and {second.path} are in different worlds")
    sets = first.header.get("games"), second.header.get("games")
    planned = (sets[0] or {}).get("count", len(a))
    # Runs of one set may each lack some of its games; otherwise they must hold the very same ones.
    same_set = sets[0] == sets[1] if all(sets) else a.keys() == b.keys()
    if not same_set or len(a.keys() | b.keys()) > planned:
        raise UserError(f"{first.path} and {second.path} are runs on different games")
    pairs = [(a[key], b[key]) for key in a if key in b and None not in (a[key].value, b[key].value)]
    return pairs, planned


def measure(first: Played, second: Played, tiers: Sequence[str] | None = None) -> Measured:
    pairs, planned = paired_games(first, second)
    played = tier_rates(list(first.results.values()), first.run.header).keys()
    if missing := set(tiers or ()) - played:
        raise UserError(f"these runs have no game of tier {min(missing)}")
    over = tiers or headline_tiers(first.run.header, played)
    before, after = (combined_rate(list(p.results.values()), p.run.header, over) for p in (first, second))
    conditions = {key: [first.run.header.get(key), second.run.header.get(key)] for key in _CONDITIONS}
    about = {
        "first": first.name,
        "second": second.name,
        "over": tiers_name(over),
        "tiers": over,
        "bounds": (after["bounds"][0] - before["bounds"][1], after["bounds"][1] - before["bounds"][0]),
        "unpaired_games": planned - len(pairs),
        "conditions": {key: values for key, values in conditions.items() if values[0] != values[1]},
    }
    if reason := before.get("withheld") or after.get("withheld"):
        return about | {"withheld": reason}, []
    return about, class_differences(pairs, over)


def compare(runs: Sequence[RunFile], tiers: Sequence[str] | None = None) -> list[Summary]:
    """Every pair of runs, with Holm's correction across them."""
    played = [Played(str(run.path), run) for run in runs]
    return judge([measure(first, second, tiers) for first, second in combinations(played, 2)])


def verdict(about: Summary, difference: float, p_holm: float) -> str:
    low, high = about["bounds"]
    if p_holm >= ALPHA:
        return NO_DIFFERENCE
    if about["unpaired_games"] and low <= 0 <= high:
        return NO_VERDICT
    return f"{about['second' if difference > 0 else 'first']} is better"


def winner(comparison: Summary) -> str | None:
    if comparison["verdict"] in (NO_DIFFERENCE, NO_VERDICT):
        return None
    return comparison["second" if comparison["estimate"] > 0 else "first"]


def judge(measured: Sequence[Measured]) -> list[Summary]:
    """Each comparison's description, with its verdict and the tests beside it."""
    p_values = [p_value(differences) if differences else 1.0 for _, differences in measured]
    comparisons = []
    for (about, differences), p, adjusted in zip(measured, p_values, holm(p_values)):
        if not differences:
            comparisons.append(about | dict.fromkeys(_FIGURES) | {"verdict": NO_VERDICT})
            continue
        estimate, signs = paired_estimate(differences), _signs(differences)
        alpha = ALPHA / sum(other >= p for other in p_values)  # Holm's threshold at this rank
        reach = (
            t_quantile(estimate.df, 1 - alpha / 2) + t_quantile(estimate.df, POWER) if estimate.df else None
        )
        comparisons.append(
            about
            | estimate._asdict()
            | {
                "ci": t_interval(estimate),
                "classes": len(differences),
                "games": sum(difference.games for difference in differences),
                "p": p,
                "p_holm": adjusted,
                "verdict": verdict(about, estimate.estimate, adjusted),
                "detectable": reach and reach * estimate.se,
                "fragility": fragility(differences, alpha) if (p < alpha) == (adjusted < ALPHA) else None,
                "wilcoxon_p": wilcoxon([difference.value for difference in differences]),
                "sign": {"better": signs[0], "worse": signs[1], "p": sign_test(*signs)},
                "mcnemar_p": sign_test(*signs) if all(d.games == 1 for d in differences) else None,
                "bootstrap_ci": _bootstrap(differences),
            }
        )
    return comparisons
