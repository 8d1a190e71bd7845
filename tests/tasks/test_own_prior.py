"""A recipe on a plain file of rules, in a world of its own."""

import json
from itertools import product
from pathlib import Path

import pytest
import yaml
from support import cli, cli_error, lines

from zendo_rl.cli import training
from zendo_rl.models.card import listed_rules
from zendo_rl.models.checkpoint import Checkpoint

VALUES = {
    "color": ["TEAL", "PINK", "GREY"],
    "shape": ["CUP", "JUG"],
    "size": ["WEE", "BIG"],
    "orientation": ["UP"],
}
FORMS = ("(exists x {})", "(forall x {})", "(not (exists x {}))", "(= (count x {}) 1)", "(= (count x {}) 2)")
RULES = [
    form.format(f"(and (= (color x) {color}) (= (shape x) {shape}) (= (size x) {size}))")
    for form, color, shape, size in product(FORMS, *list(VALUES.values())[:3])
][:50]
RECIPE = {
    "tiny": {"num_hidden_layers": 1, "hidden_size": 16, "intermediate_size": 16},
    "wandb": False,
    "budget": 4,
    "sampling": {"max_answer_tokens": 2},
    "max_steps": 1,
    "per_device_train_batch_size": 2,
    "gradient_accumulation_steps": 1,
    "report": ["grpo"],
    "stages": [
        {"name": "sft", "prior": "mine.txt", "world": "world.yaml", "data": [{"games": 40}]},
        {"name": "grpo", "start": "sft", "num_generations": 2, "rewards": {"win": 1, "stop": 1}},
    ],
}
RUN = ("pipeline", "--config", "recipe.yaml", "--out", "out")


@pytest.fixture(autouse=True)
def files(in_scratch_folder):
    Path("mine.txt").write_text("\n".join(RULES))
    Path("world.yaml").write_text(yaml.safe_dump({"attributes": VALUES, "max_pieces": 3}))
    Path("recipe.yaml").write_text(yaml.safe_dump(RECIPE))


def test_it_trains_on_those_rules_alone_and_reports_on_the_held_out_ones(capsys, monkeypatch):
    monkeypatch.setattr(training, "DEFAULT_PRIORS", ())
    cli(*RUN, "--grpo.tiers", "T1", "--dev_first", 10)
    notes = capsys.readouterr().err
    assert "stage sft trains on mine: 45 classes to train on and 5 held out. Left out: 0 dev" in notes
    assert "stage grpo keeps the split of mine: 45 classes" in notes and "tiers has no effect" in notes

    first, last = (Checkpoint(f"out/{name}").card for name in ("sft", "grpo"))
    held_out = {cls.rule for cls in last.source.held_out}
    assert first.source.classes == last.source.classes and len(held_out) == 5 and held_out < set(RULES)
    traces = lines("out/sft/traces-1.jsonl")[1:]
    submitted = {turn["rule"] for game in traces for turn in game["turns"] if "rule" in turn}
    trained = {rule for rule, _ in listed_rules(last.trained)}
    assert {game["rule"] for game in traces} <= trained and trained | submitted <= set(RULES) - held_out
    for name in ("sft", "grpo"):
        assert {game["rule"] for game in lines(f"out/{name}.dev.jsonl")[1:]} == held_out
    own = json.loads(Path("out/eval/results.json").read_text())["players"][0]["sets"]["mine-held-out"]
    assert (own["classes"], own["trained_classes"], own["held_out"]) == (5, 0, True)

    Path("mine.txt").write_text("# the same rules\n" + "\r\n".join(RULES).lower())
    cli(*RUN, "--grpo.tiers", "T1", "--dev_first", 10)
    assert "grpo: already trained" in capsys.readouterr().err
    Path("mine.txt").write_text("\n".join(RULES[1:]))
    assert "inputs.mine.txt was" in cli_error(*RUN, "--grpo.tiers", "T1", "--dev_first", 10)


def test_the_dry_run_tells_each_stage_its_rules():
    printed = cli(*RUN, "--dry-run")
    assert "# stage grpo keeps the split of mine: 45 classes" in printed and "TEAL" in printed


def test_a_bad_prior_of_a_later_stage_is_found_before_any_training():
    Path("bad.txt").write_text(f"{RULES[0]}\n")
    assert "bad.txt, line 1" in cli_error(*RUN, "--grpo.prior", "bad.txt")
    assert not Path("out/sft").exists()


def test_the_default_teacher_wins_in_that_world():
    played = ("--player", "scientist", "--games", "train", "--first", 50)
    cli("collect", *played, "--prior", "mine.txt", "--world", "world.yaml", "--out", "run.jsonl")
    assert {game["outcome"] for game in lines("run.jsonl")[1:]} == {"win"}
    assert "50 games" in cli("dataset", "run.jsonl", "--out", "set")
