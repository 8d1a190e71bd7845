"""The files here were written by the first release, commit d1e8071. Never write them again.

`sft` is a very small model, trained on T1 without `unseen-pairs`, and `sft.dev.jsonl` is its play.
`short-context.jsonl` is the same in a context of 100 tokens. `train.jsonl` holds games of `hasty`.
"""

import json
import shutil
from pathlib import Path

import pytest
from support import cli, cli_json, lines

from zendo_rl.game.prior_files import load_excluded
from zendo_rl.models.card import CARD_FILE, OLD_CARD, listed_rules
from zendo_rl.models.checkpoint import Checkpoint

HERE = Path(__file__).parent


@pytest.mark.parametrize("name", ["sft.dev", "short-context", "train"])
def test_a_run_file_verifies_and_is_scored_whole(name):
    found = cli_json("score", HERE / f"{name}.jsonl", "--verify")
    assert (found["verified"], found["scored"], found["unfinished"]) == (6, 6, 0)
    assert found["out_of_context"] == (6 if name == "short-context" else 0)
    assert cli_json("diagnose", HERE / f"{name}.jsonl")["all"]["games"] == 6


def test_a_stopped_run_of_training_games_is_finished_and_learned_from():
    Path("run.jsonl").write_text("".join((HERE / "train.jsonl").read_text().splitlines(keepends=True)[:4]))
    games = "--games", "train", "--tiers", "T2", "--first", 6, "--exclude", "unseen-pairs"
    cli("collect", "--player", "hasty", *games, "--check", "show", "--out", "run.jsonl")
    assert lines("run.jsonl") == lines(HERE / "train.jsonl")
    assert "6 games" in cli("dataset", "run.jsonl", "--out", "set")


def test_the_card_opens_whole_with_an_unknown_history():
    old, card = json.loads((HERE / "sft" / CARD_FILE).read_text()), Checkpoint(HERE / "sft").card
    kept = old.keys() - {"format", "excluded", "still_excluded"}
    assert card.model_dump(include=kept) == {key: old[key] for key in kept}
    assert (card.excluded_names, card.unknown_history) == (["unseen-pairs"], [OLD_CARD])


def test_the_checkpoint_plays_as_it_did_and_continues_its_run_file():
    command = "collect", "--player", HERE / "sft", "--backend", "torch", "--tiers", "T1", "--first", 6
    Path("run.jsonl").write_text((HERE / "sft.dev.jsonl").read_text().splitlines(keepends=True)[0])
    cli(*command, "--out", "run.jsonl")
    now, then = ({g["id"]: g for g in lines(path)[1:]} for path in ("run.jsonl", HERE / "sft.dev.jsonl"))
    assert now == then
    assert "unknown: 0 on record" in cli("score", "run.jsonl")


def test_training_goes_on_from_the_checkpoint_without_what_it_excluded():
    shutil.copytree(HERE / "sft", "start")
    stage = {"name": "sft", "data": [{"games": 20}], "max_steps": 1, "exclude": ["unseen-value"]}
    recipe = {"model": "./start", "tiers": ["T2"], "wandb": False, "dev_first": 1, "stages": [stage]}
    Path("more.yaml").write_text(json.dumps(recipe))
    cli("pipeline", "--config", "more.yaml", "--out", "more")
    before, after = Checkpoint("start").card, Checkpoint("more/sft").card
    barred = {(c.rule, c.world) for p in load_excluded(["unseen-pairs", "unseen-value"]) for c in p.classes}
    assert set(listed_rules(after.excluded)) == barred and not barred & set(after.rules()) - set(
        before.rules()
    )
    assert set(after.rules()) > set(before.rules()) and after.games == before.games + 20
    assert (after.excluded_names, after.unknown_history) == ([], [OLD_CARD])
    assert (HERE / "sft" / CARD_FILE).read_bytes() == Path("start", CARD_FILE).read_bytes()
