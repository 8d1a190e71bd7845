"""What the tables, the figures and the page are made from: players, on sets of games."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import Any

from zendo_rl.errors import UserError
from zendo_rl.eval.compare import Played, judge, measure, paired_games
from zendo_rl.eval.diagnose import diagnose
from zendo_rl.eval.losses import Ending, endings
from zendo_rl.eval.score import Result, Summary, headline_tiers, headline_weights, score
from zendo_rl.eval.seeds import judge_over_seeds, rate_over_seeds
from zendo_rl.rollout.runfile import RunFile


@dataclass
class Scored:
    """One run file. Each figure is worked out when it is first asked for."""

    label: str
    run: RunFile
    checkpoint: Path | None = None
    evaluated: Summary = field(default_factory=dict)  # what `eval` stored of it

    @cached_property
    def score(self) -> Summary:
        return score(self.run)

    @cached_property
    def played(self) -> Played:
        return Played(self.label, self.run)

    @cached_property
    def behaviour(self) -> Summary:
        return {} if self.run.env else self.evaluated.get("behaviour") or diagnose(self.run)["all"]

    @cached_property
    def endings(self) -> dict[str, Ending]:
        return dict(endings(self.run))

    @cached_property
    def weights(self) -> list[float]:
        return headline_weights([ending.result for ending in self.endings.values()], self.run.header)

    def losses_to(self, other: Scored, counts: Callable[[Ending], bool]) -> dict[str, Result]:
        """Its results, with 1 for each game that it lost in such a way while the other won."""
        return {
            id: ending.result._replace(value=float(counts(ending) and other.endings[id].outcome == "win"))
            for id, ending in self.endings.items()
            if id in other.endings and "unfinished" not in (ending.outcome, other.endings[id].outcome)
        }


@dataclass
class Entry:
    """One player on one set of games. A setting of a sweep has a run for each training seed."""

    name: str
    runs: list[Scored]
    about: Summary = field(default_factory=dict)  # what `eval` stored of the player

    @property
    def first(self) -> Scored:
        return self.runs[0]

    @property
    def played(self) -> list[Played]:
        return [run.played for run in self.runs]

    @property
    def tiers(self) -> list[str] | None:
        """Of its headline."""
        return headline_tiers(self.first.run.header, self.first.score["tiers"])

    def rate(self, pick: Callable[[Summary], Summary | None], tiers: Sequence[str] | None) -> Summary | None:
        """`pick` finds the rate over these tiers in a score."""
        rates = [rate for run in self.runs if (rate := pick(run.score))]
        if len(rates) <= 1:
            return next(iter(rates), None)
        return rate_over_seeds(rates, [run.played.results for run in self.runs], tiers)

    @cached_property
    def headline(self) -> Summary:
        return self.rate(lambda summary: summary["headline"], self.tiers) or {}

    def tier_rate(self, tier: str) -> Summary | None:
        return self.rate(lambda summary: summary["tiers"].get(tier), [tier])

    def share(self, counts: Callable[[Ending], bool]) -> float | None:
        """Of its games, weighed as the headline weighs them."""
        if self.headline["estimate"] is None:
            return None
        return fmean(
            sum(weight for ending, weight in zip(run.endings.values(), run.weights) if counts(ending))
            for run in self.runs
        )

    def measure(self, name: str) -> float | None:
        values = [value for run in self.runs if (value := run.behaviour.get(name)) is not None]
        return fmean(values) if len(values) == len(self.runs) else None


Sets = Mapping[str, Sequence[Entry]]  # those of a set played the very same games


@dataclass
class Results:
    main: Sets
    priors: Sets = field(default_factory=dict)  # the other rules that `eval` tried the same players on

    @property
    def sets(self) -> Sets:
        return {**self.main, **self.priors}

    @property
    def entries(self) -> list[Entry]:
        return [entry for entries in self.main.values() for entry in entries]

    @property
    def has_seeds(self) -> bool:
        return any(len(entry.runs) > 1 for entry in self.entries)

    @property
    def has_zendo(self) -> bool:
        return any(not entry.first.run.env for entry in self.entries)

    @cached_property
    def comparisons(self) -> list[Summary]:
        return self._judged(self.main)

    @cached_property
    def prior_comparisons(self) -> list[Summary]:
        return self._judged(self.priors)

    def _judged(self, sets: Sets) -> list[Summary]:
        """One family for Holm's correction."""
        listed = list(pairs(sets))
        if self.has_seeds:
            found = judge_over_seeds(
                [(a.played, b.played, {"first": a.name, "second": b.name}) for _, a, b in listed]
            )
        else:
            found = judge([measure(first.first.played, second.first.played) for _, first, second in listed])
        return [{"set": name, **one} for (name, *_), one in zip(listed, found)]


def pairs(sets: Sets) -> Iterator[tuple[str, Entry, Entry]]:
    return ((name, *pair) for name, entries in sets.items() for pair in combinations(entries, 2))


def by_games(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """Players go together only where `compare` would take them."""
    groups: list[list[Entry]] = []
    for entry in entries:
        if group := next((g for g in groups if all(_comparable(other, entry) for other in g)), None):
            group.append(entry)
        else:
            groups.append([entry])
    names = [_set_name(group[0].first) for group in groups]
    return {
        name if names.count(name) == 1 else f"{name}, set {number}": group
        for number, (name, group) in enumerate(zip(names, groups), 1)
    }


def _comparable(first: Entry, second: Entry) -> bool:
    try:
        paired_games(first.first.played, second.first.played)
    except UserError:
        return False
    return True


def _set_name(scored: Scored) -> str:
    header: dict[str, Any] = scored.run.header
    name = header.get("prior", {}).get("name") or header.get("games", {}).get("set") or "games"
    return ", ".join(filter(None, [scored.score.get("env"), str(name), scored.score.get("changed_settings")]))
