"""One self-contained HTML page. Python gathers the data; report.html draws it."""

import heapq
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from zendo_rl.core.seeding import digest
from zendo_rl.eval.calls import usage_cells
from zendo_rl.eval.diagnose import LABELS, diagnose
from zendo_rl.eval.evaluation import RESULTS_FILE
from zendo_rl.eval.findings import CONDITIONS
from zendo_rl.eval.priors import run_prior
from zendo_rl.eval.score import score
from zendo_rl.eval.tables import played_under
from zendo_rl.files import read_json_lines, read_text
from zendo_rl.game.episode import Example
from zendo_rl.models.card import METRICS_FILE
from zendo_rl.outputs import write_whole
from zendo_rl.rollout.runfile import RunFile, run_names

MAX_REPLAYS = 500  # of each run; every figure counts all its games
MAX_TEXT = 2000  # characters of one reply or reasoning
MAX_POINTS = 1000  # of one curve
_TEMPLATE = Path(__file__).with_name("report.html")
_CURVES = ("loss", "win_rate", "dev/headline", "experiments", "alive_at_first", "never_submit", "malformed")


def write_report(sources: Sequence[Path], out: Path, names: Sequence[str] = ()) -> None:
    """From the folder that `eval` wrote, or from run files, for which `names` may be given."""
    if len(sources) == 1 and sources[0].is_dir():
        results = json.loads(read_text(sources[0] / RESULTS_FILE))
        for player in results["players"]:
            for played in player["sets"].values():
                played["games"] = _replays(RunFile(sources[0] / played["file"]))
    else:
        results = {
            "sets": ["games"],
            "comparisons": [],
            "players": list(map(_from_run_file, sources, names or _names(sources))),
        }
    for player in results["players"]:
        player["curves"] = _curves(player.pop("folder"))
        summary = player["sets"][results["sets"][0]]["score"]
        player["played"] = ", ".join(filter(None, [summary.get("backend"), played_under(summary)]))
        player["usage"] = usage_cells(player.get("usage") or summary.get("usage"))
    data = json.dumps(results | {"conditions": CONDITIONS, "measures": LABELS}, separators=(",", ":"))
    # With no `<` left, no text in the data can end its script element.
    write_whole(out, read_text(_TEMPLATE).replace("/*DATA*/", data.replace("<", "\\u003c")))


def _names(paths: Sequence[Path]) -> list[str]:
    """A run that was named, or played at an endpoint, is known better by that than by its file."""
    runs = list(map(RunFile, paths))
    is_named = [bool(run.header.get("name")) or run.header.get("backend") == "http" for run in runs]
    return [name if named else run.path.stem for run, name, named in zip(runs, run_names(runs), is_named)]


def _from_run_file(path: Path, name: str) -> dict[str, Any]:
    run = RunFile(path)
    played: dict[str, Any] = {"score": score(run), "parts": {}}
    if run.env:
        played["games"] = _text_replays(run)
    else:
        played |= {"behaviour": diagnose(run)["all"], "games": _replays(run)}
    return {
        "name": name,
        "folder": path.with_name(path.name.partition(".")[0]),
        "sets": {"games": played},
    }


def _curves(folder: str | Path | None) -> dict[str, list[list[float]]]:
    path = Path(folder or "", METRICS_FILE)
    lines = read_json_lines(path) if folder and path.exists() else []
    curves = {name: [[line["step"], line[name]] for line in lines if name in line] for name in _CURVES}
    return {name: _thinned(points) for name, points in curves.items() if len(points) > 1}


def _thinned[T](points: list[T]) -> list[T]:
    """Evenly spaced, ending with the last."""
    return points[:: -math.ceil(len(points) / MAX_POINTS)][::-1]


def _clipped(text: str) -> str:
    if len(text) <= MAX_TEXT:
        return text
    gap = f"[... the run file has {len(text) - MAX_TEXT:,} more characters here ...]"
    return f"{text[: MAX_TEXT // 2]}\n{gap}\n{text[-MAX_TEXT // 2 :]}"


def _replayed(run: RunFile) -> tuple[int, set[str]]:
    """How many games there are, and which to replay: blind to outcomes, and alike for all players."""
    ids = [record["id"] for record in run.records()]
    return len(ids), set(heapq.nsmallest(MAX_REPLAYS, ids, key=digest))


def _text_replays(run: RunFile) -> dict[str, Any]:
    count, chosen = _replayed(run)
    games = [
        {
            **{key: getattr(trajectory.game, key) for key in ("tier", "family", "rule")},
            "outcome": trajectory.outcome,
            "chat": [
                list(map(_clipped, (seen.new_text, reply.reasoning, reply.text)))
                for seen, reply in trajectory.turns
            ],
        }
        for trajectory in sorted(
            (t for t in run.text_trajectories() if t.game.id in chosen), key=lambda t: t.game.id
        )
    ]
    return {"count": count, "worlds": {}, "list": games}


def _replays(run: RunFile) -> dict[str, Any]:
    """Pieces are numbers, which the page reads with each tier's world."""

    def shown(example: Example | None) -> list[Any] | None:
        return example and [example.scene, example.label]

    prior, games, worlds = run_prior(run), [], {}
    count, chosen = _replayed(run)
    for trajectory in (trajectory for trajectory in run.trajectories() if trajectory.game.id in chosen):
        hidden = trajectory.game.hidden
        worlds[hidden.tier] = hidden.world.values
        turns = [
            {
                "kind": turn.action.kind,
                "example": shown(turn.example),
                "text": "" if turn.action.kind == "experiment" else _clipped(turn.reply.text),
                "reason": _clipped(getattr(turn.action, "reason", "") or turn.reply.note),
                "reasoning": _clipped(turn.reply.reasoning),
            }
            for turn in trajectory.turns
        ]
        games.append(
            {
                "tier": hidden.tier,
                "family": hidden.family,
                "rule": hidden.rule,
                "outcome": trajectory.outcome,
                "seeds": [shown(seed) for seed in trajectory.game.seeds],
                "turns": [{key: value for key, value in turn.items() if value} for turn in turns],
                "alive": [len(belief) for belief in prior.beliefs(trajectory)],
            }
        )
    return {
        "count": count,
        "worlds": worlds,
        "list": sorted(games, key=lambda game: (game["tier"], game["family"], game["rule"])),
    }
