"""Try the CUDA paths with random weights and no network. A section that fails doesn't stop the others.

python scripts/gpu_check.py [parity] [learning] [sft] [grpo] [rollouts] [vllm] [async_grpo]

The last two are the peers, and need `.[vllm]`. For async_grpo, fetch its attention kernel beforehand:
python -c "import kernels; kernels.get_kernel('kernels-community/flash-attn3', version=1)"
"""

import gc
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import Any

os.environ.update(HF_HUB_OFFLINE="1", VLLM_NO_USAGE_STATS="1")
os.environ.setdefault("USE_HUB_KERNELS", "NO")  # transformers would download some
os.environ.setdefault("ZENDO_CUDA_GRAPHS", "1")

import async_peer
import stand_in
import torch
from bench_peers import LockStep
from bench_training import seconds_after
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, set_seed

from zendo_rl.core.chat import ChatFormat
from zendo_rl.core.trajectory import Trajectory
from zendo_rl.eval.score import score
from zendo_rl.eval.tables import percent
from zendo_rl.files import CONFIGS, read_json_lines, read_yaml
from zendo_rl.models.card import METRICS_FILE
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.models.hardware import torch_device, versions
from zendo_rl.models.probe import ROUNDED, TF32, check_error
from zendo_rl.models.sampling import Sampling
from zendo_rl.models.tiny import tiny_parts
from zendo_rl.models.torch_model import evaluating, load_torch_model, weightless_model
from zendo_rl.pipeline.run import Pipeline
from zendo_rl.players.model import ModelPlayer
from zendo_rl.rollout.collector import collect
from zendo_rl.rollout.runfile import RunFile
from zendo_rl.rollout.samplers.choice import GRAPH_MODELS, torch_sampler
from zendo_rl.rollout.samplers.torch_sampler import TorchSampler
from zendo_rl.rollout.text_game import TextGames
from zendo_rl.rollout.text_prompter import ChatPrompter
from zendo_rl.tasks import task_for
from zendo_rl.train.arguments import trainer_arguments
from zendo_rl.train.recipe import load_recipe
from zendo_rl.train.stage import build_trainer
from zendo_rl.train.stage_settings import Stage

SAMPLING = Sampling(temperature=1, max_answer_tokens=stand_in.REPLY_TOKENS)
GROUP = 8
GRPO_KEYS = {
    "start": None,
    "max_steps": 2,
    "max_completion_length": stand_in.REPLY_TOKENS,
    "rewards": {f"{stand_in.__file__}:even_tokens": 1},
}
PEERS = {"vllm": "TRL with colocated vLLM", "async_grpo": "TRL's AsyncGRPOTrainer"}
GOAL = 2  # times the faster peer's games an hour

Figures = Iterator[tuple[str, Any]]


