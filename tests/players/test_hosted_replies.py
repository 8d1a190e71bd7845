"""What comes back from an endpoint: replies in every shape, and failures."""

import threading
import time
from itertools import count
from pathlib import Path

import pytest
from endpoints import SUBMIT, TORN, USAGE, chunk, collect, completion, error, recording, serving, streamed
from support import cli, cli_error, cli_json, lines

DRAFT = 'Perhaps {"action":"submit","rule":"false"}'
TEXT, THOUGHT = ({"type": "text", "text": text} for text in (SUBMIT, DRAFT))
END = [chunk("stop"), {"choices": [], "usage": USAGE}]
HARMONY = "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>{}"

SHAPES = {
    "vLLM": completion(SUBMIT, reasoning=DRAFT),
    "llama.cpp": completion(SUBMIT, reasoning_content=DRAFT),
    "both fields": completion(SUBMIT, reasoning=DRAFT, reasoning_content=DRAFT),
    "details only": completion(
        SUBMIT,
        reasoning_details=[
            {"type": "reasoning.summary", "summary": DRAFT},
            {"type": "reasoning.encrypted", "data": "AAAA"},
        ],
    ),
    "tags": completion(f"<think>\n{DRAFT}\n</think>\n{SUBMIT}"),
    "opened by the template": streamed(f"{DRAFT}</think>{SUBMIT}"),
    "thought tags": streamed(f"<thought>{DRAFT}</thought>{SUBMIT}"),
    "bracket tags": streamed(f"[THINK]{DRAFT}[/THINK]{SUBMIT}"),
    "Gemma": streamed(f"<|channel>thought\n{DRAFT}<channel|>{SUBMIT}"),
    "Cohere": streamed(f"<|START_THINKING|>{DRAFT}<|END_THINKING|>{SUBMIT}"),
    "prefixed tags": streamed(f"<mm:think>{DRAFT}</mm:think>{SUBMIT}"),
    "harmony": streamed(HARMONY.format(DRAFT, SUBMIT)),
    "Mistral": completion([{"type": "thinking", "thinking": [THOUGHT]}, TEXT]),
    "Mistral, streamed": (
        200,
        [chunk(content=[{"type": "thinking", "thinking": [THOUGHT]}]), chunk(content=SUBMIT), *END],
    ),
    "OpenRouter, streamed": (
        200,
        [
            "OPENROUTER PROCESSING",
            chunk(content="", reasoning=DRAFT, reasoning_details=[THOUGHT | {"type": "reasoning.text"}]),
            chunk(content=SUBMIT, reasoning=None),
            chunk("stop"),
            chunk(content="") | {"usage": USAGE},
        ],
    ),
    "no choices at first": (200, [{"choices": []}, *streamed(SUBMIT, reasoning=DRAFT)[1]]),
    "a tool call": completion(
        None, "tool_calls", reasoning=DRAFT, tool_calls=[{"function": {"arguments": SUBMIT}}]
    ),
    "torn after its end": (200, [chunk(reasoning=DRAFT, content=SUBMIT), *END, TORN]),
}


def first_turn(response):
    with serving(lambda *_: response) as url:
        cli(*collect(url))
    return lines("run.jsonl")[1]["turns"][0]


@pytest.mark.parametrize("response", SHAPES.values(), ids=SHAPES)
def test_every_shape_of_message_gives_the_same_turn(response):
    turn = first_turn(response)
    assert (turn["reply"], turn["rule"], turn["reasoning"], turn["usage"]) == (SUBMIT, "true", DRAFT, [7, 3])


@pytest.mark.parametrize(
    "response",
    [
        streamed(f"<think>{DRAFT}", "length"),
        streamed(f"<think>{DRAFT}"),
        streamed(DRAFT, "length"),
        streamed(DRAFT, "repetition"),
        streamed(f"[THINK]{DRAFT}", "model_length"),
        streamed("", reasoning=DRAFT),
        completion(DRAFT, "length", reasoning_content=DRAFT),
        completion([{"type": "thinking", "thinking": [THOUGHT]}], "length"),
    ],
)
def test_reasoning_that_never_closed_is_not_played(response):
    turn = first_turn(response)
    assert (turn["action"], turn["reply"], turn["reasoning"]) == ("malformed", "", DRAFT)


def test_an_answer_that_is_cut_after_its_reasoning_is_read():
    turn = first_turn(streamed(f"{SUBMIT} since", "length", reasoning=DRAFT))
    assert (turn["rule"], turn["cut"]) == ("true", True)


@pytest.mark.parametrize(
    "response",
    [
        completion(None, refusal="I would rather not."),
        completion(None, usage=USAGE | {"completion_tokens_details": {"reasoning_tokens": 3}}),
        (200, [chunk("stop") | {"usage": {"prompt_tokens": 7, "completion_tokens": 1}}]),
        streamed("half a character: \ud83d"),
    ],
)
def test_what_the_model_itself_fails_to_say_is_malformed(response):
    assert first_turn(response)["action"] == "malformed"


OVER_THE_LIMIT = error(
    400, "Could not finish the message because max_tokens or model output limit was reached."
)


@pytest.mark.parametrize("response", [OVER_THE_LIMIT, (200, [OVER_THE_LIMIT[1]])])
def test_an_error_for_reaching_the_token_limit_is_a_cut_reply_and_is_not_sent_again(response):
    calls = count()
    with recording(lambda _: response if next(calls) == 1 else streamed(SUBMIT)) as (url, requests):
        cli(*collect(url), "--max-answer-tokens", 50, "--prices", "1,1")
    turns = [(turn["action"], turn.get("cut")) for turn in lines("run.jsonl")[1]["turns"]]
    assert turns == [("submit", None), ("malformed", True), ("submit", None)] and len(requests) == 3
    assert cli_json("score", "run.jsonl", "--verify")["usage"]["unpriced_calls"] == 1


