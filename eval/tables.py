"""Results for the terminal."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from zendo_rl.errors import printable
from zendo_rl.eval.calls import usage_cells
from zendo_rl.eval.compare import NO_DIFFERENCE, winner
from zendo_rl.eval.diagnose import LABELS, W0_BANDS
from zendo_rl.eval.findings import COLUMNS
from zendo_rl.eval.score import WITHHELD, Summary, score
from zendo_rl.game.dialects import DIALECTS
from zendo_rl.game.dialects.base import answer_text
from zendo_rl.game.env import ZendoTrajectory
from zendo_rl.rollout.runfile import RunFile, run_name
from zendo_rl.rollout.text_game import text_transcript

_NOTABLE_MALFORMED = 0.05


def print_table(
    title: str, columns: Sequence[str], rows: Iterable[Sequence[object]], text_columns: Sequence[str] = ()
) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for position, column in enumerate(columns):
        is_text = not position or column in text_columns
        table.add_column(Text(printable(column)), justify="left" if is_text else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(number(cell))) for cell in row))
    print(f"\n{printable(title)}")
    console = Console()
    (console if console.is_terminal else Console(width=200)).print(table)


def number(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return "-" if value is None else str(value)


def percent(summary: Summary, signed: bool = False) -> str:
    style = "+.1f" if signed else ".1f"
    if "withheld" in summary:
        return "withheld: {} to {}".format(*(f"{100 * end:{style}}" for end in summary["bounds"]))
    if summary["estimate"] is None:
        return "-"
    interval = ", ".join(f"{100 * end:{style}}" for end in summary["ci"]) if summary["ci"] else "no interval"
    return f"{100 * summary['estimate']:{style}} [{interval}]"


def verdict_note(comparison: Summary) -> str:
    """Why a verdict may seem at odds with the figures beside it."""
    if comparison["estimate"] is None:
        return ""
    low, high = comparison["ci"] or (0, 0)
    if comparison["verdict"] == NO_DIFFERENCE and not low <= 0 <= high:
        return "the interval leaves out zero, but it is not corrected for the number of comparisons, and p is"
    if not comparison["ci"] and comparison["estimate"]:
        return "no class varies, so the sign test decides"
    if comparison["verdict"] != NO_DIFFERENCE and not winner(comparison):
        return "the games that only one finished could reverse it"
    return ""


def unreadable(share: float) -> str:
    """What to say beside a win rate, where this share of the replies were malformed."""
    if share < _NOTABLE_MALFORMED:
        return ""
    return "all replies malformed" if share == 1 else f"{min(99, round(100 * share))}% malformed"


def played_under(summary: Summary) -> str:
    sampling, said = summary.get("sampling"), [summary["games"], summary.get("changed_settings")]
    said += summary.get("checks", [])
    if summary.get("backend") == "http":
        said += [_setting(*setting) for setting in (sampling or {}).items() if setting[1] is not None]
        said += [] if "temperature" in (sampling or {}) else ["the provider's temperature"]
    elif sampling:
        said.append(f"temperature {sampling['temperature']:g}" if sampling.get("temperature") else "greedy")
        said += [option for option in ("thinking", "grammar") if sampling.get(option)]
    return ", ".join(filter(None, said))


def _setting(name: str, value: object) -> str:
    if isinstance(value, bool):
        return name if value else f"no {name}"
    return f"{name} {json.dumps(value) if isinstance(value, dict) else number(value)}"


def limits_met(summary: Summary) -> dict[str, str]:
    """Those that the player ran into."""
    limits = {}
    if summary["cut_replies"]:
        limits["replies cut at the token cap"] = f"{summary['cut_replies']} of {summary['replies']}"
    if summary["out_of_context"]:
        limits["games lost by running out of context"] = str(summary["out_of_context"])
    return limits


def _training(summary: Summary) -> dict[str, object]:
    if "trained_classes" not in summary:
        return {}
    count = summary["trained_classes"]
    return {
        "of these classes, trained on": count if summary["history_known"] else f"unknown: {count} on record"
    }


def score_cells(summary: Summary) -> dict[str, object]:
    return {
        **{tier: f"{percent(part)}  n={part['scored']}" for tier, part in summary["tiers"].items()},
        **({"T2-T4": percent(summary["t2_t4"])} if "t2_t4" in summary else {}),
        f"headline ({summary['headline']['over']})": percent(summary["headline"]),
        "unfinished games": summary["unfinished"],
        **limits_met(summary),
        "played": played_under(summary),
        **_training(summary),
        **usage_cells(summary.get("usage")),
    }


def row_names(columns: Iterable[Mapping[str, object]]) -> list[str]:
    """A name that only some columns have goes after the one that it follows there."""
    names: list[str] = []
    for column in columns:
        position = 0
        for name in column:
            if name not in names:
                names.insert(position, name)
            position = names.index(name) + 1
    return names


def print_columns(title: str, columns: Mapping[str, Mapping[str, object]]) -> None:
    rows = (
        [name, *(column.get(name) for column in columns.values())] for name in row_names(columns.values())
    )
    print_table(title, ["", *columns], rows)


def print_scores(scores: dict[str, Summary]) -> None:
    """One column a run."""
    print_columns("Wins, % [95% interval]", {name: score_cells(summary) for name, summary in scores.items()})
    for name, summary in scores.items():
        if any("withheld" in tier for tier in summary["tiers"].values()):
            print(printable(f"{name}: a rate is withheld where {WITHHELD}."))
            print("Its bounds count those games as all lost, and as all won.")


def print_diagnosis(columns: dict[str, Summary], only: Sequence[str] = ()) -> None:
    rows = [[LABELS[name], *(column.get(name) for column in columns.values())] for name in only or LABELS]
    for band in () if only else W0_BANDS:
        found = [column["w0_bands"].get(band) for column in columns.values()]
        rows.append(
            [f"wins where {band}", *(part and f"{part['win_rate']:.2f} of {part['games']}" for part in found)]
        )
    print_table("Behaviour", ["", *columns], rows)


def print_comparisons(comparisons: Sequence[Summary]) -> None:
    for c in comparisons:
        sign, where = c["sign"], f"{c['set']}, " if "set" in c else ""
        title = f"{where}{c['second']} against {c['first']}: {c['verdict']}"
        difference = f"difference in points ({c['over']})", percent(c, signed=True)
        if c["estimate"] is None:
            print_table(title, ["", ""], [difference, ("unpaired games", c["unpaired_games"])])
            continue
        rows: list[tuple[str, Any]] = [
            difference,
            *([("note", verdict_note(c))] if verdict_note(c) else []),
            ("p, and with Holm's correction", f"{c['p']:.3g}, {c['p_holm']:.3g}"),
            ("smallest difference it could have seen", c["detectable"] and f"{100 * c['detectable']:.1f}"),
            ("classes to drop to change the verdict", c["fragility"]),
            ("Wilcoxon p", c["wilcoxon_p"]),
            ("sign test p", f"{sign['p']:.3g} ({sign['better']} up, {sign['worse']} down)"),
            ("McNemar p", c["mcnemar_p"]),
            ("bootstrap", percent({"estimate": c["estimate"], "ci": c["bootstrap_ci"]}, signed=True)),
            ("classes, games, unpaired games", f"{c['classes']}, {c['games']}, {c['unpaired_games']}"),
            *((f"differs in {name}", _contrast(*values)) for name, values in c["conditions"].items()),
            *(
                (name.replace("_", " "), value)
                for name, value in c.get("checks", {}).items()
                if not isinstance(value, dict)
            ),
        ]
        print_table(title, ["", ""], rows)


def _contrast(first: Any, second: Any) -> str:
    if isinstance(first, dict) and isinstance(second, dict):
        return ", ".join(
            f"{key} {first.get(key)} against {second.get(key)}"
            for key in first | second
            if first.get(key) != second.get(key)
        )
    return f"{first} against {second}"


def _crossed(summary: Summary, malformed: float) -> str | None:
    if summary["estimate"] is None:
        return None
    if malformed == 1:
        return "malformed"
    return f"{100 * summary['estimate']:.0f}" + (f" ({unreadable(malformed)})" if malformed >= 0.5 else "")


def print_evaluation(results: dict[str, Any]) -> None:
    players, benchmark = results["players"], results["sets"][0]
    print_scores({player["name"]: player["sets"][benchmark]["score"] for player in players})
    for player in players:
        rows, readings = [], []
        for name, played in player["sets"].items():
            for part, found in played["parts"].items():
                conditions = found["conditions"]
                label = f"{name} (held out)" if played["held_out"] else name
                rates = [_crossed(conditions[c], played["malformed"].get(c, 0)) for c in COLUMNS[1:]]
                rows.append(
                    [
                        label,
                        part,
                        conditions["own"]["classes"],
                        percent(conditions["own"]),
                        *rates,
                    ]
                )
                readings.append(f"  {name}, {part}: {'; '.join(found['reading'])}")
            readings += [f"  {name}, {what}: {count}" for what, count in limits_met(played["score"]).items()]
        if spent := usage_cells(player.get("usage")):
            readings.append(f"  in all: {'; '.join(f'{what} {cell}' for what, cell in spent.items())}")
        readings += [f"  unknown history: {gap}" for gap in player.get("unknown_history", ())]
        print_table(
            f"Crossover for {player['name']}: wins, % over classes", ["games", "classes", "n", *COLUMNS], rows
        )
        print(printable("\n".join(readings)))
        if gap := player["sets"][benchmark]["gap"]:
            print(f"  seen-to-unseen gap: {percent(gap, signed=True)} points")
    if comparisons := results["comparisons"]:
        rows = [
            [c["set"], f"{c['second']} - {c['first']}", percent(c, signed=True), c["p_holm"], c["verdict"]]
            for c in comparisons
        ]
        print_table("Paired differences, in points", ["games", "", "difference", "p (Holm)", "verdict"], rows)
        for c in filter(verdict_note, comparisons):
            print(printable(f"  {c['set']}, {c['second']} - {c['first']}: {verdict_note(c)}"))


def transcript(trajectory: ZendoTrajectory) -> str:
    dialect, seen = DIALECTS["compact"], trajectory.observations()
    lines = dialect.prompt(seen[0]).splitlines()
    for turn, after in zip(trajectory.turns, seen[1:]):
        if guesses := turn.reply.guesses:
            passed = sum(not guess.refuted for guess in guesses)
            lines.append(f"  (different rules guessed: {len(guesses)}; passing its own check: {passed})")
        answer = " ".join(answer_text(dialect, turn, after.world).split())[:300]
        lines.append(f"> {answer}  ->  {' '.join(dialect.prompt(after).split())}")
    return printable("\n".join([*lines, f"{trajectory.outcome}; the rule was {trajectory.game.hidden.rule}"]))


def print_sample_game(run: RunFile) -> None:
    if run.env:
        if played := next(run.text_trajectories(), None):
            print(printable(f"\nA sample game ({played.game.tier})\n{text_transcript(played)}"))
    elif trajectory := next(run.trajectories(), None):
        print(f"\nA sample game ({printable(trajectory.game.hidden.tier)})\n{transcript(trajectory)}")


def print_run(run: RunFile) -> None:
    print_sample_game(run)
    print_scores({run_name(run.header): score(run)})
