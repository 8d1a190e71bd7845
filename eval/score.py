"""Win rates with their intervals."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from zendo_rl.core.records import Record
from zendo_rl.core.trajectory import OUT_OF_CONTEXT
from zendo_rl.eval.calls import run_usage
from zendo_rl.eval.intervals import Estimate, korn_graubard, mean_of_tiers, mover, stratified_mean
from zendo_rl.game.env import ZendoTrajectory
from zendo_rl.game.prior import TIERS
from zendo_rl.game.rules import RuleClass
from zendo_rl.game.settings import GameSettings
from zendo_rl.rollout.runfile import RunFile, run_name

HEADLINE_TIERS = TIERS[1:]  # T1 is diagnostic
CATALOGUE_TIERS = ("T2", "T3", "T4")  # the part that matches ZendoBench's catalogue
MAX_SWAY = 0.01  # how far unfinished games may be able to move a rate that is still given
WITHHELD = "unfinished games could move it by over a point"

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
    def of_trajectory(trajectory: ZendoTrajectory) -> Result:
        return Result.of_class(trajectory.game.hidden, _VALUES[trajectory.outcome])

    @staticmethod
    def of_record(record: Record) -> Result:
        return Result(record["tier"], record["family"], record["rule"], _VALUES[record["outcome"]])


_VALUES = {"win": 1.0, "loss": 0.0, "unfinished": None}
_NO_ESTIMATE: Summary = {"estimate": None, "se": None, "df": None, "ci": None, "withheld": WITHHELD}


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


def bounds(results: Sequence[Result], unplayed: int = 0) -> tuple[float, float]:
    """The mean over classes if every game without a result were lost, and if every one were won."""
    by_class: dict[tuple[str, str], list[float | None]] = defaultdict(list)
    for result in results:
        by_class[result.family, result.rule].append(result.value)
    classes = list(by_class.values())
    # An unplayed game's class is not recorded. Where the set may deal its classes equally often, it fills
    # a gap. Otherwise it is a class of its own, which is where it weighs most.
    copies = max(map(len, classes), default=1)
    gaps = sum(copies - len(values) for values in classes)
    if gaps <= unplayed:
        classes = [values + [None] * (copies - len(values)) for values in classes]
        classes += [[None]] * math.ceil((unplayed - gaps) / copies)
    else:
        classes += [[None]] * unplayed

    def mean(guess: float) -> float:
        means = [fmean(guess if value is None else value for value in values) for values in classes]
        return fmean(means or [guess])

    return mean(0.0), mean(1.0)


def rate(results: Sequence[Result], unplayed: int = 0) -> Summary:
    """The mean over classes, as one tier. Games that end early are not a fair sample of the rest."""
    means = class_means(results)
    scored, classes = sum(result.value is not None for result in results), sum(map(len, means.values()))
    low, high = bounds(results, unplayed)
    known = {
        "bounds": (low, high),
        "scored": scored,
        "classes": classes,
        "unfinished": len(results) - scored + unplayed,
    }
    if high - low > MAX_SWAY + 1e-9:
        return _NO_ESTIMATE | known
    estimate = stratified_mean(means)
    return {**estimate._asdict(), "ci": korn_graubard(estimate, scored, classes), **known}


def headline_tiers(header: Record, tiers: Iterable[str]) -> list[str] | None:
    """The tiers to weigh equally, or None where all classes count equally, as for a prior."""
    return None if "prior" in header else [tier for tier in HEADLINE_TIERS if tier in tiers] or None


def headline_weights(results: Sequence[Result], header: Record) -> list[float]:
    """Each game's share of the headline."""
    tiers = headline_tiers(header, {result.tier for result in results})
    keys = [
        (r.tier if tiers else "", r.family, r.rule)
        if r.value is not None and (not tiers or r.tier in tiers)
        else None
        for r in results
    ]
    games = Counter(filter(None, keys))
    classes = Counter(tier for tier, *_ in games)
    return [1 / len(classes) / classes[key[0]] / games[key] if key else 0.0 for key in keys]


