"""Win rates with their intervals."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from zendo_rl.eval.intervals import Estimate, korn_graubard, mean_of_tiers, mover, stratified_mean
from zendo_rl.game.episode import Episode, RuleClass
from zendo_rl.game.prior import TIERS
from zendo_rl.rollout.records import Record
from zendo_rl.rollout.runfile import RunFile

HEADLINE_TIERS = TIERS[1:]  # T1 is diagnostic
CATALOGUE_TIERS = ("T2", "T3", "T4")  # the part that matches ZendoBench's catalogue
MAX_UNFINISHED = 0.05

Summary = dict[str, Any]


class Result(NamedTuple):
    """All that scoring keeps of a game."""

    tier: str
    family: str
    rule: str
    value: float | None  # 1 for a win, or a chance of one; None if unfinished

    @staticmethod
    def of_class(hidden: RuleClass, value: float | None) -> Result:
        return Result(hidden.tier, hidden.family, hidden.rule, value)

    @staticmethod
    def of_episode(episode: Episode) -> Result:
        return Result.of_class(episode.game.hidden, _VALUES[episode.outcome])

    @staticmethod
    def of_record(record: Record) -> Result:
        return Result(record["tier"], record["family"], record["rule"], _VALUES[record["outcome"]])


_VALUES = {"win": 1.0, "loss": 0.0, "unfinished": None}


def class_means(results: Iterable[Result]) -> dict[str, list[float]]:
    """By family."""
    by_class = defaultdict(list)
    for result in results:
        if result.value is not None:
            by_class[result.family, result.rule].append(result.value)
    by_family = defaultdict(list)
    for (family, _), values in sorted(by_class.items()):
        by_family[family].append(fmean(values))
    return by_family


def rate(results: Sequence[Result]) -> Summary:
    """The mean over classes, as one tier."""
    means = class_means(results)
    scored, classes = sum(result.value is not None for result in results), sum(map(len, means.values()))
    counts = {"scored": scored, "classes": classes, "unfinished": len(results) - scored}
    if not scored:
        return {"estimate": None, "ci": None, **counts}
    estimate = stratified_mean(means)
    return {**estimate._asdict(), "ci": korn_graubard(estimate, scored, classes), **counts}


def withheld_if_unfinished(summary: Summary, counts: Summary | None = None) -> Summary:
    """Games that end early are not a fair sample of the rest. By default it goes by its own counts."""
    counts = counts or summary
    if counts["unfinished"] > MAX_UNFINISHED * (counts["unfinished"] + counts["scored"]):
        reason = f"over {MAX_UNFINISHED:.0%} of the games are unfinished"
        return summary | {"estimate": None, "ci": None, "se": None, "df": None, "withheld": reason}
    return summary


def headline_tiers(header: Record, tiers: Iterable[str]) -> list[str] | None:
    """The tiers to weigh equally, or None where all classes count equally, as for a prior."""
    return None if "prior" in header else [tier for tier in HEADLINE_TIERS if tier in tiers] or None


def tiers_name(tiers: Sequence[str] | None) -> str:
    if not tiers:
        return "all classes"
    return (
        f"{tiers[0]}-{tiers[-1]}"
        if len(tiers) > 2 and ",".join(tiers) in ",".join(TIERS)
        else "+".join(tiers)
    )


def summarise(results: Sequence[Result], header: Record) -> Summary:
    planned = header.get("games", {})
    by_tier: dict[str, list[Result]] = {tier: [] for tier in planned.get("by_tier", {})}
    for result in results:
        by_tier.setdefault(result.tier, []).append(result)
    tiers = {tier: rate(by_tier[tier]) for tier in sorted(by_tier)}
    never_played = Counter(planned.get("by_tier", {})) - Counter(result.tier for result in results)
    for tier, count in never_played.items():
        tiers[tier]["unfinished"] += count
    scored = sum(tier["scored"] for tier in tiers.values())
    whole_run = {"scored": scored, "unfinished": max(planned.get("count", 0), len(results)) - scored}

    def combined(names: Sequence[str] | None) -> Summary:
        summary = _equal_tiers([tiers[name] for name in names]) if names else rate(results)
        own = {count: sum(tiers[name][count] for name in names or tiers) for count in whole_run}
        summary |= {"over": tiers_name(names), **own}
        # Unfinished games count against a figure both within its own tiers and over the whole run.
        return withheld_if_unfinished(withheld_if_unfinished(summary), whole_run)

    summary: Summary = {
        "player": header.get("player"),
        "tiers": tiers,
        "headline": combined(headline_tiers(header, tiers)),
    }
    if "prior" not in header and all(tier in tiers for tier in CATALOGUE_TIERS):
        summary["t2_t4"] = combined(CATALOGUE_TIERS)
    about: Summary = {
        key: header[key] for key in ("trained_classes", "sampling", "backend", "checks") if key in header
    }
    return summary | {"games": planned.get("set"), **whole_run, **about}


def _equal_tiers(tiers: list[Summary]) -> Summary:
    if any(tier["estimate"] is None for tier in tiers):
        return {"estimate": None, "ci": None, "withheld": "a tier has no finished game"}
    mean = mean_of_tiers([Estimate(tier["estimate"], tier["se"], tier["df"]) for tier in tiers])
    return {**mean._asdict(), "ci": mover([(tier["estimate"], tier["ci"]) for tier in tiers])}


def score(run: RunFile) -> Summary:
    return summarise([Result.of_record(record) for record in run.records()], run.header)
