"""Peak memory of large jobs, at one size and at ten times that. docs/limits.md gives the method.

python scripts/bench_memory.py [JOB...]
"""

import argparse
import io
import json
import random
import resource
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, redirect_stdout
from fractions import Fraction
from itertools import combinations, product
from pathlib import Path

from zendo_rl.cli.main import main as zendo_rl
from zendo_rl.eval.compare import Difference, fragility
from zendo_rl.eval.exact import wilcoxon
from zendo_rl.game.space import SceneSpace
from zendo_rl.game.world import WIDE_WORLD, World


def _run(command: str) -> None:
    with redirect_stdout(io.StringIO()):
        zendo_rl(command.split())


def prior(rules: int) -> str:
    attributes = zip(("color", "shape", "size", "orientation"), WIDE_WORLD.values)
    tests = [[f"(= ({name} x) {value})" for value in values] for name, values in attributes]
    parts = [f"(exists x (and {a} {b}))" for pair in combinations(tests, 2) for a, b in product(*pair)]
    rng = random.Random(0)
    listed = ("  - (or {} (and {} (not {})))\n".format(*rng.sample(parts, 3)) for _ in range(rules))
    Path("many.yaml").write_text("world: T6\nrules:\n" + "".join(listed))
    _run("collect --player scientist --prior many.yaml --first 2 --out run.jsonl")
    return ""


def rule(scenes: int) -> str:
    """With 4 quantifiers over rows of up to 7 pieces, in a world of about this many scenes."""
    colors = tuple(f"C{n}" for n in range(round(scenes ** (1 / 7))))
    space = SceneSpace(World((colors, ("CONE",), ("SMALL",), ("UP",)), 7, ordered=True))
    count = "(count d (or (= (color a) (color d)) (= (color b) (color c))))"
    space.evaluate(f"(exists a (forall b (exists c (and {f'(<= {count} 1) ' * 15} (= (color c) C0)))))")
    return f"{space.size:,} scenes"


def report(games: int) -> str:
    _run(f"collect --player fallible --games train --tiers T3 --first {games} --out short.jsonl")
    header, *records = Path("short.jsonl").read_text().splitlines()
    with Path("run.jsonl").open("w") as file:
        print(header, file=file)
        for record in map(json.loads, records):
            for turn in record["turns"]:
                turn["reasoning"] = "hmm " * 60_000
            print(json.dumps(record), file=file)
    _run("report run.jsonl --out report.html")
    read, written = (Path(name).stat().st_size / 1e6 for name in ("run.jsonl", "report.html"))
    return f"reads {read:,.0f} MB, writes {written:.1f} MB"


def comparison(classes: int) -> str:
    values = random.Random(0).choices([Fraction(n, 2) for n in range(-2, 3)], [1, 2, 3, 3, 2], k=classes)
    wilcoxon(values)
    dropped = fragility([Difference("T2", f"{i % 10}", value, 2) for i, value in enumerate(values)], 0.05)
    return f"fragility {dropped}"


def sampler(tokens: int) -> str:
    """One game of this length among 63 short ones, and then 64 short ones."""
    from transformers import LlamaConfig, LlamaForCausalLM

    from zendo_rl.models.sampling import Sampling
    from zendo_rl.rollout.samplers.base import Request
    from zendo_rl.rollout.samplers.torch_sampler import TorchSampler

    shape = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=128, max_position_embeddings=2 * tokens, **shape))
    playing = TorchSampler(model.eval(), Sampling(), 64)

    def cache_after(prompts: dict[int, list[int]]) -> float:
        requests = [
            Request(play_id, ids, 0, frozenset(), 2, random.Random(0)) for play_id, ids in prompts.items()
        ]
        for request in requests:
            playing.submit(request)
        while not all(request.sampled and request.done for request in requests):
            playing.finished()
        return sum(tensor.nbytes for tensor in playing._cache._by_position.values()) / 1e6

    during = cache_after({play_id: [play_id] * (100 if play_id else tokens) for play_id in range(64)})
    for play_id in range(64):
        playing.release(play_id)
    after = cache_after({play_id: [play_id] * 100 for play_id in range(64)})
    return f"cache {during:,.0f} MB, then {after:,.0f} MB"


JOBS: dict[str, tuple[Callable[[int], str], tuple[int, int]]] = {
    "prior": (prior, (2000, 20_000)),
    "rule": (rule, (100_000, 1_000_000)),
    "report": (report, (100, 1000)),
    "comparison": (comparison, (2000, 20_000)),
    "sampler": (sampler, (1000, 10_000)),
}


def measure(name: str, size: int) -> str:
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        detail = JOBS[name][0](size)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return f"{name:<11}{size:>10,}  peak {peak / 1e9:.2f} GB  {detail}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", choices=list(JOBS))
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:
        for name in parser.parse_args().jobs or JOBS:
            for size in JOBS[name][1]:
                print(fresh.submit(measure, name, size).result(), flush=True)
