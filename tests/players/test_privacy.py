"""Keys reach no file and no screen, and a local run contacts nobody. Servers here are the tests' own."""

import json
import os
import pickle
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import yaml
from endpoints import SUBMIT, collect, completion, serving
from support import cli, cli_error, lines

from zendo_rl.study.plan import load_plan
from zendo_rl.study.registration import register

KEY = "made-up-key-8c1f"
ESCAPE = "\x1b]0;title\x07\x1b[2J\x9b31m"
RECIPE = {
    "tiny": {"num_hidden_layers": 1},
    "tiers": ["T2"],
    "sampling": {"max_answer_tokens": 2},
    "dev_first": 1,
    "max_steps": 1,
    "data": [{"games": 4}],
    "stages": [{"name": "sft"}],
}


def written(folder="."):
    return b"".join(path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())


def pipeline(**keys):
    Path("brief.yaml").write_text(yaml.safe_dump(RECIPE | keys))
    return "pipeline", "--config", "brief.yaml"


def test_a_secret_is_neither_printed_nor_serialised():
    from zendo_rl.privacy import Secret

    secret = Secret(KEY)
    assert secret.reveal() == KEY and KEY not in f"{secret} {secret!r}"
    for dump in (pickle.dumps, json.dumps, yaml.dump, yaml.safe_dump):
        with pytest.raises((TypeError, yaml.YAMLError)):
            dump({"key": secret})


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"hub_token": KEY}, "HF_TOKEN"),
        ({"trainer": {"hub_token": KEY}}, "HF_TOKEN"),
        ({"data": [{"player": f"http://me:{KEY}@HOST/v1", "model": "m", "games": 1}]}, "ZENDO_API_KEY"),
        ({"data": [{"player": f"http://HOST/v1?key={KEY}", "model": "m", "games": 1}]}, "ZENDO_API_KEY"),
    ],
    ids=["hub_token", "trainer", "user", "query"],
)
def test_a_key_among_the_settings_is_refused_unseen(keys, cause):
    with serving(lambda *_: completion(SUBMIT)) as url:
        message = cli_error(*pipeline(**json.loads(json.dumps(keys).replace("HOST", url.split("/")[2]))))
    assert cause in message and KEY not in message and not Path("runs").exists()


def test_a_key_in_a_urls_path_is_used_and_never_written(capsys):
    import wandb

    asked = []
    with serving(lambda request, _: asked.append(request) or completion(f"{KEY} {SUBMIT}")) as url:
        teacher = {"player": url.replace("/v1", f"/{KEY}/v1"), "model": "m", "games": 1}
        command = pipeline(data=[{"games": 4}, teacher])
        shown = cli(*command, "--dry-run") + cli(*command)
    wandb.teardown()
    assert asked and list(Path("runs").rglob("*.wandb")) and list(Path("runs").rglob("training_args.bin"))
    assert KEY.encode() not in written("runs") and KEY not in shown + capsys.readouterr().err


def test_a_plans_log_and_amendments_hold_no_key():
    stages = [{"name": "sft"}, {"name": "more", "kind": "sft", "start": "sft"}]
    plan = {
        "arms": ["sft", "more"],
        "primary": ["sft", "more"],
        "flops": 1e9,
        "seeds": [0, 1],
        "tiers": ["T2"],
    }
    Path("study").mkdir()
    for key in (f"{KEY}-old", f"{KEY}-new"):
        data = [{"player": f"http://127.0.0.1/{key}/v1", "model": "m"}]  # only recorded, never called
        Path("plan.yaml").write_text(yaml.safe_dump(plan | {"recipe": {"data": data, "stages": stages}}))
        versions = register(load_plan("plan.yaml")[1], Path("study"))
    assert versions[1]["changes"] and KEY not in json.dumps(versions) and KEY.encode() not in written("study")


def test_a_short_key_that_a_server_echoes_is_blanked(monkeypatch, capsys):
    monkeypatch.setenv("ZENDO_API_KEY", "q7Zx")
    with serving(lambda *_: completion(f"q7Zx {SUBMIT}", reasoning="your key is q7Zx.")) as url:
        shown = cli(*collect(url))
    assert lines("run.jsonl")[1]["turns"][0]["reasoning"] == "your key is [key]."
    with serving(lambda *_: (401, {"error": {"message": "bad key q7Zx"}})) as url:
        shown += cli_error(*collect(url), "--out", "refused.jsonl")
    assert b"q7Zx" not in written() and "q7Zx" not in shown + capsys.readouterr().err


def test_no_text_drives_the_terminal(capsys):
    with serving(lambda *_: (401, {"error": {"message": ESCAPE}})) as url:
        shown = cli_error(*collect(url))
    shown += cli_error("score", f"{ESCAPE}.jsonl")
    with pytest.raises(SystemExit):
        cli("score", "run.jsonl", f"--{ESCAPE}")
    shown += capsys.readouterr().err
    assert shown.count("title") == 3 and not set(shown) & set("\x1b\x07\x9b")


WATCHED_RUN = """
import os, sys, threading
from zendo_rl.cli.main import main

def watch(event, arguments):
    if event == "os.putenv" and threading.active_count() > 1:
        frame = sys._getframe(1)
        while frame.f_globals["__name__"] in ("os", "collections.abc", "_collections_abc"):
            frame = frame.f_back
        print("set beside a thread by", frame.f_globals["__name__"], arguments[0])

sys.addaudithook(watch)
main(sys.argv[1:])
"""


def test_a_local_run_contacts_nobody_and_leaves_the_environment_alone():
    heard = []

    class Hub(BaseHTTPRequestHandler):
        def parse_request(self):
            heard.append(self.raw_requestline)
            return False

    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        quieting = ("CI", "HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "DISABLE_TELEMETRY", "DO_NOT_TRACK")
        environment = {name: value for name, value in os.environ.items() if name not in quieting}
        environment["HF_ENDPOINT"] = f"http://127.0.0.1:{hub.server_port}"
        command = [sys.executable, "-c", WATCHED_RUN, *pipeline()]
        run = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
        hub.shutdown()
    assert run.returncode == 0, run.stderr
    assert not heard and "set beside a thread by zendo_rl" not in run.stdout
