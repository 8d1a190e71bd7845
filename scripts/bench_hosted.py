"""A hosted player's wall time, against a loopback server that takes a second over each call."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))

from endpoints import move, recording, streamed

IN_FLIGHT = 64


def respond(request: dict[str, Any]) -> Any:
    time.sleep(1)
    state = json.loads(request["messages"][-1]["content"])
    state["budget_remaining"] += 10  # so that it runs twelve experiments
    return streamed(move({"messages": [{"content": json.dumps(state)}]}))


def hosted(_: Any) -> dict[str, Any]:
    """The whole command, on the dev games. The peer is the ideal: every slot busy at all times."""
    with recording(respond) as (url, requests), tempfile.TemporaryDirectory() as folder:
        command = [
            str(Path(sys.executable).with_name("zendo-rl")),
            "collect",
            "--player",
            url,
            "--model",
            "m",
        ]
        started = time.perf_counter()
        command += ["--concurrency", str(IN_FLIGHT), "--out", f"{folder}/run.jsonl"]
        subprocess.run(command, check=True, capture_output=True)
        return {"unit": "s", "ours": time.perf_counter() - started, "peer": len(requests) / IN_FLIGHT}
