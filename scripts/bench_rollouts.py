"""Games a second, against each stock sampler. Play is greedy, so both sides must play the same games."""

import time
from collections.abc import Sequence
from functools import cache
from statistics import harmonic_mean
from typing import Any

from bench_peers import Continuous, LockStep, MlxOneByOne

from zendo_rl.core.trajectory import Reply
from zendo_rl.data.curriculum import Curriculum
from zendo_rl.game.dialects import DIALECTS
from zendo_rl.game.env import ZendoEnv
from zendo_rl.game.prompter import ZendoPrompter
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.models.sampling import Sampling
from zendo_rl.models.torch_model import load_for_play
from zendo_rl.players.model import ModelPlayer
from zendo_rl.rollout.collector import collect
from zendo_rl.rollout.samplers.base import Sampler
from zendo_rl.rollout.samplers.load import load_backend
from zendo_rl.rollout.samplers.torch_sampler import TorchSampler

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
GAMES = Curriculum({"T2": 1, "T3": 1, "T4": 1}).games("bench")
Timed = tuple[float, dict[int, list[str]]]  # games a second, and each game's replies


class FewTurns(ZendoEnv):
    """An untrained model would only repeat itself for the rest of its budget."""

    def step(self, reply: Reply) -> None:
        super().step(reply)
        self.outcome = self.outcome or ("loss" if len(self.observe().turns) == 8 else None)


def timed(
    checkpoint: Checkpoint, sampler: Sampler, sampling: Sampling, env: type[ZendoEnv] = ZendoEnv
) -> Timed:
    player = ModelPlayer(sampler, ZendoPrompter(checkpoint.chat(False), DIALECTS["compact"]), sampling)
    envs = [(number, env(GAMES[number])) for number in range(sampler.capacity)]
    started = time.perf_counter()
    replies = {game.play_id: [turn.reply.text for turn in game.turns] for game in collect(envs, player)}
    return len(envs) / (time.perf_counter() - started), replies


def against(ours: Timed, peer: Timed, least_same: float = 0.98) -> dict[str, Any]:
    same = sum(ours[1][play_id] == replies for play_id, replies in peer[1].items()) / len(ours[1])
    if same < least_same:
        raise RuntimeError(f"only {same:.0%} of the games were the same on both sides")
    return {"ours": ours[0], "peer": peer[0], "unit": "games/s", "same_games": same}


def best_continuous(
    checkpoint: Checkpoint, settings: Sequence[tuple[int, int, int]], games: int, *how: Any
) -> Timed:
    results = []
    for setting in settings:
        sampler = Continuous(load_for_play(checkpoint), games, *setting)
        results.append(timed(checkpoint, sampler, *how))
        sampler.close()
    return max(results, key=lambda result: result[0])


@cache
def _ours(checkpoint: Checkpoint) -> Timed:
    model, sampling = load_for_play(checkpoint), checkpoint.card.sampling
    timed(checkpoint, LockStep(model, 4), sampling)  # warm up
    # The first also fills the game's caches, for both sides.
    _, *runs = (timed(checkpoint, TorchSampler(model, sampling, 256), sampling) for _ in range(4))
    return harmonic_mean(speed for speed, _ in runs), runs[0][1]


def rollout_lockstep(checkpoint: Checkpoint) -> dict[str, Any]:
    ours = _ours(checkpoint)
    return against(
        ours, timed(checkpoint, LockStep(load_for_play(checkpoint), 256), checkpoint.card.sampling)
    )


def rollout_continuous(checkpoint: Checkpoint) -> dict[str, Any]:
    settings = [(8, 64, 1 << 16), (8, 128, 1 << 16)]
    return against(_ours(checkpoint), best_continuous(checkpoint, settings, 256, checkpoint.card.sampling))


def rollout_smollm2(_: Checkpoint) -> dict[str, Any]:
    checkpoint, games = Checkpoint(SMOLLM2), 8
    model, how = load_for_play(checkpoint), (Sampling(max_answer_tokens=12), FewTurns)
    ours = timed(checkpoint, TorchSampler(model, how[0], games), *how)
    peers = {
        "lock-step": timed(checkpoint, LockStep(model, games), *how),
        "continuous": best_continuous(checkpoint, [(16, 256, 1 << 14)], games, *how),
    }
    row = against(ours, max(peers.values(), key=lambda peer: peer[0]), least_same=0.85)
    return row | {name: peer[0] for name, peer in peers.items()}


def mlx(checkpoint: Checkpoint) -> dict[str, Any]:
    from zendo_rl.models.mlx_model import load_mlx_model

    games, sampling = 32, checkpoint.card.sampling
    ours = timed(checkpoint, load_backend(checkpoint, "mlx", sampling, games).sampler(), sampling)
    return against(
        ours, timed(checkpoint, MlxOneByOne(load_mlx_model(checkpoint), games), sampling), least_same=0.95
    )
