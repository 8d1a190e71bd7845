"""Writing results to a file, whose suffix says as what: the page, one table or one figure."""

from pathlib import Path

from zendo_rl.errors import UserError
from zendo_rl.outputs import write_whole
from zendo_rl.report.charts import CHARTS
from zendo_rl.report.drawing import render
from zendo_rl.report.formats import FIGURE_FORMATS, TABLE_FORMATS
from zendo_rl.report.page import write_report
from zendo_rl.report.results import Results
from zendo_rl.report.tables import TABLES

PAGE_FORMATS = (".html", ".htm", "")
FORMATS = (*PAGE_FORMATS, *TABLE_FORMATS, *FIGURE_FORMATS)


def write_results(results: Results, out: Path, table: str | None = None, figure: str | None = None) -> None:
    suffix = out.suffix.lower()
    if suffix not in FORMATS:
        raise UserError(f"can't write {suffix}: choose from {', '.join(filter(None, FORMATS))}")
    for given, kind, formats in ((table, "table", TABLE_FORMATS), (figure, "figure", FIGURE_FORMATS)):
        if given and suffix not in formats:
            raise UserError(f"a {kind} is written to a file that ends in {' or '.join(formats)}")
    if suffix in TABLE_FORMATS:
        made = TABLES[_known(table, "table", list(TABLES))](results)
        if not made.rows:
            filled = [name for name, make in TABLES.items() if make(results).rows]
            raise UserError(f"these results have no table {table}: choose from {', '.join(filled)}")
        write_whole(out, TABLE_FORMATS[suffix](made))
    elif suffix in FIGURE_FORMATS:
        panels = CHARTS[_known(figure, "figure", list(CHARTS))](results).panels
        if not panels:
            filled = [name for name, make in CHARTS.items() if make(results).panels]
            raise UserError(f"these results have no figure {figure}: choose from {', '.join(filled)}")
        write_whole(out, render(panels, suffix.removeprefix(".")))
    else:
        write_report(results, out)


def _known(name: str | None, kind: str, names: list[str]) -> str:
    if name and name not in names:
        raise UserError(f"unknown {kind} {name}: choose from {', '.join(names)}")
    return name or names[0]
