"""Each chart of a comparison, as panels that draw on matplotlib's axes."""

from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean
from typing import Any

from zendo_rl.eval.compare import winner
from zendo_rl.eval.losses import SKILLS
from zendo_rl.eval.score import Summary
from zendo_rl.report.curves import MEASURES, Curve, measure_of, read_curves
from zendo_rl.report.drawing import GREY, Chart, Panel, label, style
from zendo_rl.report.results import Entry, Results
from zendo_rl.report.tables import lost_by, pair_name

_PERCENT = (-3, 103)
_SKILL_STYLES = dict(zip(SKILLS, [("#56b4e9", "//"), ("#e69f00", ""), ("#009e73", ".."), ("#bbbbbb", "xx")]))

Styles = dict[str, dict[str, Any]]  # by player


def _styles(results: Results) -> Styles:
    return {entry.name: style(number) for number, entry in enumerate(results.entries)}


def _dot(axes: Any, y: float, summary: Summary | None, look: dict[str, Any], name: str | None = None) -> None:
    if not summary or summary["estimate"] is None:
        axes.text(
            0.5, y, "withheld", color=GREY, ha="center", va="center", transform=axes.get_yaxis_transform()
        )
        return
    if summary["ci"]:
        axes.plot([100 * end for end in summary["ci"]], [y, y], color=look["color"], linewidth=1.6)
    axes.plot(100 * summary["estimate"], y, **look | {"linestyle": "none"}, gid=name and label(name))


