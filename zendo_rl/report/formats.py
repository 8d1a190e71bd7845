"""A table, and the same table as CSV, Markdown and LaTeX. Whatever a cell holds stays text."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from zendo_rl.errors import printable
from zendo_rl.eval.score import Summary
from zendo_rl.eval.tables import number, percent, row_names


class Rate(NamedTuple):
    """Shown in percent, with its interval."""

    summary: Summary
    signed: bool = False
    caveat: str = ""

    def __str__(self) -> str:
        return percent(self.summary, self.signed) + (f" ({self.caveat})" if self.caveat else "")


class Points(float):
    """A share, already multiplied by 100."""


Cell = Rate | str | float | None


def cell_text(cell: Cell) -> str:
    text = f"{cell:.1f}" if isinstance(cell, Points) else number(cell)
    return printable(" ".join(text.split()))


@dataclass
class Table:
    title: str
    reading: str  # how to read it
    rows: Sequence[dict[str, Cell]]

    @property
    def columns(self) -> list[str]:
        """Those that any row fills."""
        return row_names({name: cell for name, cell in row.items() if cell is not None} for row in self.rows)

    def is_numeric(self, column: str) -> bool:
        return any(isinstance(row.get(column), Rate | int | float) for row in self.rows)

    def texts(self) -> list[list[str]]:
        """The heading, and then each row."""
        columns = self.columns
        return [
            list(map(cell_text, columns)),
            *([cell_text(row.get(c)) for c in columns] for row in self.rows),
        ]


def as_csv(table: Table) -> str:
    """Numbers are not rounded, and an interval's ends have columns of their own."""

    def plain(cell: Cell) -> str | float | None:
        if not isinstance(cell, str):
            return cell  # type: ignore[return-value]
        return re.sub(r"^(?=[=+@-])", "'", cell_text(cell))  # a spreadsheet would run it as a formula

    rows = []
    for row in table.rows:
        flat: dict[str, Cell] = {}
        for name, cell in row.items():
            if not isinstance(cell, Rate):
                flat[name] = cell
                continue
            summary = cell.summary
            ends = zip(("", " low", " high"), (summary["estimate"], *(summary["ci"] or ())))
            flat |= {name + end: round(100 * value, 10) for end, value in ends if value is not None}
            flat[f"{name} note"] = (
                percent(summary, cell.signed) if "withheld" in summary else cell.caveat or None
            )
        rows.append(flat)
    columns, out = Table("", "", rows).columns, io.StringIO()
    csv.writer(out).writerows([map(plain, columns), *([plain(row.get(c)) for c in columns] for row in rows)])
    return out.getvalue()


def markdown_text(text: str) -> str:
    marks = r"[\\|<`*$~]|(?<=\])\(|(?<![^\W_])_|_(?![^\W_])|&(?=#?\w+;)"
    return re.sub(marks, r"\\\g<0>", cell_text(text))


def markdown_grid(lines: Sequence[Sequence[str]]) -> str:
    head, *rows = ([markdown_text(cell) for cell in line] for line in lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in (head, ["---"] * len(head), *rows))


def as_markdown(table: Table) -> str:
    return f"{markdown_text(f'{table.title}. {table.reading}')}\n\n{markdown_grid(table.texts())}"


_LATEX = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {mark: f"{{{mark}}}" for mark in "[]*`'"}  # a row's end takes options, and quotes form ligatures
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def _latex_text(text: str) -> str:
    escaped = re.sub(r"-(?=-)", "-{}", text.translate(_LATEX))
    return re.sub(r"(?<![\w-])-(?=\d)", "$-$", escaped)


def as_latex(table: Table) -> str:
    """It needs the packages booktabs and graphicx."""
    head, *rows = (" & ".join(map(_latex_text, line)) + r" \\" for line in table.texts())
    alignment = "".join("r" if table.is_numeric(column) else "l" for column in table.columns)
    lines = [
        r"% \usepackage{booktabs,graphicx}",
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{_latex_text(cell_text(f'{table.title}. {table.reading}'))}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignment}}}",
        *(r"\toprule", head, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


TABLE_FORMATS: dict[str, Callable[[Table], str]] = {".csv": as_csv, ".md": as_markdown, ".tex": as_latex}
FIGURE_FORMATS = (".png", ".svg", ".pdf")
