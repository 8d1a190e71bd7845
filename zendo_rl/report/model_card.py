"""A checkpoint's README.md, as the Hugging Face Hub shows it."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from zendo_rl import __version__
from zendo_rl.core.seeding import digest
from zendo_rl.eval.score import score
from zendo_rl.eval.tables import score_cells
from zendo_rl.files import read_json_lines
from zendo_rl.models.card import METRICS_FILE, README_FILE, VALIDATION_WINS
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.outputs import write_whole
from zendo_rl.report.formats import markdown_grid, markdown_text
from zendo_rl.rollout.runfile import RunFile

EXTENDED = "extended_at"  # in a stage's recorded config: the steps from which it was trained further
_SEAL = "<!-- zendo-rl rewrites this file until you edit it: {} -->\n"


def unedited_card(folder: Path) -> list[Path]:
    """Its README, unless that is missing or a person has written in it."""
    path = folder / README_FILE
    *lines, last = (path.read_text("utf-8", "replace") if path.exists() else "").splitlines(True) or [""]
    return [path] if last == _SEAL.format(digest("".join(lines))) else []


def write_model_card(
    checkpoint: Checkpoint, config: dict[str, Any] | None = None, dev: RunFile | None = None
) -> None:
    """`config` is that of the stage that made it."""
    path = checkpoint.folder / README_FILE
    if path.exists() and not unedited_card(checkpoint.folder):
        return
    base = (checkpoint.adapter or {}).get("base_model_name_or_path") or (config or {}).get("model", "")
    is_on_hub = re.fullmatch(r"\w[\w.-]*/[\w.-]+", base) and not Path(base).exists()
    about = {
        "library_name": "peft"
        if checkpoint.adapter
        else "mlx"
        if checkpoint.is_mlx_export
        else "transformers",
        **({"base_model": base} if is_on_hub else {}),
        "tags": ["zendo-rl"],
    }
    env = (config or {}).get("env")
    parts = [
        f"---\n{yaml.safe_dump(about, sort_keys=False)}---",
        f"# A {'text game' if env else 'Zendo'} player",
        f"Trained with zendo-rl {__version__}. To score it:",
        f"    zendo-rl collect --player THIS_FOLDER{' --env FILE.py:FACTORY' if env else ''} --out run.jsonl",
        "## Training",
        markdown_grid([("", ""), *_training(checkpoint, config or {})]).rstrip(),
    ]
    if dev:
        cells = [(name, str(cell)) for name, cell in score_cells(score(dev)).items()]
        parts += ["## Dev games", markdown_grid([("", "wins, % [95% interval]"), *cells]).rstrip()]
    limits = [f"Its training history has a gap: {gap}." for gap in checkpoint.card.unknown_history]
    if not env:
        limits.append(
            "The engine is a reconstruction of ZendoBench's, so its scores are not ZendoBench scores."
        )
    limits.append("It has been tested on nothing but this game.")
    text = "\n\n".join([*parts, "## Limits", "\n".join(f"- {markdown_text(limit)}" for limit in limits), ""])
    write_whole(path, text + _SEAL.format(digest(text)))


def _training(checkpoint: Checkpoint, config: dict[str, Any]) -> Iterator[tuple[str, str]]:
    card, path = checkpoint.card, checkpoint.folder / METRICS_FILE
    yield (
        "Architecture",
        checkpoint.text_config["model_type"] + (", with an adapter" if checkpoint.adapter else ""),
    )
    if config:
        start = f"stage {config['start']}" if config.get("start") else Path(config["model"]).name
        yield "Last stage", f"{config['kind'].upper()} from {start}, seed {config['seed']}: see config.yaml"
    if rewards := config.get("rewards"):
        weights = {name: r.get("weight", 1) if isinstance(r, dict) else r for name, r in rewards.items()}
        yield "Rewards", ", ".join(f"{Path(name).name} × {weight:g}" for name, weight in weights.items())
    if metrics := read_json_lines(path) if path.exists() else []:
        extended = "".join(f", extended at {step:,}" for step in config.get(EXTENDED, ()))
        yield "Steps", f"{metrics[-1]['step']:,}{extended}"
    if checks := [(line[VALIDATION_WINS], line["step"]) for line in metrics if VALIDATION_WINS in line]:
        yield "Weights kept", "of step {1:,}, which won {0:.1%} on validation classes".format(*max(checks))
    yield "In all stages", f"{card.games:,} games and {card.flops:.2e} FLOPs"
    if card.source:
        yield "Prior", card.source.describe()
    trained, excluded = (sum(len(part.rules) for part in lists) for lists in (card.trained, card.excluded))
    yield "Zendo rules", f"{trained:,} trained on, and {excluded:,} kept out by name: see zendo.json"
    yield "Dialect", card.dialect
