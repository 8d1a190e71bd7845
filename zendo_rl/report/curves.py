"""Training curves, read from checkpoints' folders."""

import math
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from zendo_rl.files import read_json_lines
from zendo_rl.models.card import METRICS_FILE, VALIDATION_WINS

MAX_POINTS = 1000  # of one curve


class Measure(NamedTuple):
    title: str
    unit: str
    is_share: bool = False


MEASURES = {
    "win_rate": Measure("Wins in training", "% of games", True),
    VALIDATION_WINS: Measure("Wins on validation classes", "% of games", True),
    "dev/headline": Measure("Wins on dev", "headline, %", True),
    "loss": Measure("SFT loss", "nats a token"),
    "experiments": Measure("Experiments", "a game"),
    "alive_at_first": Measure("Classes alive at the first submission", "median"),
    "never_submit": Measure("No submission", "% of games", True),
    "malformed": Measure("Malformed replies", "% of replies", True),
}
_REWARD = "rewards/"

Curve = dict[int, float]  # by step


def measure_of(name: str) -> Measure:
    return MEASURES.get(name) or Measure(f"Reward {name.removeprefix(_REWARD)}", "a game, before its weight")


def read_curves(checkpoint: Path | None) -> dict[str, Curve]:
    if not checkpoint or not (checkpoint / METRICS_FILE).exists():
        return {}
    curves: dict[str, Curve] = defaultdict(dict)
    for line in read_json_lines(checkpoint / METRICS_FILE):
        for name, value in line.items():
            if name in MEASURES or name.startswith(_REWARD):
                curves[name][line["step"]] = value
    if any(name.startswith(_REWARD) for name in curves):
        curves.pop("loss", None)  # GRPO's is a sum of advantages, which says nothing of progress
    if curves.get(f"{_REWARD}win") == curves.get("win_rate"):
        curves.pop(f"{_REWARD}win", None)
    return {name: _thinned(curve) for name, curve in curves.items()}


def _thinned(curve: Curve) -> Curve:
    """Evenly spaced, ending with the last."""
    return dict(list(curve.items())[:: -math.ceil(len(curve) / MAX_POINTS)][::-1])