def _rows(axes: Any, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), [label(name, 18) for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.grid(axis="y", visible=False)


def _height(names: Sequence[str], least: float = 0.3) -> float:
    lines = max(label(name, 18).count("\n") + 1 for name in names)
    return 0.9 + len(names) * max(least, 0.08 + 0.15 * lines)


def _headlines(title: str, entries: Sequence[Entry], styles: Styles) -> Panel:
    names = [entry.name for entry in entries]

    def draw(axes: Any) -> None:
        for y, entry in enumerate(entries):
            _dot(axes, y, entry.headline, styles[entry.name])
        _rows(axes, names)
        axes.set(xlim=_PERCENT, xlabel="games won, %")

    return Panel(title, draw, _height(names))


def _grouped(title: str, groups: dict[str, dict[str, Summary | None]], styles: Styles) -> Panel:
    """A row for each group, with a dot for each player."""
    most = max(map(len, groups.values()))

    def draw(axes: Any) -> None:
        for y, rates in enumerate(groups.values()):
            axes.axhline(y + 0.5, color="#dddddd", linewidth=0.6)
            for place, (name, summary) in enumerate(rates.items()):
                _dot(axes, y + 0.8 * ((place + 0.5) / len(rates) - 0.5), summary, styles[name], name)
        _rows(axes, list(groups))
        axes.set(xlim=_PERCENT, xlabel="games won, %")

    return Panel(title, draw, _height(list(groups), 0.1 + 0.11 * most))


def wins(results: Results) -> Chart:
    panels, styles = [], _styles(results)
    for name, entries in results.main.items():
        summary = entries[0].first.score
        panels.append(_headlines(f"Headline ({summary['headline']['over']}), on {name}", entries, styles))
        if len(summary["tiers"]) > 1:
            by_tier = {tier: {e.name: e.tier_rate(tier) for e in entries} for tier in summary["tiers"]}
            panels.append(_grouped(f"By tier, on {name}", by_tier, styles))
    return Chart("Wins", "Further right is better. Each bar is a 95% interval.", panels)


def differences(results: Results) -> Chart:
    names = list(map(pair_name, results.comparisons))

    def draw(axes: Any) -> None:
        axes.axvline(0, color=GREY, linewidth=1)
        for y, comparison in enumerate(results.comparisons):
            _dot(axes, y, comparison, style(0) | {"markerfacecolor": None if winner(comparison) else "white"})
        _rows(axes, names)
        axes.set(xlabel="difference in wins, points")

    reading = "Right of zero favours the first named. A filled dot has a verdict, and a hollow one has none."
    return Chart(
        "Paired differences", reading, [Panel("On the same games", draw, _height(names))] if names else []
    )


def losses(results: Results) -> Chart:
    entries = [e for e in results.entries if not e.first.run.env and e.headline["estimate"] is not None]
    names = [entry.name for entry in entries]

    def draw(axes: Any) -> None:
        left = [0.0] * len(entries)
        for skill, (colour, hatch) in _SKILL_STYLES.items():
            widths = [100 * (entry.share(partial(lost_by, skill)) or 0) for entry in entries]
            look = {"color": colour, "hatch": hatch, "edgecolor": "#333333", "linewidth": 0.5}
            axes.barh(range(len(entries)), widths, 0.6, left, **look)[0].set_gid(skill)
            left = [start + width for start, width in zip(left, widths)]
        _rows(axes, names)
        axes.set(xlim=(0, max(1, 1.05 * max(left))), xlabel="games lost, %")

    reading = "A shorter bar is better. Its parts tell how the games were lost."
    return Chart("Losses", reading, [Panel("Losses by skill", draw, _height(names))] if entries else [])


def transfer(results: Results) -> Chart:
    groups: dict[str, dict[str, Summary | None]]
    groups = {
        name: {entry.name: entry.headline for entry in entries} for name, entries in results.sets.items()
    }
    reading = "A player that carries over stays as far right on the other rules as on the first set."
    panels = [_grouped("Wins by set of rules", groups, _styles(results))] if results.priors else []
    return Chart("Transfer", reading, panels)


def curves(results: Results) -> Chart:
    read = {entry.name: [read_curves(run.checkpoint) for run in entry.runs] for entry in results.entries}
    found = dict.fromkeys(name for seeds in read.values() for seed in seeds for name in seed)
    styles = _styles(results)

    def by_player(name: str) -> dict[str, list[Curve]]:
        return {
            player: own for player, seeds in read.items() if (own := [s[name] for s in seeds if name in s])
        }

    def draw(name: str, axes: Any) -> None:
        measure = measure_of(name)
        for player, seeds in by_player(name).items():
            _overlay(axes, player, seeds, styles[player], 100 if measure.is_share else 1)
        if name == "alive_at_first":
            _baseline(axes, 1, "settled")
        elif name in ("win_rate", "dev/headline") and (chance := results.entries[0].measure("seed_only")):
            _baseline(axes, 100 * chance, "a guess from the seeds, when scored")
        axes.set(xlabel="optimizer steps in its stage", ylabel=measure.unit)
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.update_datalim([(0, 0)])
        axes.autoscale_view()
        if measure.is_share:
            axes.set_ylim(_PERCENT)

    names = [*(name for name in MEASURES if name in found), *(name for name in found if name not in MEASURES)]
    reading = "Each player's own stage, on shared axes. A dotted line is a baseline."
    if results.has_seeds:
        reading += " A bold line is the mean over seeds, and the faint ones are the seeds."
    return Chart(
        "Training curves", reading, [Panel(measure_of(n).title, partial(draw, n), 2.3) for n in names]
    )


def _overlay(axes: Any, player: str, seeds: list[Curve], look: dict[str, Any], scale: float) -> None:
    for curve in seeds if len(seeds) > 1 else ():
        faint = look | {"marker": "", "alpha": 0.3, "linewidth": 0.8}
        axes.plot(list(curve), [scale * value for value in curve.values()], **faint)
    steps = [step for step in seeds[0] if all(step in curve for curve in seeds)]
    means = [scale * fmean(curve[step] for curve in seeds) for step in steps]
    axes.plot(steps, means, **look, markevery=max(1, len(steps) // 6), gid=label(player))


def _baseline(axes: Any, value: float, name: str) -> None:
    axes.axhline(value, color=GREY, linestyle=":", linewidth=1.2, gid=name)


CHARTS: dict[str, Callable[[Results], Chart]] = {
    make.__name__: make for make in (wins, differences, losses, transfer, curves)
}
