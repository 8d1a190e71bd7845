"""Seconds that each command takes from a shell, on a small and a large input.

python scripts/bench_commands.py CHECKPOINT    # a trained tiny model, such as runs/bench/sft
"""

import argparse
import json
import shlex
import subprocess
import tempfile
from pathlib import Path

from bench_engine import COMMAND, seconds

from zendo_rl.eval.tables import print_table
from zendo_rl.game.world import BASE_WORLD

SIZES = {  # games are counted in each of six tiers
    "small": {"games": 4, "dev": "--tiers T2 --first 4", "prior": "unseen-value", "scenes": 10, "steps": 2},
    "large": {"games": 2000, "dev": "", "prior": "open", "scenes": 100_000, "steps": 50},
}
# In order, since some read what others wrote.
COMMANDS = {
    "rules": "rules --prior {prior}",
    "label": "label '(exists x (= (color x) RED))' scenes.jsonl",
    "play": "play --player {model}",
    "collect, scripted": "collect --player fallible --games train --first {games} --out a.jsonl",
    "collect, half": "collect --player scientist --games train --first {games} --shard 1/2 --out 1.jsonl",
    "collect, rest": "collect --player scientist --games train --first {games} --shard 2/2 --out 2.jsonl",
    "collect, model": "collect --player {model} {dev} --out model.jsonl",
    "collect, MLX": "collect --player {model} --backend mlx {dev} --out mlx.jsonl",
    "merge": "merge 1.jsonl 2.jsonl --out b.jsonl",
    "score": "score a.jsonl",
    "score --verify": "score a.jsonl --verify",
    "diagnose": "diagnose a.jsonl",
    "compare": "compare a.jsonl b.jsonl",
    "show": "show a.jsonl --outcome win",
    "report": "report a.jsonl b.jsonl --out report.html",
    "dataset": "dataset a.jsonl --out dataset",
    "export": "export {model} --out exported",
    "eval": "eval {model} {dev} --out eval",
    "credit": "credit --config recipe.yaml --model {model}",
    "pipeline --dry-run": "pipeline --config recipe.yaml --dry-run",
    "pipeline": "pipeline --config recipe.yaml --out run",
}
SCENE = json.dumps(BASE_WORLD.scene_to_json((0, 5, 40)))
RECIPE = """\
model: {model}
wandb: false
dev_first: 4
stages:
  - {{name: sft, data: [{{games: {games}}}], max_steps: {steps}}}
  - {{name: grpo, start: sft, max_steps: {steps}}}
"""


def timed(model: Path, size: dict) -> list[float]:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "scenes.jsonl").write_text(f"{SCENE}\n" * size["scenes"])
        Path(scratch, "recipe.yaml").write_text(RECIPE.format(model=model, **size))

        def run(command: str) -> float:
            words = shlex.split(command.format(model=shlex.quote(str(model)), **size))
            return seconds(
                lambda: subprocess.run([*COMMAND, *words], cwd=scratch, check=True, stdout=subprocess.DEVNULL)
            )

        return list(map(run, COMMANDS.values()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    model = parser.parse_args().checkpoint.resolve()
    print_table("Seconds", ["", *SIZES], zip(COMMANDS, *(timed(model, size) for size in SIZES.values())))
