"""A user's own game gets what Zendo gets, with no code but its own file."""

import json
import runpy
import shutil
from collections import Counter
from pathlib import Path

import pytest
from support import ROOT, cli, cli_error, cli_json, lines, write_lines

from zendo_rl.core.chat import ChatFormat
from zendo_rl.data.dataset import trace_rows
from zendo_rl.data.traces import TraceFilter, read_text_traces
from zendo_rl.errors import UserError
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.models.tiny import tiny_tokenizer
from zendo_rl.rollout.text_prompter import ChatPrompter
from zendo_rl.train.recipe import load_recipe, recipe_from

ENV, TEACHER = "examples/triples.py:Triples", "examples/triples.py:teacher"
FORGETFUL = """
class Forgetful:
    # Each turn is a conversation of its own, and it has its own reward.
    def __init__(self, seed):
        self.turn, self.outcome, self.reward = 0, None, 0.25
    def observe(self):
        return [{"role": "user", "content": f"turn {self.turn}"}]
    def step(self, reply):
        self.turn += 1
        self.outcome = "loss" if self.turn == 3 else None

guess = lambda messages, rng: "submit " + " ".join(rng.choices(["any", "odd"], k=3))
turns = lambda trajectory, beliefs: len(trajectory.turns) + len(beliefs)
"""


@pytest.fixture(autouse=True)
def example(in_scratch_folder):
    shutil.copytree(ROOT / "examples", "examples")
    Path("mine.py").write_text(FORGETFUL)


def collect(out, *more, player=None, env=ENV):
    player = player or (TEACHER if env == ENV else "mine.py:guess")
    cli("collect", "--env", env, "--player", player, "--out", out, *more)
    return Path(out)


def test_the_tiny_model_learns_it_and_is_scored_on_rules_it_never_saw():
    brief = "--grpo.max_steps", 1, "--dev_first", 60, "--wandb", False
    printed = cli("pipeline", "--config", "examples/triples.yaml", "--out", "out", *brief)
    taught = {game["rule"] for game in lines("out/sft/traces-1.jsonl")[1:]}
    for stage in ("sft", "grpo"):
        found = cli_json("score", f"out/{stage}.dev.jsonl", "--verify", "--env", ENV)
        assert found["verified"] == 60 and found["headline"]["estimate"] > 0.7
        assert not taught & {game["rule"] for game in lines(f"out/{stage}.dev.jsonl")[1:]}
    assert "difference in points" in printed and '"chat"' in Path("out/report.html").read_text()
    assert Checkpoint("out/grpo").card.games == 6000 + 128


def test_runs_are_resumed_scored_compared_and_reported():
    whole = lines(taught := collect("taught.jsonl"))
    write_lines(taught, whole[:50])
    assert lines(collect(taught)) == whole
    headline = cli_json("score", taught)["headline"]
    assert (headline["estimate"], headline["scored"]) == (1, 200)
    assert headline["classes"] == len({game["rule"] for game in whole[1:]}) < 40
    (comparison,) = cli_json("compare", collect("guessed.jsonl", player="mine.py:guess"), taught)[
        "comparisons"
    ]
    assert comparison["verdict"] == "taught.jsonl is better"
    cli("report", taught, "guessed.jsonl")
    assert whole[1]["turns"][0]["reply"] in Path("report.html").read_text()
    assert "different envs" in cli_error("compare", taught, collect("other.jsonl", env="mine.py:Forgetful"))
    assert "this needs Zendo's" in cli_error("diagnose", taught)


@pytest.mark.parametrize(
    "edit",
    [
        lambda game: game.update(outcome="loss"),
        lambda game: game.update(rule="another"),
        lambda game: game.update(id=f"dev-7#{game['seed']}"),
        lambda game: game["turns"][1].update(prompt="maybe"),
        lambda game: game["turns"][-1].update(reply="submit nothing"),
    ],
)
def test_verify_replays_only_through_the_env_that_the_user_names(edit):
    header, game = lines(run := collect("run.jsonl", "--first", 1))
    assert "--env FILE.py" in cli_error("score", run, "--verify")
    assert cli_json("score", run, "--verify", "--env", ENV)["verified"] == 1
    edit(game)
    write_lines(run, [header, game])
    assert "run.jsonl, game dev-" in cli_error("score", run, "--verify", "--env", ENV)


