"""What is sent to an endpoint."""

import threading
from pathlib import Path

import pytest
from endpoints import SUBMIT, collect, completion, error, recording, serving, streamed
from support import cli, cli_error, cli_json, lines, write_lines

from zendo_rl.players.hosted.request import HostedSampling

ALWAYS = {"model": "m", "stream": True, "stream_options": {"include_usage": True}}


def sent(*flags):
    with recording(lambda _: streamed(SUBMIT)) as (url, requests):
        cli(*collect(url), *flags)
    return [{name: value for name, value in request.items() if name != "messages"} for request in requests]


@pytest.mark.parametrize(
    ("flags", "fields"),
    [
        ("", {}),
        ("--temperature 0", {"temperature": 0}),
        ("--top-p 1 --top-k 0 --min-p 0", {"top_p": 1, "top_k": 0, "min_p": 0}),
        (
            "--min-p 0.05 --top-k 20 --presence-penalty 1.5",
            {"min_p": 0.05, "top_k": 20, "presence_penalty": 1.5},
        ),
        ("--reasoning-effort high --max-answer-tokens 900", {"reasoning_effort": "high", "max_tokens": 900}),
        ("--thinking --thinking-switch reasoning", {"reasoning": {"enabled": True}}),
        ("--no-thinking --thinking-switch enable_thinking", {"enable_thinking": False}),
        (
            '--thinking --extra-body {"chat_template_kwargs":{"a":1},"provider":{"only":["x"]}}',
            {"chat_template_kwargs": {"enable_thinking": True, "a": 1}, "provider": {"only": ["x"]}},
        ),
    ],
)
def test_only_what_was_set_is_sent(flags, fields):
    assert sent(*flags.split()) == [ALWAYS | fields] * 2
    is_said = "the provider's temperature" in cli("score", "run.jsonl")
    assert is_said == ("temperature" not in fields)


@pytest.mark.parametrize(
    ("url", "fields"),
    [
        ("https://openrouter.ai/api/v1", {"reasoning": {"enabled": False}}),
        ("https://api.deepseek.com", {"thinking": {"type": "disabled"}}),
        ("https://api.openai.com/v1", {"reasoning_effort": "none"}),
        ("http://127.0.0.1:8000/v1", {"chat_template_kwargs": {"enable_thinking": False}}),
    ],
)
def test_each_provider_has_its_own_switch_for_thinking(url, fields):
    assert HostedSampling(thinking=False).fields(url) == fields  # nothing is called


def test_seeds_differ_by_call_and_repeat_by_run():
    first, again = ([fields["seed"] for fields in sent("--seeded", "--out", out)] for out in ("a", "b"))
    assert first == again and len(set(first)) == 2


def test_streaming_can_be_turned_off():
    assert sent("--extra-body", '{"stream": false}')[0] == {"model": "m", "stream": False}


def test_a_token_limit_reaches_an_endpoint_that_takes_only_the_newer_name():
    refusal = (
        "Unsupported parameter: 'max_tokens' is not supported with this model. Use the newer field instead."
    )

    def respond(request):
        return error(400, refusal, param="max_tokens") if "max_tokens" in request else streamed(SUBMIT)

    with recording(respond) as (url, requests):
        cli(*collect(url, first=8), "--max-answer-tokens", 900)
    assert [request.get("max_completion_tokens") for request in requests].count(900) == 16
    assert len(requests) <= 16 + 4


def test_an_endpoint_that_refuses_stream_options_is_asked_without():
    refusal = 422, {"detail": [{"type": "extra_forbidden", "loc": ["body", "stream_options"]}]}
    with serving(lambda request, _: refusal if "stream_options" in request else streamed(SUBMIT)) as url:
        cli(*collect(url))
    assert cli_json("score", "run.jsonl")["scored"] == 1