def play_groups(sampler: Any, chat: ChatFormat, env: str) -> list[Trajectory]:
    games = TextGames(env, "train", "check")
    envs = ((number, games[number // GROUP].start()) for number in range(sampler.capacity))
    return list(collect(envs, ModelPlayer(sampler, ChatPrompter(chat), SAMPLING)))


def logprob_error(model: Any, games: Sequence[Trajectory]) -> float:
    """The mean, between the sampler's log-probabilities and those of a plain forward pass."""
    errors = []
    for game in games:
        replies = [turn.reply.tokens for turn in game.turns]
        ids = torch.tensor(replies[-1].ids, device=model.device)
        at = torch.tensor([position for reply in replies for position in reply.positions], device=ids.device)
        with evaluating(model):
            logits = model(ids[None], logits_to_keep=at - 1, use_cache=False).logits[0].float()
        expected = logits.log_softmax(-1).gather(1, ids[at, None])[:, 0].tolist()
        sampled = [logprob for reply in replies for logprob in reply.logprobs]
        errors += [abs(ours - plain) for ours, plain in zip(sampled, expected, strict=True)]
    return fmean(errors)


def with_random_adapter(model: Any, rank: int, spread: float) -> Any:
    set_seed(0)
    model = get_peft_model(model, LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear"))
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=spread)
    return model.eval()


@dataclass
class Check:
    """The fields are for trying it in small."""

    out: Path
    shape: dict[str, Any] = field(default_factory=lambda: read_yaml(CONFIGS / "shapes" / "qwen3.5-2b.yaml"))
    env: str = f"{stand_in.__file__}:StandIn"
    families: Sequence[str] = GRAPH_MODELS
    groups: int = 16
    learning_steps: int = 1000
    flags: dict[str, Any] = field(default_factory=dict)

    def parity(self) -> Figures:
        """Each family that gets CUDA graphs, as a tiny model with an adapter."""
        for family in self.families:
            tokenizer, config = tiny_parts(
                "qwen3", model_type=family, rope_parameters=None, num_key_value_heads=1
            )
            if getattr(config, "sliding_window", None):
                config.sliding_window = 100
            for dtype, tolerance in ((torch.float32, TF32), (torch.bfloat16, ROUNDED)):
                base = AutoModelForCausalLM.from_config(config, dtype=dtype).to(torch_device())
                model = with_random_adapter(base, rank=4, spread=0.05)
                sampler = torch_sampler(model, SAMPLING, min(2, self.groups) * GROUP)
                games = play_groups(sampler, ChatFormat(tokenizer), f"{stand_in.__file__}:brief")
                error = logprob_error(model, games[::4])
                yield f"{family} in {dtype}, nats a token from a plain pass", error
                check_error(error, tolerance, family)

    def learning(self) -> Figures:
        """The quick start's model, from nothing, on the real game."""
        steps, out = self.learning_steps, self.out / "tiny"
        flags = {
            "wandb": False,
            "tiers": ["T2", "T3", "T4"],
            "sft.data": [{"games": 16 * steps}],
            "sft.max_steps": steps,
            "sft.per_device_train_batch_size": 16,
            "sft.gradient_accumulation_steps": 1,
            "sft.lr_scheduler_kwargs.num_decay_steps": steps // 2,
            "sft.warmup_steps": steps // 30,
            "grpo.max_steps": 4,
            "grpo.per_device_train_batch_size": GROUP * min(4, self.groups),
        }
        pipeline = Pipeline(load_recipe("quickstart", flags | self.flags), out)
        pipeline.check(["sft", "grpo"])
        for stage in ("sft", "grpo"):
            pipeline.run(stage)
            yield f"{stage}, seconds", read_json_lines(out / stage / METRICS_FILE)[-1]["train_runtime"]
            yield f"{stage}, dev T2-T4 wins", percent(score(RunFile(pipeline.dev_file(stage)))["headline"])

    @cached_property
    def base(self) -> Checkpoint:
        tokenizer, config = tiny_parts(**self.shape)
        tokenizer.save_pretrained(self.out / "base")
        set_seed(0)
        with torch_device():
            AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(self.out / "base")
        return Checkpoint(self.out / "base")

    def _stage(self, kind: str, **keys: Any) -> Stage:
        """A stage of the 2B recipe, on the stand-in game."""
        keys |= {"env": self.env, "dev_steps": 0, "save_strategy": "no"} | self.flags
        flags = {"exclude": None, **{f"{kind}.{key}": value for key, value in keys.items()}}
        return load_recipe("qwen3.5-2b-h100", flags).stages[kind]

    def _trainer(self, kind: str, **keys: Any) -> Any:
        stage = self._stage(kind, **keys)
        return build_trainer(task_for(stage, Path(tempfile.mkdtemp(dir=self.out)), self.base).setup)

    def sft(self) -> Figures:
        warm_up, steps = 2, 6
        data = [{"player": f"{stand_in.__file__}:teacher", "games": GROUP * self.groups}]
        trainer, ledger = self._trainer("sft", max_steps=steps, data=data)
        seconds = seconds_after(warm_up, trainer)
        yield "real tokens/s", sum(ledger.tokens_by_step[warm_up:]) / seconds
        yield "seconds a step", seconds / (steps - warm_up)

    def grpo(self, **keys: Any) -> Figures:
        trainer, _ = self._trainer("grpo", **GRPO_KEYS, **keys)
        seconds, games = seconds_after(1, trainer), trainer.args.generation_batch_size
        stand_in.check_trained(trainer.model)
        yield "tokens a game", trainer.last_round.tally.read_tokens // games
        yield f"seconds a step of {games} games", seconds
        yield stand_in.RATE, 3600 * games / seconds

    def vllm(self) -> Figures:
        """The same steps, with rollouts from TRL's colocated vLLM."""
        if not find_spec("vllm"):
            yield "skipped", "vllm is not installed"
            return
        # TRL never shuts the engine down, so its memory comes back only when its process ends.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            yield from pool.submit(self._colocated).result()

    def _colocated(self) -> list[tuple[str, Any]]:
        steps = self.grpo(use_vllm=True, vllm_mode="colocate", vllm_max_model_length=stand_in.CONTEXT_TOKENS)
        return [*steps, ("peak memory", peak_memory())]

    def async_grpo(self) -> Figures:
        """The same settings in TRL's AsyncGRPOTrainer."""
        if lack := async_peer.missing():
            yield "skipped", lack
            return
        stage, out = self._stage("grpo", **GRPO_KEYS), Path(tempfile.mkdtemp(dir=self.out))
        ours = trainer_arguments(stage, out, weightless_model(self.base).num_parameters())
        assert stage.lora
        yield from async_peer.figures(self.base, stage.lora, ours, self.env, out)

    def rollouts(self) -> Figures:
        """One round with an adapter, as GRPO plays it. Ours pays for its merging and capturing."""
        base = load_torch_model(self.base, torch.bfloat16).to(torch_device())
        model, chat = with_random_adapter(base, rank=32, spread=0.005), self.base.chat(thinking=False)
        samplers: dict[str, Callable[[int], Any]] = {
            "CUDA graphs": lambda games: torch_sampler(model, SAMPLING, games),
            "eager": lambda games: TorchSampler(model, SAMPLING, games),
            "generate, once a turn": lambda games: LockStep(model, games, SAMPLING.temperature),
        }
        play_groups(
            samplers["CUDA graphs"](GROUP), chat, f"{stand_in.__file__}:brief"
        )  # compiles the kernels
        for name, new_sampler in samplers.items():
            started = time.perf_counter()
            games = play_groups(new_sampler(GROUP * self.groups), chat, self.env)
            yield f"{name}, games an hour", 3600 * len(games) / (time.perf_counter() - started)
            yield f"{name}, peak memory", peak_memory()
            if games[0].turns[0].reply.tokens.logprobs:
                error = logprob_error(model, games[:: 2 * GROUP])
                yield f"{name}, nats a token from a plain pass", error
                check_error(error, ROUNDED, name)


SECTIONS = ("parity", "learning", "sft", "grpo", "rollouts", *PEERS)


def peak_memory() -> str:
    """Since it was last asked for."""
    peak = torch.cuda.max_memory_allocated()
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    return f"{peak / 2**30:.1f} GiB"


def against_peers(rates: dict[str, float]) -> str:
    """From games an hour, by section. The faster peer is known only if both were measured."""
    if "grpo" not in rates:
        return "unknown, since our GRPO was not measured"
    ratios = {peer: rates["grpo"] / rates[name] for name, peer in PEERS.items() if name in rates}
    if absent := [peer for peer in PEERS.values() if peer not in ratios]:
        known = "".join(f"; {ratio:.2f} times {peer}" for peer, ratio in ratios.items())
        return f"unknown, with no figure for {' or '.join(absent)}{known}"
    faster = min(ratios, key=ratios.__getitem__)
    return (
        f"{ratios[faster]:.2f} times {faster}, so the goal is {'met' if ratios[faster] >= GOAL else 'missed'}"
    )


def run_sections(check: Check, names: Sequence[str]) -> list[str]:
    """Prints each figure as it comes, and returns the sections that failed."""
    failed, rates = [], {}
    for name in names:
        started = time.perf_counter()
        try:
            for label, value in getattr(check, name)():
                shown = f"{value:,.0f}" if isinstance(value, float) and value > 999 else value
                print(f"{name}: {label}: {f'{shown:.3g}' if isinstance(shown, float) else shown}", flush=True)
                if label == stand_in.RATE:
                    rates[name] = value
        except Exception:
            traceback.print_exc()
            failed.append(name)
        took, peak = f"{name}: took {time.perf_counter() - started:.0f} s", peak_memory()
        # A peer's memory is in other processes too, so it gives its own figure.
        print(took if name in PEERS else f"{took}, with a peak of {peak}", flush=True)
    if {"grpo", *PEERS} & set(names):
        print(f"our games an hour over the faster peer's (goal: {GOAL}): {against_peers(rates)}", flush=True)
    return failed


def main() -> None:
    if unknown := set(sys.argv[1:]) - set(SECTIONS):
        sys.exit(f"error: no section {min(unknown)}: choose from {', '.join(SECTIONS)}")
    if not torch.cuda.is_available():
        sys.exit("error: this check needs a CUDA GPU")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the peer's server is stopped
    print(torch.cuda.get_device_name(), versions(), flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        if failed := run_sections(Check(Path(scratch)), sys.argv[1:] or SECTIONS):
            sys.exit(f"error: {', '.join(failed)} failed")


if __name__ == "__main__":
    main()
