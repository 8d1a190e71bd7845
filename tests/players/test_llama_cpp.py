"""Through a real llama.cpp server, which runs a random model whose replies a grammar keeps legal."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from urllib.request import urlopen

import gguf
import numpy as np
import pytest
from endpoints import collect
from support import cli, cli_error, cli_json, lines

pytestmark = pytest.mark.skipif(not shutil.which("llama-server"), reason="llama.cpp is not installed")

KEY = "made-up-key-77aa"
WIDTH = 32
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n{% if enable_thinking is false %}No thinking now.\n{% endif %}"
)
GRAMMAR = 'root ::= "<think>submit false</think>" ("test RED PYRAMID SMALL FLAT" | "**submit** true")'


def write_random_model(path):
    tokens = ["<unk>", "<s>", "<|im_end|>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁"]
    writer, rng = gguf.GGUFWriter(path, "llama"), np.random.default_rng(0)
    writer.add_context_length(4096)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    kinds = gguf.TokenType
    writer.add_token_types([kinds.UNKNOWN, kinds.CONTROL, kinds.CONTROL, *[kinds.BYTE] * 256, kinds.NORMAL])
    writer.add_chat_template(TEMPLATE)
    layers = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
    shapes = {f"blk.0.{name}": (WIDTH, WIDTH) for name in layers} | {"token_embd": (len(tokens), WIDTH)}
    shapes |= dict.fromkeys(("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"), (WIDTH,))
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", rng.normal(0, 0.1, shape).astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    model = tmp_path_factory.mktemp("llama") / "random.gguf"
    write_random_model(model)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = (
        f"--host 127.0.0.1 --port {port} --api-key {KEY} --jinja --threads 1 --parallel 1 --ctx-size 2048"
    )
    with subprocess.Popen(
        ["llama-server", "-m", model, *options.split()], stderr=subprocess.DEVNULL
    ) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health"):
                    break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


@pytest.fixture(autouse=True)
def with_key(monkeypatch):
    monkeypatch.setenv("ZENDO_API_KEY", KEY)


def played(url, *flags, out="run.jsonl", **extra):
    body = json.dumps({"grammar": GRAMMAR} | extra)
    cli(*collect(url), "--dialect", "compact", "--seeded", "--extra-body", body, "--out", out, *flags)
    return lines(out)[1]


def test_a_game_is_played_with_its_tokens_and_cost(url):
    game = played(
        url, "--temperature", 0.7, "--top-k", 20, "--min-p", 0.05, "--prices", "1,2", "--max-cost", 1
    )
    assert {turn["action"] for turn in game["turns"]} <= {"experiment", "submit"}
    assert {turn["reasoning"] for turn in game["turns"]} == {"submit false"}
    usage = cli_json("score", "run.jsonl", "--verify")["usage"]
    assert usage["cost"] == pytest.approx((usage["input_tokens"] + 2 * usage["output_tokens"]) / 1e6)
    assert usage["calls"] == len(game["turns"]) and usage["output_tokens"] > 30 * usage["calls"]


def test_the_switch_for_thinking_reaches_the_template(url):
    on, off = (
        played(url, flag, out=flag[2:])["calls"][0]["input"] for flag in ("--thinking", "--no-thinking")
    )
    assert off - on == len("No thinking now.\n")


def test_cut_reasoning_is_not_played_and_a_game_that_outgrows_the_context_is_lost(url):
    game = played(url, "--max-answer-tokens", 20)
    assert {(turn["action"], turn["reply"], turn["cut"]) for turn in game["turns"]} == {
        ("malformed", "", True)
    }
    assert {call["output"] for call in game["calls"]} == {20} and game["outcome"] == "loss"
    assert cli_json("score", "run.jsonl")["out_of_context"] == 1


def test_a_wrong_key_stops_the_run(url, monkeypatch):
    monkeypatch.setenv("ZENDO_API_KEY", "made-up-other")
    assert "the endpoint refused" in cli_error(*collect(url))
