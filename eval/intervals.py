"""95% intervals that count the class, not the game, as the unit. These are ZendoBench's."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from scipy.special import betaincinv, stdtrit

SMALLEST_STRATUM = 5

Interval = tuple[float, float]
ByFamily = Mapping[str, Sequence[float] | Counter[float]]  # one value a class, listed or counted


class Estimate(NamedTuple):
    estimate: float
    se: float
    df: float | None  # None when se is 0


def t_quantile(df: float, level: float = 0.975) -> float:
    return float(stdtrit(math.floor(df + 1e-9), level))


def satterthwaite(estimate: float, parts: Sequence[tuple[float, float]]) -> Estimate:
    """From each independent part's variance and degrees of freedom."""
    parts = [(variance, df) for variance, df in parts if variance > 1e-24]
    variance = sum(part for part, _ in parts)
    df = variance**2 / sum(part**2 / df for part, df in parts) if parts else None
    return Estimate(estimate, math.sqrt(variance), df)


def stratified_mean(by_family: ByFamily) -> Estimate:
    families = [Counter(by_family[name]) for name in sorted(by_family)]
    strata = [values for values in families if values.total() >= SMALLEST_STRATUM]
    pooled = Counter(v for values in families if values.total() < SMALLEST_STRATUM for v in values.elements())
    if pooled.total() == 1 and strata:
        min(strata, key=Counter.total).update(pooled)
    elif pooled:
        strata.append(pooled)
    classes = sum(map(Counter.total, strata))
    parts = [(s.total() * _variance(s) / classes**2, s.total() - 1) for s in strata if s.total() > 1]
    return satterthwaite(math.fsum(v * count for s in strata for v, count in s.items()) / classes, parts)


def _variance(values: Counter[float]) -> float:
    mean = math.fsum(value * count for value, count in values.items()) / values.total()
    return math.fsum((value - mean) ** 2 * count for value, count in values.items()) / (values.total() - 1)


def mean_of_tiers(tiers: Sequence[Estimate]) -> Estimate:
    parts = [((tier.se / len(tiers)) ** 2, tier.df) for tier in tiers if tier.df]
    return satterthwaite(math.fsum(tier.estimate for tier in tiers) / len(tiers), parts)


def effective_size(rate: Estimate, games: int, classes: int) -> float:
    if rate.df is None:
        return classes
    size = min(games, rate.estimate * (1 - rate.estimate) / rate.se**2)
    return size * min(1, (t_quantile(classes - 1) / t_quantile(rate.df)) ** 2)


def korn_graubard(rate: Estimate, games: int, classes: int) -> Interval:
    size = effective_size(rate, games, classes)
    wins = rate.estimate * size
    low = float(betaincinv(wins, size - wins + 1, 0.025)) if rate.estimate > 0 else 0.0
    high = float(betaincinv(wins + 1, size - wins, 0.975)) if rate.estimate < 1 else 1.0
    return low, high


def mover(tiers: Sequence[tuple[float, Interval]]) -> Interval:
    """For the equal-weight mean of tiers, from each one's estimate and interval."""
    mean = math.fsum(estimate for estimate, _ in tiers) / len(tiers)
    below = math.hypot(*(estimate - low for estimate, (low, _) in tiers))
    above = math.hypot(*(high - estimate for estimate, (_, high) in tiers))
    return max(0.0, mean - below / len(tiers)), min(1.0, mean + above / len(tiers))


def mover_difference(first: tuple[float, Interval], second: tuple[float, Interval]) -> Interval:
    """For the first rate less the second, where they are independent."""
    (a, (a_low, a_high)), (b, (b_low, b_high)) = first, second
    return a - b - math.hypot(a - a_low, b_high - b), a - b + math.hypot(a_high - a, b - b_low)


def t_interval(difference: Estimate) -> Interval | None:
    if difference.df is None:
        return None
    margin = t_quantile(difference.df) * difference.se
    return difference.estimate - margin, difference.estimate + margin
