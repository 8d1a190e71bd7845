"""Against loopback servers that the tests start."""

import json
import random
import socket
import subprocess
import time
from collections import Counter
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import pytest
from endpoints import SUBMIT, collect, completion, serving
from support import BIN, SMALL_RECIPE, cli, cli_error, cli_json, lines

from zendo_rl.core.chat import split_reasoning

KEY = "sk-not-a-real-key-1234"


def test_faults_lose_no_game_and_leak_no_key(monkeypatch, capsys):
    monkeypatch.setenv("ZENDO_API_KEY", KEY)
    rng, served = random.Random(0), Counter()

    def respond(request, headers):
        assert headers["Authorization"] == f"Bearer {KEY}"
        fault = rng.choice(["429", "500", "slow", "empty", "null", "torn", "cut", *[""] * 12])
        served[fault] += 1
        if fault in ("429", "500"):
            return int(fault), {"error": {"message": f"trouble with {KEY}"}}
        if fault == "slow":
            time.sleep(0.6)
        faults = {
            "empty": (200, {"choices": []}),
            "null": completion(None),
            "torn": (200, b'{"choi'),
            "cut": completion('{"act', "length"),
        }
        return faults.get(fault) or completion(f"```json\n{SUBMIT}\n```")

    with serving(respond) as url:
        for _ in range(30):
            with suppress(SystemExit):
                cli(*collect(url, first=40), "--timeout", 0.4, "--retries", 0)
                break
    assert len(served) == 8
    games = lines("run.jsonl")[1:]
    assert any(game["outcome"] == "unfinished" for game in games)
    score = cli_json("score", "run.jsonl", "--verify")
    assert (score["scored"], score["unfinished"]) == (40, 0)
    turns = [turn for game in games for turn in game["turns"]]
    assert {(turn["action"], turn.get("cut", False)) for turn in turns} == {
        ("submit", False),
        ("malformed", True),
    }
    assert KEY not in Path("run.jsonl").read_text() + "".join(capsys.readouterr())


def test_a_passing_error_is_retried():
    statuses = iter([429, 503])
    with serving(lambda *_: (status, {}) if (status := next(statuses, None)) else completion(SUBMIT)) as url:
        cli(*collect(url))
    assert [game["outcome"] for game in lines("run.jsonl")[1:]] == ["loss"]


@pytest.mark.parametrize(("status", "cause"), [(500, "keeps failing"), (401, "refused")])
def test_an_endpoint_that_never_answers_stops_the_run_with_the_cause(status, cause, monkeypatch):
    monkeypatch.setenv("ZENDO_API_KEY", KEY)
    with serving(lambda *_: (status, {"error": {"message": f"no luck for {KEY}"}})) as url:
        message = cli_error(*collect(url, first=100), "--retries", 0)
    assert cause in message and "no luck" in message and KEY not in message
    assert len(lines("run.jsonl")) < 20


def test_another_services_key_is_not_sent(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    seen = []
    with serving(lambda _, headers: seen.append(str(headers)) or completion(SUBMIT)) as url:
        cli(*collect(url))
    assert seen and KEY not in "".join(seen)


def test_calls_cut_at_the_cap_are_counted_apart():
    with serving(lambda *_: completion(None, "length", reasoning=f"Perhaps {SUBMIT}")) as url:
        cli(*collect(url))
    found = cli_json("diagnose", "run.jsonl")["all"]
    assert (found["cut"], found["submissions"]) == (1, 0)
    assert split_reasoning(f"<think>Perhaps {SUBMIT}") == (f"Perhaps {SUBMIT}", "")


def test_a_real_server_plays_as_the_checkpoint_does_and_its_traces_train(trained):
    cli("export", trained / "grpo", "--format", "mlx", "--out", "served")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [BIN / "mlx_lm.server", "--model", "served", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(600):
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            games = (
                "--games",
                "train",
                "--tiers",
                "T2",
                "--first",
                4,
                "--dialect",
                "compact",
                "--temperature",
                0,
                "--max-answer-tokens",
                48,
            )
            cli(
                "collect",
                "--player",
                f"http://127.0.0.1:{port}/v1",
                "--model",
                "default_model",
                *games,
                "--out",
                "http.jsonl",
            )
        finally:
            server.terminate()
    cli("collect", "--player", trained / "grpo", *games, "--out", "local.jsonl")
    # A server encodes the history anew, so after a garbled reply the two may part.
    http, local = (
        {
            g["id"]: [t["reply"] for t in takewhile(lambda t: t["action"] != "malformed", g["turns"])]
            for g in lines(f)[1:]
        }
        for f in ("http.jsonl", "local.jsonl")
    )
    assert http == local and sum(map(len, http.values())) > 20
    flags = (
        "--traces",
        "http.jsonl",
        "--max_steps",
        1,
        "--dev_first",
        1,
        "--grpo.per_device_train_batch_size",
        4,
    )
    cli("pipeline", "--config", SMALL_RECIPE, "--out", "student", *flags)
    assert json.loads(Path("student/sft/zendo.json").read_text())["games"] == 4


@pytest.mark.parametrize(
    ("flags", "sent"), [((), None), (("--thinking",), True), (("--no-thinking",), False)]
)
def test_thinking_is_set_only_when_asked_and_a_placeholder_key_harms_no_reply(flags, sent, monkeypatch):
    monkeypatch.setenv("ZENDO_API_KEY", "t")
    requests = []
    with serving(lambda request, _: requests.append(request) or completion(SUBMIT)) as url:
        cli(*collect(url), *flags)
    header, game = lines("run.jsonl")
    assert (
        requests[0].get("chat_template_kwargs", {}).get("enable_thinking")
        is sent
        is header["sampling"].get("thinking")
    )
    assert game["turns"][0]["reply"] == SUBMIT
