"""Each table of a comparison, with a sentence on how to read it."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from zendo_rl.eval.calls import usage_cells
from zendo_rl.eval.diagnose import LABELS, W0_BANDS
from zendo_rl.eval.findings import CONDITIONS
from zendo_rl.eval.intervals import t_interval
from zendo_rl.eval.losses import CAUSES, SKILLS, Ending
from zendo_rl.eval.score import CATALOGUE_TIERS, Summary
from zendo_rl.eval.seeds import across_seeds, paired_by_seed
from zendo_rl.eval.tables import limits_met, played_under, unreadable, verdict_note
from zendo_rl.report.formats import Cell, Points, Rate, Table
from zendo_rl.report.results import Entry, Results, Sets, pairs

Row = dict[str, Cell]


def _rate(summary: Summary | None, signed: bool = False) -> Rate | None:
    return Rate(summary, signed) if summary else None


def _points(share: float | None) -> Points | None:
    return None if share is None else Points(100 * share)


def _each(sets: Sets) -> Iterator[tuple[Row, Entry]]:
    """With the cells that name its row."""
    for name, entries in sets.items():
        for entry in entries:
            yield {"games": name if len(sets) > 1 else None, "player": entry.name}, entry


def _intervals(results: Results) -> str:
    return f"95% intervals over {'training seeds and ' if results.has_seeds else ''}rule classes"


def wins(results: Results) -> Table:
    rows = []
    for row, entry in _each(results.main):
        summary = entry.first.score
        over, tiers = summary["headline"]["over"], summary["tiers"]
        row[f"headline ({over})"] = _rate(entry.headline)
        if len(entry.runs) > 1:
            rates = [run.score["headline"]["estimate"] for run in entry.runs]
            row["by seed"] = " / ".join("withheld" if r is None else f"{100 * r:.1f}" for r in rates)
        if over != "T2-T4":
            row["T2-T4"] = _rate(entry.rate(lambda one: one.get("t2_t4"), CATALOGUE_TIERS))
        row |= {tier: _rate(entry.tier_rate(tier)) for tier in tiers if len(tiers) > 1}
        row["games scored"] = sum(run.score["scored"] for run in entry.runs)
        row["unfinished"] = sum(run.score["unfinished"] for run in entry.runs) or None
        rows.append(row)
    reading = f"Percent of games won, with {_intervals(results)}."
    if any(len(entry.tiers or ()) > 1 for entry in results.entries):
        reading += " The headline weighs its tiers equally."
    if any(row["unfinished"] for row in rows):
        reading += " Where unfinished games could move a rate by over a point, its bounds stand in its place."
    return Table("Wins", reading, rows)


def pair_name(comparison: Summary) -> str:
    return f"{comparison['second']} less {comparison['first']}"


def _differences(title: str, comparisons: Sequence[Summary], results: Results) -> Table:
    rows: list[Row] = [
        {
            "games": one["set"] if one["set"] in results.priors or len(results.main) > 1 else None,
            "pair": pair_name(one),
            "difference": Rate(one, signed=True),
            "verdict": one["verdict"],
            "p (Holm)": one["p_holm"],
            "note": verdict_note(one) or None,
        }
        for one in comparisons
    ]
    reading = (
        f"Points of win rate on the same games, with {_intervals(results)}: above zero favours the first "
        "named. A verdict needs p under 0.05 after Holm's correction for the number of rows."
    )
    return Table(title, reading, rows)


def differences(results: Results) -> Table:
    return _differences("Paired differences", results.comparisons, results)


def prior_differences(results: Results) -> Table:
    return _differences("Paired differences on other rules", results.prior_comparisons, results)


def lost_by(skill: str, ending: Ending) -> bool:
    return ending.cause is not None and CAUSES[ending.cause].skill == skill


def _has_cause(cause: str, ending: Ending) -> bool:
    return ending.cause == cause


def _of_zendo(sets: Sets) -> Sets:
    return {name: entries for name, entries in sets.items() if not entries[0].first.run.env}


def losses(results: Results) -> Table:
    rows, listed = [], list(_each(_of_zendo(results.main)))
    met = [c for c in CAUSES if any(entry.share(partial(_has_cause, c)) for _, entry in listed)]
    for row, entry in listed:
        row["lost"] = _points(entry.share(lambda ending: ending.outcome == "loss"))
        rows.append(
            row | {f"{c} ({CAUSES[c].skill})": _points(entry.share(partial(_has_cause, c))) for c in met}
        )
    meanings = "".join(f" {cause.capitalize()}: {CAUSES[cause].meaning}." for cause in met)
    reading = "Percent of games, weighed as the headline is, by how they were lost."
    return Table("Causes of loss", reading + meanings, rows)


def skills(results: Results) -> Table:
    rows = []
    for (name, first, second), comparison in zip(pairs(results.main), results.comparisons):
        if comparison["estimate"] is None or first.first.run.env:
            continue
        row: Row = {"games": name if len(results.main) > 1 else None, "pair": pair_name(comparison)}
        row["difference"] = Rate(comparison, signed=True)
        for skill in SKILLS:
            counts = partial(lost_by, skill)
            before = [own.losses_to(other, counts) for own, other in zip(first.runs, second.runs)]
            after = [own.losses_to(other, counts) for own, other in zip(second.runs, first.runs)]
            saved = across_seeds(paired_by_seed(after, before, comparison["tiers"]))
            is_met = any(result.value for by_game in (*before, *after) for result in by_game.values())
            summary = {"estimate": saved.estimate, "ci": t_interval(saved)}
            row[skill] = Rate(summary, signed=True) if is_met else Points(0)
        rows.append(row)
    reading = (
        "Each difference in wins, split by how the loser lost the games that only one of the two won. The "
        "parts add up to the difference, and their intervals are not corrected for their number."
    )
    return Table("Where the difference comes from", reading, rows)


def behaviour(results: Results) -> Table:
    entries = [entry for _, entry in _each(_of_zendo(results.main))]
    rows: list[Row] = [
        {"measure ": label} | {entry.name: entry.measure(name) for entry in entries}
        for name, label in LABELS.items()
    ]
    for band in () if results.has_seeds else W0_BANDS:
        found = {entry.name: entry.first.behaviour["w0_bands"].get(band) for entry in entries}
        cells = {name: one and f"{one['win_rate']:.2f} of {one['games']}" for name, one in found.items()}
        rows.append({"measure ": f"wins where {band}", **cells})
    reading = (
        "Means over all finished games, unless a row says otherwise. A class is alive while it fits every "
        "label, and the evidence is settled when one is left. w0 is the chance that a best guess from the "
        "seeds wins."
    )
    return Table("Behaviour", reading, rows if entries else [])


def exposure(entry: Entry) -> str:
    """How far its training reached these classes."""
    stored, summary = entry.first.evaluated, entry.first.score
    count = stored.get("trained_classes", summary.get("trained_classes"))
    if count is None or (stored and not entry.about.get("has_record")):
        return "no training record"
    classes = stored.get("classes") or len({result.rule for result in entry.first.played.results.values()})
    is_known = entry.about.get("unknown_history") == [] if stored else summary["history_known"]
    if not is_known:
        return f"history unknown; {count} of {classes} classes on record"
    if count:
        return f"trained on {count} of these {classes} classes"
    return "held out" if stored.get("held_out") else f"trained on none of these {classes} classes"


def transfer(results: Results) -> Table:
    rows: list[Row] = [
        {
            "games": name,
            "player": entry.name,
            "wins": _rate(entry.headline),
            "its training": "; ".join(
                dict.fromkeys(exposure(Entry("", [r], entry.about)) for r in entry.runs)
            ),
            "trained less unseen": _rate(entry.first.evaluated.get("gap"), signed=True),
            "limits met": _limits(entry),
        }
        for name, entries in _of_zendo(results.sets).items()
        for entry in entries
    ]
    reading = (
        "Percent of games won on each set of rules. Only rules that a player never trained on show transfer."
    )
    if any(row["trained less unseen"] for row in rows):
        reading += " Trained less unseen, in points, is far above zero for a player that memorises."
    return Table("Wins by set of rules", reading, rows)


def _limits(entry: Entry) -> str | None:
    met = [f"{what}: {count}" for run in entry.runs for what, count in limits_met(run.score).items()]
    return "; ".join(met) or None


def _crossover(title: str, sets: Sets) -> Table:
    rows = []
    for name, entries in sets.items():
        for entry in entries:
            stored = entry.first.evaluated
            for part, found in stored.get("parts", {}).items():
                row: Row = {"games": name if len(sets) > 1 else None, "player": entry.name}
                row["classes"] = f"{found['conditions']['own']['classes']}, {part}"
                row["reading"] = "; ".join(found["reading"])
                for key, summary in found["conditions"].items():
                    share = stored["malformed"].get(key, 0)
                    row[CONDITIONS[key]] = (
                        unreadable(share) if share == 1 else Rate(summary, False, unreadable(share))
                    )
                rows.append(row)
    reading = (
        "Percent of games won when one side of play is swapped. An ideal player submitting on a player's "
        "evidence tests its gathering and stopping. The player submitting once on others' evidence "
        "tests its naming. A share of malformed replies is over the whole set."
    )
    return Table(title, reading, rows)


def crossover(results: Results) -> Table:
    return _crossover("Crossover", results.main)


def prior_crossover(results: Results) -> Table:
    return _crossover("Crossover on other rules", results.priors)


def players(results: Results) -> Table:
    rows = []
    for row, entry in _each(results.main):
        summary = entry.first.score
        row |= {"backend": summary.get("backend"), "played": played_under(summary) or None}
        row["limits met"] = _limits(entry)
        rows.append(row | usage_cells(entry.about.get("usage") or summary.get("usage")))
    reading = "How each one played, and what any endpoint charged. A difference here may explain one in wins."
    return Table("Players", reading, rows)


TABLES: dict[str, Callable[[Results], Table]] = {
    make.__name__.replace("_", "-"): make
    for make in (
        *(wins, differences, players, skills, losses, crossover, behaviour),
        *(transfer, prior_differences, prior_crossover),
    )
}
