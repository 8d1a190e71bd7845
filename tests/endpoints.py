"""Loopback servers that answer as hosted providers do."""

import json
import random
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SUBMIT = '{"action":"submit","rule":"true"}'
USAGE = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}
TORN = object()  # in a stream: the connection drops here


def completion(content, finish="stop", usage=USAGE, **message):
    """A whole response, as from a server that doesn't stream."""
    choice = {"finish_reason": finish, "message": {"role": "assistant", "content": content, **message}}
    return 200, {"choices": [choice], "usage": usage}


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def streamed(text, finish="stop", usage=USAGE, reasoning=None, **about):
    chunks = [
        chunk(role="assistant", content="", reasoning=reasoning),
        chunk(content=text[:5]),
        chunk(content=text[5:]),
        chunk(finish),
        {"choices": [], "usage": usage},
    ]
    return 200, [one | about for one in chunks]


def error(status, message, **fields):
    return status, {"error": {"message": message, "code": status, **fields}}


def move(request):
    """A stand-in model for the json dialect: two experiments, then guesses. One state, one move."""
    text = request["messages"][-1]["content"]
    state, rng = json.loads(text), random.Random(text)
    allowed = {
        name: state["constraints"][f"allowed_{name}s"] for name in ("color", "shape", "size", "orientation")
    }
    if state["budget_remaining"] > 28:
        scene = [{name: rng.choice(values) for name, values in allowed.items()}]
        return json.dumps({"action": "experiment", "scene": scene})
    name, value = rng.choice(list(state["evidence"][0]["scene"][0].items()))
    return json.dumps({"action": "submit", "rule": f"(exists x0 (= ({name} x0) {value}))"})


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


@contextmanager
def serving(respond):
    """`respond(request, headers)` gives a status, a body and any headers. A list or generator is streamed."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self):
            with suppress(OSError, ValueError):  # the client may have gone
                super().handle()

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status, body, *headers = respond(request, self.headers)
            self.send_response(status)
            for header in (headers[0] if headers else {"Retry-After-Ms": "1"}).items():
                self.send_header(*header)
            if isinstance(body, dict | bytes):
                data = body if isinstance(body, bytes) else json.dumps(body).encode()
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(data)))
                self.end_headers()
                self.wfile.write(data)
            else:
                self.stream(body)

        def stream(self, events):
            self.send_header("Content-Type", "text/event-stream")
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            for event in events:
                if event is TORN:
                    self.close_connection = True
                    return
                self.send_part(
                    f": {event}\n\n" if isinstance(event, str) else f"data: {json.dumps(event)}\n\n"
                )
            self.send_part("data: [DONE]\n\n")
            self.send_part("")

        def send_part(self, text):
            self.wfile.write(f"{len(text):x}\r\n{text}\r\n".encode())

        def log_message(self, *_):
            pass

    with _Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


@contextmanager
def recording(respond):
    """The server's URL, and every request that it has had. `respond` takes only the request."""
    requests = []
    with serving(lambda request, _: requests.append(request) or respond(request)) as url:
        yield url, requests


def collect(url, first=1):
    games = ("--tiers", "T3", "--first", first)
    return "collect", "--player", url, "--model", "m", *games, "--out", "run.jsonl", "--concurrency", 4
