"""Drawing charts: whole, for a paper, or a panel at a time, for a page that reflows."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from matplotlib import rc_context
from matplotlib.figure import Figure

from zendo_rl.errors import printable

GREY = "#5a6575"
_WIDTH = 3.7  # of a panel, in inches
_PANELS_A_ROW = 3
# Okabe and Ito's colours. No two of the first 56 players share both colour and marker.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_MARKERS = "os^DvPX*"
_DASHES = ("-", "--", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 2)))
_SETTINGS = {
    "font.size": 9,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e9ee",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.markersize": 5,
    "legend.frameon": False,
    "savefig.dpi": 200,
    # A name is never read as mathematics, and stays text that can be searched and edited.
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
    "svg.hashsalt": "zendo-rl",
}
_NO_DATE = {"svg": dict.fromkeys(("Date", "Creator", "Format", "Type")), "pdf": {"CreationDate": None}}


class Panel(NamedTuple):
    title: str
    draw: Callable[[Any], None]  # on axes. Whatever it gives a `gid` goes in the legend, under that name
    height: float  # in inches


class Chart(NamedTuple):
    title: str
    reading: str  # how to read it
    panels: Sequence[Panel]


def style(number: int) -> dict[str, Any]:
    """Players differ in marker and dashes as well as in colour."""
    looks = {"color": _COLOURS, "marker": _MARKERS, "linestyle": _DASHES}
    return {key: choices[number % len(choices)] for key, choices in looks.items()}


def label(text: str, width: int = 40) -> str:
    return textwrap.fill(printable(text), width)


def render(panels: Sequence[Panel], format: str) -> bytes:
    """As png, svg or pdf."""
    columns = 2 if len(panels) == 4 else min(len(panels), _PANELS_A_ROW)
    rows, out = math.ceil(len(panels) / columns), io.BytesIO()
    with rc_context(_SETTINGS), warnings.catch_warnings():
        if format == "svg":  # the viewer's own fonts draw it
            warnings.filterwarnings("ignore", "Glyph .* missing")
        figure, keys = Figure(layout="constrained"), {}
        for number, panel in enumerate(panels, 1):
            axes = figure.add_subplot(rows, columns, number)
            panel.draw(axes)
            axes.set_title(label(panel.title, 36), fontsize=9.5, fontweight="bold", loc="right")
            for artist in (*axes.lines, *axes.patches):
                if name := artist.get_gid():
                    keys[name] = artist
                    artist.set_gid(None)
        longest = max((len(line) for name in keys for line in name.splitlines()), default=0)
        across = max(1, int(columns * _WIDTH / (0.75 + 0.07 * longest)))
        lines = math.ceil(len(keys) / across) * max((name.count("\n") + 1 for name in keys), default=0)
        figure.set_size_inches(columns * _WIDTH, rows * max(panel.height for panel in panels) + 0.2 * lines)
        if keys:
            figure.legend(keys.values(), keys, loc="outside lower center", ncols=across, handlelength=2.6)
        figure.savefig(out, format=format, metadata=_NO_DATE.get(format))
    return out.getvalue()


def inline_svg(panel: Panel) -> str:
    text = render([panel], "svg").decode()
    return text[text.index("<svg") :]