def test_a_token_limit_that_no_reply_fits_stops_the_run():
    with recording(lambda _: OVER_THE_LIMIT) as (url, requests):
        assert "output limit was reached" in cli_error(*collect(url, first=20), "--concurrency", 1)
    assert len(requests) == 8


FAILURES = {
    "an error in a whole 200": (200, error(502, "upstream failed")[1]),
    "an error in a choice": (200, {"choices": [{"message": {"content": SUBMIT}, **error(502, "failed")[1]}]}),
    "an error in a stream": (200, [chunk(content=SUBMIT), chunk("error") | error(502, "disconnected")[1]]),
    "a 429 without Retry-After": (*error(429, "slow down"), {}),
    "credit held in flight": error(402, "wait", metadata={"limit_source": "openrouter_in_flight_budget"}),
    "content_filter": streamed(SUBMIT, "content_filter"),
    "a filtered prompt": error(400, "filtered", code="content_filter"),
    "moderation": error(403, "Input was flagged by moderation"),
    "an abort": streamed(SUBMIT, "abort"),
    "no resources": streamed(SUBMIT, "insufficient_system_resource"),
    "a torn stream": (200, [chunk(content=SUBMIT), TORN]),
    "a stream with no end": (200, [chunk(content=SUBMIT)]),
    "nothing": streamed("", usage=None),
    "not a completion": (200, b"[1]"),
    "no provider for now": error(404, "No endpoints found"),
    "a server's shared cache is full": error(500, "Context size has been exceeded."),
}


@pytest.mark.parametrize("failure", FAILURES.values(), ids=FAILURES)
def test_a_failure_leaves_games_unfinished_and_the_run_goes_on(failure):
    calls = count()
    with recording(lambda _: failure if 1 <= next(calls) <= 10 else streamed(SUBMIT)) as (url, requests):
        command = *collect(url, first=12), "--concurrency", 1, "--retries", 0
        assert "10 games are unfinished" in cli_error(*command)
        assert [game["outcome"] for game in lines("run.jsonl")[1:]] == ["unfinished"] * 10 + ["loss"] * 2
        cli(*command)
    found = cli_json("score", "run.jsonl", "--verify")
    assert (found["scored"], found["replies"], len(requests)) == (12, 24, 24 + 10)


@pytest.mark.parametrize(
    "name", ["an error in a whole 200", "a 429 without Retry-After", "credit held in flight"]
)
def test_a_failure_that_cost_nothing_is_tried_again(name):
    failures = iter([FAILURES[name]])
    with recording(lambda _: next(failures, None) or streamed(SUBMIT)) as (url, requests):
        cli(*collect(url))
    assert len(requests) == 3


def test_a_rate_limit_from_the_first_call_on_does_not_end_the_run():
    with serving(lambda *_: FAILURES["a 429 without Retry-After"]) as url:
        assert "20 games are unfinished" in cli_error(*collect(url, first=20), "--retries", 0)


@pytest.mark.parametrize(
    "refusal",
    [
        error(401, "no such key"),
        error(402, "Add more credits"),
        error(403, "Key limit exceeded"),
        error(429, "You exceeded your current quota", code="insufficient_quota"),
        error(400, "Your credit balance is too low"),
        (200, [error(402, "Add more credits")[1]]),
    ],
)
def test_a_refused_key_or_an_empty_balance_stops_at_once(refusal):
    calls = count()
    with recording(lambda _: refusal if next(calls) == 3 else streamed(SUBMIT)) as (url, requests):
        command = *collect(url, first=5), "--concurrency", 1
        assert "the endpoint refused" in cli_error(*command)
        assert len(requests) == 4 and [game["outcome"] for game in lines("run.jsonl")[1:]] == ["loss"]
        cli(*command)
    assert len(requests) == 10 + 1


def test_a_reply_may_outlast_the_timeout_while_it_streams():
    def slowly():
        for _ in range(12):
            time.sleep(0.2)
            yield "still working"
        yield from streamed(SUBMIT)[1]

    replies = iter([(200, slowly())])
    with recording(lambda _: next(replies, None) or streamed(SUBMIT)) as (url, requests):
        cli(*collect(url), "--timeout", 2)
    assert len(requests) == 2 and lines("run.jsonl")[1]["calls"][0]["seconds"] > 2


@pytest.mark.parametrize("has_begun", [False, True])
def test_a_call_that_falls_silent_is_not_sent_again(has_begun):
    over = threading.Event()

    def stalled():
        over.wait(60)
        yield TORN

    with recording(lambda _: (200, stalled() if has_begun else list(stalled()))) as (url, requests):
        assert "unfinished" in cli_error(*collect(url), "--timeout", 0.5)
        over.set()
    usage = cli_json("score", "run.jsonl")["usage"]
    assert len(requests) == usage["failed_calls"] == usage["unpriced_calls"] == 1


def test_a_key_that_is_echoed_reaches_no_journal(monkeypatch):
    monkeypatch.setenv("ZENDO_API_KEY", key := "made-up-key-51b2")
    replies = iter([streamed(f"{key} {SUBMIT}", reasoning=key, provider=key)])
    with serving(lambda *_: next(replies, (200, [chunk(content="a"), error(502, key)[1]]))) as url:
        cli_error(*collect(url))
    stored = Path("run.jsonl.calls").read_text()
    assert stored.count("[key]") == 4 and key not in stored + Path("run.jsonl").read_text()