def tiers_name(tiers: Sequence[str] | None) -> str:
    if not tiers:
        return "all classes"
    return (
        f"{tiers[0]}-{tiers[-1]}"
        if len(tiers) > 2 and ",".join(tiers) in ",".join(TIERS)
        else "+".join(tiers)
    )


def tier_rates(results: Sequence[Result], header: Record) -> dict[str, Summary]:
    planned = header.get("games", {}).get("by_tier", {})
    by_tier: dict[str, list[Result]] = {tier: [] for tier in planned}
    for result in results:
        by_tier.setdefault(result.tier, []).append(result)
    # Where the header doesn't count each tier's games, an unplayed one may be of any tier.
    return {
        tier: rate(own, max(0, planned.get(tier, 0) - len(own)) if planned else _unplayed(results, header))
        for tier, own in sorted(by_tier.items())
    }


def _unplayed(results: Sequence[Result], header: Record) -> int:
    return max(0, header.get("games", {}).get("count", 0) - len(results))


def combined_rate(results: Sequence[Result], header: Record, names: Sequence[str] | None) -> Summary:
    """These tiers weighed equally, or else all classes. It is withheld if any of its tiers is."""
    tiers = [tier for name, tier in tier_rates(results, header).items() if not names or name in names]
    summary = _equal_tiers(tiers) if names else rate(results, _unplayed(results, header))
    if any("withheld" in tier for tier in tiers):
        summary |= _NO_ESTIMATE
    return summary | {"over": tiers_name(names)}


def _equal_tiers(tiers: list[Summary]) -> Summary:
    known: Summary = {count: sum(tier[count] for tier in tiers) for count in ("scored", "unfinished")}
    known["bounds"] = tuple(fmean(ends) for ends in zip(*(tier["bounds"] for tier in tiers)))
    if any("withheld" in tier for tier in tiers):
        return known
    mean = mean_of_tiers([Estimate(tier["estimate"], tier["se"], tier["df"]) for tier in tiers])
    return {**mean._asdict(), "ci": mover([(tier["estimate"], tier["ci"]) for tier in tiers]), **known}


def summarise(results: Sequence[Result], header: Record) -> Summary:
    tiers = tier_rates(results, header)
    summary: Summary = {
        "player": header.get("player"),
        "name": run_name(header),
        "tiers": tiers,
        "headline": combined_rate(results, header, headline_tiers(header, tiers)),
    }
    if "prior" not in header and all(tier in tiers for tier in CATALOGUE_TIERS):
        summary["t2_t4"] = combined_rate(results, header, CATALOGUE_TIERS)
    scored = sum(result.value is not None for result in results)
    summary |= {
        "games": header.get("games", {}).get("set"),
        "scored": scored,
        "unfinished": len(results) - scored + _unplayed(results, header),
    }
    if "trained_classes" in header:
        # A header that doesn't say what its count leaves out may leave out anything.
        summary["history_known"] = header.get("unknown_history") == []
    if changes := GameSettings.among(header.get("game_settings", {})).describe_changes():
        summary["changed_settings"] = changes
    if header.get("env"):
        summary["env"] = header["env"]["name"]
    about = ("trained_classes", "sampling", "backend", "checks")
    return summary | {key: header[key] for key in about if key in header}


def score(run: RunFile) -> Summary:
    """With the limits that the player ran into, since they can explain a low score."""
    results, limits = [], {"replies": 0, "cut_replies": 0, "out_of_context": 0}
    for record in run.records():
        results.append(Result.of_record(record))
        turns = record["turns"] if isinstance(record.get("turns"), list) else []
        limits["replies"] += len(turns)
        limits["cut_replies"] += sum(isinstance(turn, dict) and bool(turn.get("cut")) for turn in turns)
        limits["out_of_context"] += record.get("error") == OUT_OF_CONTEXT
    usage = {"usage": run_usage(run)} if run.header.get("backend") == "http" else {}
    return summarise(results, run.header) | limits | usage