def test_a_setting_that_is_refused_is_never_dropped():
    with recording(lambda _: error(400, "Unsupported parameter: 'min_p'")) as (url, requests):
        assert "min_p" in cli_error(*collect(url, first=40), "--min-p", 0.1)
    assert len(requests) < 16 and all("min_p" in request for request in requests)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ('--extra-body {"messages":[]}', "can't set messages"),
        ('--extra-body {"route":{"api_key":"made-up"}}', "can't hold a key"),
        ('--extra-body {"temperature":1} --temperature 0.5', "so does another"),
        ("--no-thinking --reasoning-effort high", "contradict"),
        ("--thinking --thinking-switch other", "thinking_switch"),
        ("--temperature 0 --min-p 0.1", "greedy"),
        ("--grammar", "torch or mlx"),
        ("--key-variable sk-made-up", "not the key"),
        ("--key-variable ZENDO_UNSET_KEY", "not set"),
        ("--max-cost -1", "max_cost"),
        ("--prices 1,-2", "prices.output"),
    ],
)
def test_bad_settings_are_refused_before_any_call(flags, cause):
    with recording(lambda _: streamed(SUBMIT)) as (url, requests):
        message = cli_error(*collect(url), *flags.split())
    assert cause in message and "made-up" not in message and not requests and not list(Path().iterdir())


@pytest.mark.parametrize("flags", ["--max-cost 1", "--reasoning-effort low", "--dry-run"])
def test_an_endpoints_options_are_refused_for_other_players(flags):
    message = cli_error("collect", "--player", "scientist", "--out", "run.jsonl", *flags.split())
    assert flags.split()[0][2:].replace("-", "_") in message.replace("-", "_")


def test_a_reply_that_was_all_reasoning_leaves_no_empty_message():
    replies = iter([completion(None, "length", reasoning="Hmm, submit true")])

    def respond(request, _):
        if not all(message["content"].strip() for message in request["messages"]):
            return error(400, "text content blocks must be non-empty")
        return next(replies, None) or streamed("submit true")

    with serving(respond) as url:
        cli(*collect(url), "--dialect", "compact")
    assert [turn["action"] for turn in lines("run.jsonl")[1]["turns"]] == ["malformed", "submit", "submit"]


def test_as_many_calls_are_in_flight_as_were_asked_for():
    together = threading.Barrier(64, timeout=60)
    with serving(lambda *_: (together.wait(), streamed(SUBMIT))[1]) as url:
        cli(*collect(url, first=64), "--concurrency", 64, "--retries", 0)
    assert cli_json("score", "run.jsonl")["usage"]["calls"] == 128


@pytest.mark.parametrize("check", [(), ("--check", "show")])
def test_the_last_games_share_the_slots_so_that_none_is_idle(check):
    """Ten games of two calls fill four slots five times. In waves of four games, the last would stall."""
    together, free = threading.Barrier(4, timeout=20), threading.Semaphore(4)

    def respond(*_):
        if not free.acquire(blocking=False):
            return error(400, "a fifth call is in flight")
        together.wait()
        free.release()
        return streamed(SUBMIT)

    with serving(respond) as url:
        cli(*collect(url, first=10), "--retries", 0, *check)
    usage = cli_json("score", "run.jsonl")["usage"]
    assert usage["calls"] == 20 and not together.broken


def test_a_run_of_version_0_1_goes_on_under_the_settings_that_it_sent():
    flags = "--temperature", 0, "--top-p", 1, "--max-answer-tokens", 8192
    unsent = {
        "top_k": 0,
        "presence_penalty": 0.0,
        "thinking": None,
        "thinking_budget": 1024,
        "grammar": False,
    }
    with recording(lambda _: streamed(SUBMIT)) as (url, requests):
        cli(*collect(url, first=2), *flags)
        header, game, _ = lines("run.jsonl")
        del game["calls"]
        write_lines("run.jsonl", [header | {"sampling": header["sampling"] | unsent}, game])
        assert "different run" in cli_error(*collect(url, first=2))
        cli(*collect(url, first=2), *flags)
    assert len(requests) == 6 and cli_json("score", "run.jsonl")["usage"]["input_tokens"] == 4 * 7
