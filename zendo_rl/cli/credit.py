"""`zendo-rl credit`: each turn's rewards, and each token's advantage."""

import json
from argparse import Namespace
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from zendo_rl.cli.launch import recipe_for
from zendo_rl.errors import printable
from zendo_rl.eval.tables import print_table
from zendo_rl.pipeline.credit import group_credit
from zendo_rl.pipeline.run import Pipeline
from zendo_rl.train.flags import parse_flags

_WIDTH = 60  # of the text of a run of tokens


def run_credit(arguments: Namespace) -> None:
    flags = parse_flags(arguments.keys) | ({"stage": arguments.stage} if arguments.stage else {})
    recipe, name, _ = recipe_for("grpo", arguments.config, arguments.out, flags)
    recipe.print_notes()
    pipeline = Pipeline(recipe, Path(arguments.out or Path("runs", recipe.name)))
    credit = group_credit(pipeline, name, list(dict.fromkeys(arguments.runs)), arguments.game)
    if arguments.json:
        print(json.dumps(credit))
        return
    weights, copies = credit["weights"], credit["copies"]
    print_table(
        f"Game {credit['game']}: each reward's total, before its weight",
        ["", "outcome", "turns", *(f"{name} (× {weight:g})" for name, weight in weights.items())],
        ([c["name"], c["outcome"], len(c["turns"]), *(_total(c, name) for name in weights)] for c in copies),
    )
    by_turn = [
        n for n in weights if any(v["reward"] == n and v["turn"] for c in copies for v in c["rewards"])
    ]
    for copy in copies:
        print_table(
            f"{copy['name']}: {copy['outcome']}. Each token of a row has that advantage, from all rewards",
            ["turn", "alive", *by_turn, "advantage", "tokens"],
            _rows(copy, by_turn),
            text_columns=["tokens"],
        )
    for advantage, text in _runs(credit["paid_forks"]):
        print(printable(f"\nDrawn again in a fork, and paid {advantage}: {text}"))
    if not any(token["advantage"] for c in copies for turn in c["turns"] for token in turn["tokens"]):
        print("\nNo token of these games has an advantage. Try another --game.")


def _total(copy: dict[str, Any], reward: str) -> float:
    return sum((value["value"] for value in copy["rewards"] if value["reward"] == reward), 0.0)


def _runs(tokens: Sequence[dict[str, Any]]) -> Iterator[tuple[str, str]]:
    """Neighbours with the same advantage go together."""
    for advantage, run in groupby(tokens, lambda token: token["advantage"]):
        text = " ".join("".join(token["text"] for token in run).split())
        short = text if len(text) <= _WIDTH else f"{text[: _WIDTH - 20]} ... {text[-15:]}"
        yield f"{advantage:+.3g}" if advantage else "0", short


def _rows(copy: dict[str, Any], rewards: Sequence[str]) -> Iterator[list[object]]:
    def given(reward: str, turn: int) -> str:
        values = [v for v in copy["rewards"] if (v["reward"], v["turn"]) == (reward, turn)]
        return ", ".join(f"{v['value'] + 0:.3g} {v['part']}" for v in values)

    for number, turn in enumerate(copy["turns"], 1):
        first = [number, turn["alive"], *(given(reward, number) for reward in rewards)]
        for place, run in enumerate(_runs(turn["tokens"])):
            yield [*([""] * len(first) if place else first), *run]
