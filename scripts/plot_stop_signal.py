"""Plot and tabulate runs of configs/stop-signal.yaml, one folder a seed.

python scripts/plot_stop_signal.py runs/stop-0 runs/stop-1 runs/stop-2 --out stop-signal.png
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from zendo_rl.errors import errors_as_one_line
from zendo_rl.eval.diagnose import diagnose
from zendo_rl.eval.score import score
from zendo_rl.eval.tables import number, print_table
from zendo_rl.files import read_json_lines
from zendo_rl.models.card import METRICS_FILE
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.rollout.runfile import RunFile

ARMS = ("win", "stop", "win-stop", "flat-bonus")
PANELS = {
    "win_rate": "Wins",
    "experiments": "Experiments a game",
    "alive_at_stop": "Classes alive at the stop (median)",
}
ON_DEV = ("experiments", "alive_at_stop", "never_submit", "stop_follows_settling")
WINDOW = 4  # steps, for smoothing


def curve(run: Path, arm: str, measure: str) -> tuple[np.ndarray, np.ndarray]:
    """Against the games that the arm itself has played."""
    lines = [line for line in read_json_lines(run / arm / METRICS_FILE) if measure in line]
    games = np.array([line["games"] for line in lines]) - Checkpoint(run / "hasty").card.games
    return games[WINDOW - 1 :], np.convolve(
        [line[measure] for line in lines], np.ones(WINDOW) / WINDOW, "valid"
    )


def plot(runs: list[Path], out: Path) -> None:
    figure = Figure(figsize=(12, 3.4), layout="constrained")
    for axes, (measure, title) in zip(figure.subplots(1, len(PANELS)), PANELS.items()):
        for colour, arm in enumerate(ARMS):
            games, by_seed = zip(*(curve(run, arm, measure) for run in runs))
            axes.plot(games[0], np.mean(by_seed, axis=0), f"C{colour}", label=arm)
            axes.fill_between(
                games[0], np.min(by_seed, axis=0), np.max(by_seed, axis=0), color=f"C{colour}", alpha=0.15
            )
        axes.set(title=title, xlabel="games played", yscale="log" if measure == "alive_at_stop" else "linear")
    figure.axes[0].legend()
    figure.savefig(out, dpi=90)


def row(runs: list[Path], stage: str, target: float) -> list[str]:
    files = [RunFile(run / f"{stage}.dev.jsonl") for run in runs]
    found = [diagnose(file)["all"] for file in files]
    curves = [curve(run, stage, "win_rate") for run in runs if stage in ARMS]
    columns = [
        [100 * score(file)["t2_t4"]["estimate"] for file in files],
        *([one[measure] for one in found] for measure in ON_DEV),
        [next(iter(games[wins >= target]), "never") for games, wins in curves],
    ]
    return [stage, *(", ".join(map(number, by_seed)) for by_seed in columns)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument(
        "--target", type=float, default=0.3, help="the training win rate to count games up to"
    )
    arguments = parser.parse_args()
    plot(arguments.runs, arguments.out)
    rows = [row(arguments.runs, stage, arguments.target) for stage in ("base", "hasty", *ARMS)]
    print_table("On dev, by seed", ["", "T2-T4 wins, %", *ON_DEV, f"games to {arguments.target:.0%}"], rows)


if __name__ == "__main__":
    with errors_as_one_line():
        main()
