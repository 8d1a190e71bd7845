"""The report: one page that needs no network. Python draws all of it but the games."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from zendo_rl.eval.compare import winner
from zendo_rl.eval.losses import CAUSES, SKILLS
from zendo_rl.eval.tables import percent
from zendo_rl.outputs import write_whole
from zendo_rl.report.charts import CHARTS
from zendo_rl.report.drawing import inline_svg
from zendo_rl.report.formats import Rate, Table, cell_text
from zendo_rl.report.replays import game_data
from zendo_rl.report.results import Results
from zendo_rl.report.tables import TABLES, exposure


def write_report(results: Results, out: Path) -> None:
    pages = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    pages.filters |= {"text": cell_text, "svg": lambda panel: Markup(inline_svg(panel)), "json": _as_script}
    pages.tests["rate"] = lambda cell: isinstance(cell, Rate)
    tables = {name: make(results) for name, make in TABLES.items()}
    sets, replays = game_data(results)
    page = pages.get_template("page.html").render(
        results=results,
        tables=tables,
        charts={name: make(results) for name, make in CHARTS.items()},
        verdicts=list(_verdicts(results)),
        largest_parts=list(_largest_parts(tables["skills"])),
        carried=list(_carried(results)),
        index={"sets": sets, "causes": {name: cause.meaning for name, cause in CAUSES.items()}},
        replays=replays,
    )
    write_whole(out, page)


def _as_script(data: Any) -> Markup:
    """With no `<` left, no text in the data can end its script element."""
    return Markup(orjson.dumps(data, option=orjson.OPT_NON_STR_KEYS).decode().replace("<", "\\u003c"))


def _verdicts(results: Results) -> Iterator[str]:
    """For each set, who won most, and whom the paired tests put below it."""
    for name, entries in results.main.items():
        if not (known := [entry for entry in entries if entry.headline["estimate"] is not None]):
            yield f"On {name}, too many games are unfinished to give a win rate."
            continue
        best = max(known, key=lambda entry: entry.headline["estimate"])
        is_alone = len(entries) == 1
        is_tied = sum(entry.headline["estimate"] == best.headline["estimate"] for entry in known) > 1
        verb = "wins" if is_alone else "ties for the most wins, at" if is_tied else "wins most, at"
        said = [f"On {name}, {best.name} {verb} {percent(best.headline).replace(' ', '% ', 1)}."]
        groups: dict[str, list[str]] = {}
        for one in results.comparisons:
            if best.name in (pair := {one["first"], one["second"]}):
                (other,) = pair - {best.name}
                if winner(one) == best.name:
                    groups.setdefault("It is better than", []).append(
                        f"{other} (by {abs(100 * one['estimate']):.1f} points)"
                    )
                else:
                    groups.setdefault("It has not been shown to be better than", []).append(other)
        said += [f"{start} {_listed(others)}." for start, others in sorted(groups.items(), reverse=True)]
        yield " ".join([*said, "No other run played these games."] if is_alone else said)


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, ["; ".join(names[:-1]), names[-1]]))


def _largest_parts(skills: Table) -> Iterator[str]:
    """For the few widest differences that have a verdict."""
    clear = [
        (cell.summary, {skill: part.summary for skill in SKILLS if isinstance(part := row[skill], Rate)})
        for row in skills.rows
        if isinstance(cell := row["difference"], Rate) and winner(cell.summary)
    ]
    for whole, parts in sorted(clear, key=lambda found: -abs(found[0]["estimate"]))[:3]:
        sign = 100 if whole["estimate"] > 0 else -100
        better, worse = (whole["second"], whole["first"])[:: 1 if sign > 0 else -1]
        points, skill = max((sign * part["estimate"], skill) for skill, part in parts.items())
        yield (
            f"{better} leads {worse} by {sign * whole['estimate']:.1f} points, and {points:.1f} of them "
            f"come from {'other causes' if skill == 'other' else skill}."
        )


def _carried(results: Results) -> Iterator[str]:
    """For each player, its lowest and highest win rate on the other rules."""
    for entry in results.entries if results.priors else ():
        others = [
            (100 * other.headline["estimate"], f"{name} ({exposure(other)})")
            for name, entries in results.priors.items()
            for other in entries
            if other.name == entry.name and other.headline["estimate"] is not None
        ]
        if others and entry.headline["estimate"] is not None:
            ends = " to ".join(f"{rate:.1f}% on {name}" for rate, name in sorted({min(others), max(others)}))
            yield (
                f"{entry.name} wins {100 * entry.headline['estimate']:.1f}% on {next(iter(results.main))}, "
                f"and {'from ' if len(others) > 1 else ''}{ends}."
            )
