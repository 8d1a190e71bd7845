"""Wall time of `collect` at a loopback endpoint whose replies take one second, against the ideal."""

import argparse
import asyncio
import json
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

CHUNKS = 10  # of reasoning, before the answer
_PIECE = {"color": "RED", "shape": "BLOCK", "size": "SMALL", "orientation": "FLAT"}
_ANSWER = json.dumps({"action": "experiment", "scene": [_PIECE]})  # so each game runs until its budget ends


def _part(data: str) -> bytes:
    return f"{len(data):x}\r\n{data}\r\n".encode()


def _event(delta: dict[str, str], finish: str | None = None) -> bytes:
    return _part(f"data: {json.dumps({'choices': [{'delta': delta, 'finish_reason': finish}]})}\n\n")


async def measure(games: int, concurrency: int, out: Path) -> dict[str, float]:
    arrivals = []

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while await reader.readline():
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
            arrivals.append(arrived := time.monotonic())
            writer.write(
                b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
            )
            for number in range(1, CHUNKS + 1):
                writer.write(_event({"reasoning": "Hmm. "}))
                await asyncio.sleep(arrived + number / CHUNKS - time.monotonic())
            writer.write(_event({"content": _ANSWER}, "stop") + _part("data: [DONE]\n\n") + _part(""))
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0, backlog=1024) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        flags = (
            f"--player {url} --model m --games train --tiers T2 --first {games} --concurrency {concurrency}"
        )
        started = time.monotonic()
        client = await asyncio.create_subprocess_exec(
            *(sys.executable, "-c", "from zendo_rl.cli.main import main; main()", "collect", *flags.split()),
            *("--out", out),
            stdout=asyncio.subprocess.DEVNULL,
        )
        if await client.wait():
            sys.exit("collect failed")
        wall = time.monotonic() - started
    ideal = len(arrivals) / min(games, concurrency)  # every slot busy throughout
    playing = arrivals[-1] + 1 - arrivals[0]
    return {"calls": len(arrivals), "ideal": ideal, "playing": playing, "wall": wall, "ratio": wall / ideal}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", type=int, default=460)
    parser.add_argument("--concurrency", type=int, default=64)
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder:
        print(
            json.dumps(
                asyncio.run(measure(arguments.games, arguments.concurrency, Path(folder, "run.jsonl")))
            )
        )
