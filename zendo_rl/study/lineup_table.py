"""The one table of a study of players: wins, behaviour, tokens, time and cost."""

from zendo_rl.eval.calls import duration, run_usage, usage_cells
from zendo_rl.eval.diagnose import LABELS, diagnose
from zendo_rl.eval.score import score
from zendo_rl.eval.tables import number, row_names, score_cells
from zendo_rl.report.formats import markdown_grid
from zendo_rl.rollout.runfile import RunFile

TITLE = "# Players compared\n"
_MEASURES = (
    *("seed_only", "experiments", "bits_gained", "expected_bits", "zero_information", "repeats"),
    *("alive_at_first", "p_first", "submissions", "wrong_when_settled"),
    *("contradicts", "second_fits", "rule_size", "conversion", "malformed"),
)
_LABELS = LABELS | {"p_first": "p_first", "repeats": "share of experiments that repeat a scene"}


def arm_cells(run: RunFile, wall_seconds: float | None) -> dict[str, str]:
    summary, behaviour = score(run), diagnose(run)["all"]
    usage = usage_cells(summary.pop("usage", None) or run_usage(run))
    if run.header.get("backend") != "http":
        usage.pop("cost", None)
    cells = score_cells(summary) | {_LABELS[name]: behaviour.get(name) for name in _MEASURES} | usage
    cells["wall time"] = None if wall_seconds is None else duration(wall_seconds)
    return {name: number(cell) for name, cell in cells.items()}


def as_markdown(arms: dict[str, dict[str, str]]) -> str:
    """A row for each player."""
    names = row_names(arms.values())
    rows = [[arm, *(cells.get(name, "-") for name in names)] for arm, cells in arms.items()]
    table = markdown_grid([["player", *names], *rows])
    return f"{TITLE}\nWins are in %, with 95% intervals over classes.\n\n{table}"
