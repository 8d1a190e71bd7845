"""No call is paid for twice, and what is paid is shown and capped."""

import json
import random
import re
import signal
import subprocess
import sys
import threading
from itertools import count
from pathlib import Path

import pytest
from endpoints import SUBMIT, TORN, USAGE, chunk, collect, error, move, recording, streamed
from support import cli, cli_error, cli_json, lines

COUNTS = {
    "prompt_tokens": 1000,
    "completion_tokens": 200,
    "total_tokens": 1200,
    "prompt_tokens_details": {"cached_tokens": 400},
    "completion_tokens_details": {"reasoning_tokens": 150},
}
PRICED = COUNTS | {"cost": 0.01}
WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from zendo_rl.cli.main import main; main()"


def priced(request):
    return streamed(move(request), usage=PRICED, provider="Acme", model="m-0601")


def started(*command):
    return subprocess.Popen(
        [sys.executable, "-c", WITHOUT_TORCH, *map(str, command)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits SIG_IGN
    )


def test_each_call_is_recorded_and_totalled_everywhere(capsys):
    with recording(priced) as (url, requests):
        shown = cli(*collect(url, first=3))
    call = lines("run.jsonl")[1]["calls"][0]
    assert call.pop("seconds") >= 0 and len(requests) == 12
    tokens = {"input": 1000, "cached": 400, "reasoning": 150, "output": 200}
    assert call == tokens | {"cost": 0.01, "provider": "Acme", "model": "m-0601"}
    usage = cli_json("score", "run.jsonl")["usage"]
    assert {name: usage[f"{name}_tokens"] / 12 for name in tokens} == tokens
    assert (usage["cost"], usage["providers"]) == (pytest.approx(0.12), {"Acme": 12})
    cli("report", "run.jsonl")
    for text in (capsys.readouterr().err, shown, Path("report.html").read_text()):
        assert "$0.1200" in text
    assert url not in shown and sorted(path.name for path in Path().iterdir()) == ["report.html", "run.jsonl"]


@pytest.mark.parametrize(
    ("usage", "flags", "cost"),
    [
        (COUNTS, (), None),
        (COUNTS, ("--prices", "2,10"), 0.004),
        (COUNTS, ("--prices", "2,10,0.5"), 0.0034),
        (COUNTS | {"completion_tokens": 50}, ("--prices", "2,10"), 0.004),  # reasoning only in the total
        (PRICED, ("--prices", "2,10"), 0.01),
        (PRICED | {"cost_details": {"upstream_inference_cost": 0.2}}, (), 0.01),
        (PRICED | {"cost_details": {"upstream_inference_cost": 0.2}, "is_byok": True}, (), 0.21),
        (None, ("--prices", "2,10"), None),
    ],
)
def test_a_calls_cost(usage, flags, cost):
    with recording(lambda _: streamed(SUBMIT, usage=usage)) as (url, _):
        shown = cli(*collect(url), *flags)
    assert lines("run.jsonl")[1]["calls"][0].get("cost") == pytest.approx(cost)
    assert ("not reported" in shown) == (cost is None)


def test_a_failed_call_that_was_charged_for_counts():
    failures = iter([streamed(SUBMIT, "content_filter", usage=PRICED)])
    with recording(lambda request: next(failures, None) or priced(request)) as (url, _):
        cli_error(*collect(url))
        cli(*collect(url))
    usage = cli_json("score", "run.jsonl")["usage"]
    assert (usage["calls"], usage["failed_calls"], usage["cost"]) == (5, 1, pytest.approx(0.05))


def test_the_cap_holds_across_commands_and_loses_nothing():
    with recording(priced) as (url, requests):
        command = *collect(url, first=20), "--concurrency", 16, "--max-cost"
        for cap, calls in [(0.105, 10), (0.105, 10), (0.7, 70)]:
            assert f"stopped at ${calls / 100:.4f}" in cli_error(*command, cap)
            assert len(requests) == cli_json("score", "run.jsonl")["usage"]["calls"] == calls
        cli(*command, 0.8)
    found = cli_json("score", "run.jsonl", "--verify")
    assert (found["scored"], found["usage"]["cost"], len(requests)) == (20, pytest.approx(0.8), 80)


def test_a_cap_with_no_cost_to_count_stops_after_one_call():
    with recording(lambda request: streamed(move(request), usage=COUNTS)) as (url, requests):
        command = *collect(url, first=4), "--max-cost", 1
        assert "needs prices" in cli_error(*command) and len(requests) == 1
        cli(*command, "--prices", "2,10")
    assert len(requests) == 16 and cli_json("score", "run.jsonl")["usage"]["cost"] == pytest.approx(0.064)


def test_a_dry_run_estimates_the_cost_from_games_that_the_run_then_reuses():
    with recording(priced) as (url, requests):
        command = *collect(url, first=10), "--tiers", "T2"
        for _ in range(2):
            assert re.search(r"cost +\$0\.8000", cli(*command, "--dry-run"))
            assert len(requests) == 16 and not Path("run.jsonl").exists()
        cli(*command)
        assert re.search(r"cost +\$0\.8000", cli(*command, "--dry-run"))
    assert len(requests) == 80 and cli_json("score", "run.jsonl")["usage"]["cost"] == pytest.approx(0.8)


def test_a_gates_resamples_are_each_sent_once_and_each_counted():
    calls = count()

    def respond(_):
        return error(402, "empty") if next(calls) == 2 else streamed(SUBMIT, usage=PRICED)

    with recording(respond) as (url, requests):
        cli_error(*collect(url), "--check", "gate=4")
        cli(*collect(url), "--check", "gate=4")
    assert (len(requests), cli_json("score", "run.jsonl", "--verify")["usage"]["calls"]) == (5, 4)


def test_a_new_run_replays_no_call_of_the_one_before():
    with recording(priced) as (url, requests):
        cli_error(*collect(url), "--max-cost", 0.02)
        Path("run.jsonl").unlink()
        cli_error(*collect(url), "--max-cost", 0.02)
        cli(*collect(url), "--overwrite")
    assert len(requests) == 2 + 2 + 4 and cli_json("score", "run.jsonl")["usage"]["calls"] == 4


def test_an_overwrite_that_is_stopped_keeps_both_runs_calls():
    with recording(priced) as (url, requests):
        cli_error(*collect(url), "--max-cost", 0.02)
        warmer = *collect(url), "--temperature", 1, "--overwrite"
        cli_error(*warmer, "--max-cost", 0.03)
        cli(*collect(url))
        cli(*warmer)
    assert len(requests) == 8 and lines("run.jsonl")[0]["sampling"] == {"temperature": 1}


def test_a_journals_torn_line_is_dropped_and_another_file_is_left_alone():
    journal = Path("run.jsonl.calls")
    with recording(priced) as (url, requests):
        journal.write_text("my notes\n")
        assert "left alone" in cli_error(*collect(url)) and journal.read_text() == "my notes\n"
        journal.unlink()
        cli_error(*collect(url), "--max-cost", 0.02)
        journal.write_bytes(journal.read_bytes()[:-9])
        cli_error(*collect(url), "--max-cost", 0.03)
        cli(*collect(url))
    assert len(requests) == 4 + 1


def test_an_evaluation_keeps_its_cap_and_pays_once_for_the_crossover():
    calls = count()
    with recording(
        lambda request: (200, [chunk(content="a"), TORN]) if next(calls) == 12 else priced(request)
    ) as (url, requests):
        command = "eval", url, "--model", "m", "--tiers", "T2", "--first", 2, "--priors", "--out", "out"
        for _ in range(2):
            assert "stopped at $0.1000" in cli_error(*command, "--max-cost", 0.1) and len(requests) == 10
        cli(*command)
        usage = cli_json(*command)["players"][0]["usage"]
        assert "earlier evaluation" in cli_error(*command)
    assert len(requests) == usage["calls"] == 2 * (4 + 4) + 1 and usage["cost"] == pytest.approx(0.16)
    assert not list(Path("out").glob("*calls"))


def test_ctrl_c_sends_nothing_more_and_waits_for_no_call():
    calls, hanging, over = count(), threading.Barrier(5, timeout=120), threading.Event()

    def respond(request):
        if 6 <= next(calls) < 10:
            hanging.wait()
            over.wait(120)
            return error(500, "a call that would be tried again")
        return priced(request)

    with recording(respond) as (url, requests), started(*collect(url, first=8)) as client:
        hanging.wait()
        client.send_signal(signal.SIGINT)
        assert client.wait(60) == 130
        over.set()
        assert len(requests) == 10
        cli(*collect(url, first=8))
    assert len(requests) == 8 * 4 + 4


def test_failures_and_kills_change_no_game_and_repeat_no_stored_call():
    faults = [
        error(500, "oops"),
        error(503, "overloaded"),
        (*error(429, "slow down"), {}),
        (200, error(502, "upstream failed")[1]),
        (200, [chunk(content='{"act'), error(502, "disconnected")[1]]),
        (200, [chunk(content=SUBMIT), TORN]),
        streamed(SUBMIT, "content_filter"),
    ]
    rng, served, time_to_kill = random.Random(0), count(1), threading.Event()

    def respond(request):
        """Each reply is marked with its request's seed, which no other request has."""
        if request["model"] == "faulty":
            if next(served) in (300, 1500):
                time_to_kill.set()
            if rng.random() < 1 / 3:
                return rng.choice(faults)
        return streamed(f"seed {request['seed']}\n{move(request)}", usage=USAGE)

    def stored():
        text = "".join(path.read_text() for path in Path().glob("faulty.jsonl*"))
        return set(map(int, re.findall(r'"seed (\d+)[^\n]*?\}', text)))

    def games(path):
        played = {game["id"]: game for game in lines(path)[1:]}
        return {
            id: game | {"calls": [c | {"seconds": 0} for c in game["calls"] if "failure" not in c]}
            for id, game in played.items()
        }

    with recording(respond) as (url, requests):
        common = "collect", "--player", url, "--seeded", "--concurrency", 64
        cli(*common, "--model", "clean", "--out", "clean.jsonl")
        command, marks = (*common, "--model", "faulty", "--out", "faulty.jsonl"), []
        for _ in range(2):
            with started(*command) as client:
                assert time_to_kill.wait(600)
                client.kill()
            time_to_kill.clear()
            marks.append((stored(), len(requests)))
        for _ in range(30):
            try:
                cli(*command)
                break
            except SystemExit:
                marks.append((stored(), len(requests)))
    assert 0 < len(marks[0][0]) < len(marks[1][0]) and len(marks) > 2
    for seeds, position in marks:
        assert not seeds & {request["seed"] for request in requests[position:]}
    assert len(games("clean.jsonl")) == 460 and games("faulty.jsonl") == games("clean.jsonl")
    clean, faulty = json.loads(cli("score", "clean.jsonl", "faulty.jsonl", "--json"))["runs"]
    assert clean["tiers"] == faulty["tiers"] and faulty["unfinished"] == 0
