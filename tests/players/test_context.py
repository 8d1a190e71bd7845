"""An endpoint's context-length error is the player's loss. Against a loopback server."""

import pytest
from endpoints import SUBMIT, collect, recording, serving, streamed
from support import cli, cli_error, cli_json

TOO_LONG = [
    {"code": "context_length_exceeded", "message": "Please shorten the messages."},
    {"message": "This model's maximum context length is 307 tokens. However, you requested 900."},
    {"message": "the request exceeds the available context size"},
    {"message": "prompt is too long: 900 tokens > 307 maximum"},
]


def run_file(command):
    return command[command.index("--out") + 1]


@pytest.mark.parametrize("error", TOO_LONG)
def test_every_game_that_does_not_fit_is_lost(error):
    with serving(lambda *_: (400, {"error": error})) as url:
        command = collect(url, first=12)
        cli(*command, "--concurrency", 1)
    found = cli_json("score", run_file(command), "--verify")
    assert (found["headline"]["estimate"], found["out_of_context"], found["unfinished"]) == (0, 12, 0)


@pytest.mark.parametrize(("prompt_fits", "lost"), [(True, 0), (False, 1)])
def test_a_token_limit_that_does_not_fit_beside_the_prompt_loses_no_game(prompt_fits, lost):
    def respond(request):
        fits = prompt_fits and "max_tokens" not in request
        return streamed(SUBMIT) if fits else (400, {"error": TOO_LONG[1]})

    with recording(respond) as (url, requests):
        cli(*collect(url), "--max-answer-tokens", 800)
    assert [request.get("max_tokens") for request in requests] == [800, None] * (2 - lost)
    assert cli_json("score", "run.jsonl", "--verify")["out_of_context"] == lost


def test_another_bad_request_leaves_the_game_unfinished():
    with serving(lambda *_: (400, {"error": {"message": "unknown field top_k"}})) as url:
        command = collect(url)
        assert "unfinished" in cli_error(*command)
    found = cli_json("score", run_file(command))
    assert (found["headline"]["estimate"], found["headline"]["bounds"]) == (None, [0, 1])