@pytest.mark.parametrize(("env", "rows_a_game"), [(ENV, 1), ("mine.py:Forgetful", 3)])
def test_sft_rows_are_the_contexts_that_play_builds(env, rows_a_game):
    run = collect("run.jsonl", "--games", "train", "--first", 3, env=env)
    prompter = ChatPrompter(ChatFormat(tiny_tokenizer()))
    for trace in read_text_traces(run, TraceFilter(), Counter()):
        rows = list(trace_rows(trace, prompter))
        taught = prompter.chat.decode([row.ids[position] for row in rows for position in row.positions])
        assert taught == "".join(f"{turn.reply.text}<|end|>" for turn in trace.turns)
        assert len(rows) == rows_a_game
        seen, reply = trace.turns[-1]
        assert rows[-1].ids == prompter.prompt(seen).ids + prompter.chat.reply(reply.text)


def pipeline(env, *stages):
    keys = {"env": env, "wandb": False, "max_steps": 1, "dev_first": 2, "sampling": {"max_answer_tokens": 2}}
    Path("recipe.yaml").write_text(json.dumps(keys | {"stages": stages}))
    return "pipeline", "--config", "recipe.yaml", "--out", "out"


def test_a_dev_game_is_never_trained_on_whatever_its_file_calls_it():
    run = collect("run.jsonl", "--first", 2)
    run.write_text(run.read_text().replace('"dev"', '"train"'))
    assert "not a train game" in cli_error(*pipeline(ENV, {"name": "sft", "data": [{"file": str(run)}]}))


def test_its_own_reward_and_the_users_reach_grpo_after_sft_on_a_file_and_on_the_student():
    run = collect("run.jsonl", "--games", "train", "--first", 2, env="mine.py:Forgetful")
    sft = {"name": "sft", "data": [{"file": str(run)}, {"player": "student", "games": 2}]}
    grpo = {"name": "grpo", "start": "sft", "rewards": {"win": 1, "mine.py:turns": 1}}
    command = pipeline("mine.py:Forgetful", sft, grpo | {"logging_steps": 1, "dev_steps": 1})
    assert "turn 0" in cli(*command, "--dry-run")
    cli(*command)
    logged = {key: value for line in lines("out/grpo/metrics.jsonl") for key, value in line.items()}
    assert [logged[key] for key in ("rewards/win", "rewards/mine.py:turns", "dev/turns")] == [0.25, 3, 3]
    assert Checkpoint("out/sft").card.games == 2  # the student's replies are all cut off


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({}, "scientist plays only Zendo"),
        ({"distil": {}}, "distil needs"),
        ({"data": [{"player": TEACHER, "settled": True}]}, "settled has no effect"),
        ({"data": [{"player": TEACHER, "checks": ["show"]}]}, "checks has no effect"),
        ({"data": [{"player": TEACHER}], "budget": 9}, "budget has no effect"),
        ({"kind": "grpo", "rewards": {"information": 1}}, "information needs"),
    ],
)
def test_what_needs_zendo_is_refused(keys, cause):
    with pytest.raises(UserError, match=cause):
        recipe_from("recipe", {"stages": [{"name": "sft", "env": ENV, **keys}]}, {})


def test_an_env_for_all_stages_passes_over_one_that_learns_from_zendos_teachers():
    stages = load_recipe("quickstart", {"env": ENV}).stages
    assert (stages["sft"].env, stages["grpo"].env) == (None, ENV)


def test_the_examples_teacher_names_every_rule():
    example = runpy.run_path("examples/triples.py")
    rules = {example["Triples"](seed).rule for seed in range(2000)}
    run = collect("run.jsonl", "--games", "train", "--first", 1000)
    won = {
        game["rule"] for game in lines(run)[1:] + lines(collect("dev.jsonl"))[1:] if game["outcome"] == "win"
    }
    assert won == rules and len(rules) == 125
