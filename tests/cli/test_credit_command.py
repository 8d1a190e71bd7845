import json
from pathlib import Path

import pytest
import yaml
from support import NOISE, ROOT, cli, cli_error, cli_json, lines

from zendo_rl.train.groups import Groups

MINE = """
from zendo_rl import Decisions

def going_on(trajectory, beliefs):
    return Decisions(content=[float(turn.action.kind == "experiment") for turn in trajectory.turns])
"""
RUNS = "--runs", "scientist.jsonl", "random.jsonl"
COMPACT = "--dialect", "compact", "--credit", "game"  # where the choice has a token of its own


def collect(*games):
    for player in ("scientist", "random"):
        cli(
            "collect",
            "--player",
            player,
            "--explain",
            *games,
            "--tiers",
            "T2",
            "--first",
            2,
            "--out",
            f"{player}.jsonl",
        )


def advantages(copy):
    return [token["advantage"] for turn in copy["turns"] for token in turn["tokens"]]


def test_a_win_is_centred_on_its_group_and_a_reward_for_content_spares_the_choice():
    collect("--games", "train")
    Path("mine.py").write_text(MINE)
    won, lost = cli_json("credit", *RUNS, "--rewards", "{win: 2}", "--credit", "game")["copies"]
    assert set(advantages(won)) == {1} and set(advantages(lost)) == {-1}
    mine = "--rewards", "{mine.py:going_on: 0.5}", *COMPACT
    copies = cli_json("credit", *RUNS, *mine)["copies"]
    values = [value["value"] for copy in copies for value in copy["rewards"]]
    choice, *content = copies[0]["turns"][0]["tokens"]
    assert (choice["text"].strip(), choice["advantage"]) == ("test", 0)
    assert [t["advantage"] for t in content] == pytest.approx(
        [0.5 * (1 - sum(values) / len(values))] * len(content)
    )
    assert "1 content" in cli("credit", *RUNS, *mine) and not Path("runs").exists()


def test_reasoning_gets_both_parts_credit():
    collect("--games", "train")
    Path("mine.py").write_text(MINE)
    keys = "--model", "tiny", "--tiny.chat_template", "qwen3", "--sampling.thinking", *COMPACT
    tokens = cli_json("credit", *RUNS, "--rewards", "{mine.py:going_on: 1}", *keys)["copies"][0]["turns"][0][
        "tokens"
    ]
    assert (
        tokens[0]["advantage"] > 0
        and "".join(t["text"] for t in tokens if not t["advantage"]).strip() == "test"
    )


def test_what_would_mislead_is_said(capsys):
    collect()
    cli("credit", "--runs", "scientist.jsonl", "--credit", "game")
    said = capsys.readouterr().err
    assert "a group of one" in said and "--games train" in said
    assert "not trained yet" in cli_error("credit", *RUNS, "--rewards", "{stop: 1}")
    cli("collect", "--player", "hasty", "--tiers", "T3", "--first", 1, "--out", "other.jsonl")
    assert "no game is finished in all" in cli_error("credit", *RUNS, "other.jsonl")


def test_it_shows_the_very_advantages_that_training_uses(monkeypatch):
    grpo = {
        "name": "grpo",
        "start": "sft",
        "rewards": NOISE,
        "num_generations": 4,
        "gradient_accumulation_steps": 1,
    }
    shared = {"max_steps": 1, "wandb": False, "tiers": ["T2"], "dev_first": 1, "budget": 5}
    shared |= {"per_device_train_batch_size": 4, "sampling": {"max_answer_tokens": 3}}
    Path("r.yaml").write_text(
        yaml.safe_dump(shared | {"stages": [{"name": "sft", "data": [{"games": 4}]}, grpo]})
    )
    trained, judged_rows = [], Groups.judged_rows

    def watched(*arguments):
        (rows,) = judged = judged_rows(*arguments)
        trained.append([weight for row in rows for weight in row.weights])
        return judged

    with monkeypatch.context() as patch:
        patch.setattr(Groups, "judged_rows", watched)
        cli("pipeline", "--config", "r.yaml")
    shown = [a for copy in cli_json("credit", "--config", "r.yaml")["copies"] for a in advantages(copy)]
    assert any(shown) and shown == trained[0]


def test_another_games_replies_are_credited():
    env, teacher = (f"{ROOT}/examples/triples.py:{name}" for name in ("Triples", "teacher"))
    cli("collect", "--env", env, "--player", teacher, "--first", 1, "--out", "a.jsonl")
    header, game = lines("a.jsonl")
    Path("b.jsonl").write_text(f"{json.dumps(header)}\n{json.dumps(game | {'outcome': 'loss'})}\n")
    keys = "--model", "tiny", "--env", env, "--runs", "a.jsonl", "b.jsonl", "--credit", "game"
    assert [set(advantages(copy)) for copy in cli_json("credit", *keys)["copies"]] == [{0.5}, {-0.5}]
