"""Against verifiers itself, with a loopback server as the model."""

import asyncio
from pathlib import Path

import pytest
from endpoints import completion, serving

vf = pytest.importorskip("verifiers.v1", reason="the extra `verifiers` is not installed")

from verifiers.v1.cli.run import run_episodes  # noqa: E402
from verifiers.v1.configs.cli.run import RunnerConfig  # noqa: E402
from verifiers.v1.utils.loaders import load_environment  # noqa: E402

from zendo_rl.adaptors.games import GameKeys, Games  # noqa: E402

KEYS = {"tiers": ["T1"], "budget": 7}


def config(url, split="train", player=None, **more):
    env = {"taskset": {"id": "zendo-rl", "split": split, "games": KEYS}, "player": player or {}}
    client = {"type": "eval", "base_url": url, "api_key_var": "ZENDO_API_KEY"}
    return RunnerConfig.model_validate({"env": env, "model": "m", "client": client} | more)


def run(say, **keys):
    requests = []

    def respond(request, _):
        requests.append(request["messages"])
        status, body = completion(say(request["messages"]))
        return status, body | {"id": "c", "object": "chat.completion", "created": 0, "model": "m"}

    with serving(respond) as url:
        episodes = asyncio.run(run_episodes(config(url, select={"limit": 1}, **keys)))
    assert all(episode.ok for episode in episodes), episodes
    return [episode.traces[0] for episode in episodes], requests


def test_dev_is_finite_and_training_is_endless():
    dev, train = (load_environment(config("http://127.0.0.1/v1", s).env).taskset for s in ("dev", "train"))
    hidden = [dev.games.game(task.data.split, task.data.game).hidden for task in dev]
    assert len(hidden) == 30 and {cls.split for cls in hidden} == {"dev"} and not train.bounded
    assert {train.games.game(t.data.split, t.data.game).hidden.split for t in train.take(50)} == {"train"}


def test_a_game_is_one_conversation_and_a_win_is_rewarded():
    rule = Games(GameKeys(**KEYS)).train[0].hidden.rule
    replies = ["<think>submit true</think>test RED BLOCK SMALL FLAT", "submit false", f"submit {rule}"]
    (trace,), requests = run(lambda messages: replies[len(messages) // 2 - 1])
    assert trace.reward == 1 and len(requests) == 3
    system, _, _, label, _, verdict = (message["content"] for message in requests[-1])
    assert "Your budget is 7." in system and label in ("yes", "no") and verdict.startswith("wrong\n")


@pytest.mark.parametrize(("player", "turns"), [({}, 5), ({"max_turns": 2}, 2)])
def test_a_game_that_runs_out_earns_nothing_and_its_rule_is_in_no_trace(player, turns):
    (trace,), requests = run(lambda _: "hello", player=player)
    assert (trace.reward, len(requests)) == (0, turns)
    (saved,) = Path().rglob("traces.jsonl")
    assert Games(GameKeys(**KEYS)).train[0].hidden.rule not in saved.read_text()
