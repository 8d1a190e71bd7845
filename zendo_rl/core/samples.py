"""Measures of play, before they are summarised."""

from collections import defaultdict
from collections.abc import Iterable

Samples = dict[str, list[float]]  # for each measure, a value for every game or move that it applies to


def pooled(samples: Iterable[Samples]) -> Samples:
    together: Samples = defaultdict(list)
    for one in samples:
        for name, values in one.items():
            together[name] += values
    return together
