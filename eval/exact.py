"""Exact paired tests, all two-sided, and Holm's correction."""

from collections import Counter
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from scipy.special import bdtr, gammaln, ndtr

MAX_EXACT_RANKS = 1000  # the exact signed-rank distribution has as many entries as the square of this


def sign_test(better: int, worse: int) -> float:
    """On discordant pairs of games, this is McNemar's exact test."""
    return min(1.0, 2 * float(bdtr(min(better, worse), better + worse, 0.5))) if better + worse else 1.0


def wilcoxon(differences: Sequence[Fraction]) -> float:
    """The signed-rank test. Fractions tie exactly, and SciPy's is not exact with ties.

    Past MAX_EXACT_RANKS differences that aren't zero, it is the normal approximation.
    """
    ties = Counter(abs(difference) for difference in differences if difference)
    positive = Counter(difference for difference in differences if difference > 0)
    groups = []  # twice the shared rank, and how many have it
    observed = ranked = 0
    for size, count in sorted(ties.items()):
        groups.append((twice_rank := 2 * ranked + count + 1, count))
        ranked += count
        observed += twice_rank * positive[size]
    largest = ranked * (ranked + 1)
    if ranked > MAX_EXACT_RANKS:
        spread = sum(twice_rank**2 * count for twice_rank, count in groups) ** 0.5 / 2
        return 2 * float(ndtr(-abs(observed - largest / 2) / spread))
    chances = np.zeros(largest + 1)
    chances[0] = 1
    for twice_rank, count in groups:
        heads = np.arange(count + 1)
        ways = np.exp(
            gammaln(count + 1) - gammaln(heads + 1) - gammaln(count - heads + 1) - count * np.log(2)
        )
        sums = np.flatnonzero(chances)
        before, chances = chances[sums], np.zeros(largest + 1)
        for added, way in zip(twice_rank * heads, ways):
            chances[sums + added] += before * way
    return min(1.0, 2 * float(min(chances[: observed + 1].sum(), chances[observed:].sum())))


def holm(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1).tolist()
