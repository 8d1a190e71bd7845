"""Time zendo-rl beside the stock ways to do the same work. docs/speed.md gives the method.

python scripts/bench.py [--json] [--checkpoint FOLDER] [ROW...]
"""

import argparse
import importlib
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from zendo_rl.errors import UserError, errors_as_one_line
from zendo_rl.eval.tables import print_table
from zendo_rl.models.checkpoint import Checkpoint

# Each row's module and goal: a ratio to its peer, or for the engine a figure, which then stands as the peer.
ROWS = {
    "rollout-lockstep": ("rollouts", 6),
    "rollout-continuous": ("rollouts", 6),
    "rollout-smollm2": ("rollouts", 3),
    "grpo-step": ("training", 8),
    "sft": ("training", 3),
    "sft-beside-another": ("training", 1),
    "mlx": ("rollouts", 10),
    "experiments": ("engine", 20_000),
    "scientist": ("engine", 1000),
    "verdict": ("engine", 1),
    "verdict-at-limit": ("engine", 100),
    "help": ("engine", 0.3),
    "verify": ("engine", 5),
    "catalogue": ("engine", 3),
}


def measure(name: str, checkpoint: Checkpoint | None) -> dict[str, Any]:
    module, goal = ROWS[name]
    print(f"timing {name}", file=sys.stderr)
    with redirect_stdout(sys.stderr):
        row = getattr(importlib.import_module(f"bench_{module}"), name.replace("-", "_"))(checkpoint)
    if module == "engine":  # with no peer, the goal stands in for one
        row, goal = {"peer": goal} | row, 1
    speedup = row["ours"] / row["peer"] if row["unit"].endswith("/s") else row["peer"] / row["ours"]
    return row | {"goal": goal, "ratio": speedup}


def trained_tiny_model(given: str | None) -> Checkpoint:
    default = Path("runs/bench/sft")
    if not given and not (default / "zendo.json").exists():
        from zendo_rl.pipeline.run import Pipeline
        from zendo_rl.train.recipe import load_recipe

        print(f"{default} is missing, so it is made first.", file=sys.stderr)
        pipeline = Pipeline(load_recipe("bench", {}), default.parent)
        pipeline.check(["sft"])
        pipeline.run("sft")
    return Checkpoint(given or default)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"default: all of {', '.join(ROWS)}")
    parser.add_argument("--checkpoint", help="a trained tiny model (default: that of configs/bench.yaml)")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    names = arguments.rows or list(ROWS)
    if unknown := set(names) - ROWS.keys():
        raise UserError(f"unknown row {min(unknown)}")
    needs_model = any(ROWS[name][0] in ("rollouts", "training") for name in names)
    checkpoint = trained_tiny_model(arguments.checkpoint) if needs_model else None
    rows = {name: measure(name, checkpoint) for name in names}
    if arguments.json:
        print(json.dumps(rows))
    else:
        columns = ["unit", "ours", "peer", "ratio", "goal"]
        print_table("Speed", ["", *columns], ([name, *map(row.get, columns)] for name, row in rows.items()))


if __name__ == "__main__":
    with errors_as_one_line():
        main()
