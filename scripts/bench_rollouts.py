"""Games a second, against each stock sampler. Play is greedy, so both sides must play the same games."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from bench_peers import Continuous, LockStep, MlxOneByOne
from bench_turns import Piece, Report, in_turns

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

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
GAMES = Curriculum({"T2": 1, "T3": 1, "T4": 1}).games("bench")
NewSampler = Callable[[Checkpoint, Sampling, int], Sampler]


class FewTurns(ZendoEnv):
    """An untrained model would only repeat itself for the rest of its budget."""

    def step(self, reply: Reply) -> None:
        super().step(reply)
        self.outcome = self.outcome or ("loss" if len(self.observe().turns) == 8 else None)


class Round(NamedTuple):
    model: Path | str
    sampling: Sampling
    games: int
    env: type[ZendoEnv] = ZendoEnv

    def repeat(self, new_sampler: NewSampler, report: Report) -> None:
        """Each time with a new sampler, which remembers nothing of these games."""
        checkpoint = Checkpoint(self.model)
        prompter = ZendoPrompter(checkpoint.chat(False), DIALECTS["compact"])

        def play(games: int) -> Piece:
            sampler = new_sampler(checkpoint, self.sampling, games)
            envs = [(number, self.env(GAMES[number])) for number in range(games)]
            started = time.perf_counter()
            played = list(collect(envs, ModelPlayer(sampler, prompter, self.sampling)))
            ended = time.perf_counter()
            if isinstance(sampler, Continuous):
                sampler.close()
            return Piece(started, ended, games, {g.play_id: [t.reply.text for t in g.turns] for g in played})

        if warm_up := self.games // 32:
            play(warm_up)
        while True:
            report(play(self.games))

    def against(self, *peers: NewSampler, backend: str = "torch", least_same: float = 0.98) -> dict[str, Any]:
        samplers: list[NewSampler] = [partial(_ours, backend), *peers]
        ours, *others = in_turns(*(partial(self.repeat, sampler) for sampler in samplers))
        peer = max(others, key=lambda side: side.a_second)
        same = sum(ours.results[0][game] == replies for game, replies in peer.results[0].items()) / self.games
        if same < least_same:
            raise RuntimeError(f"only {same:.0%} of the games were the same on both sides")
        return {"ours": ours.a_second, "peer": peer.a_second, "unit": "games/s", "same_games": same}


def _ours(backend: str, checkpoint: Checkpoint, sampling: Sampling, games: int) -> Sampler:
    return load_backend(checkpoint, backend, sampling, games).sampler()


def _lock_step(checkpoint: Checkpoint, _: Sampling, games: int) -> Sampler:
    return LockStep(load_for_play(checkpoint), games)


def _continuous(setting: tuple[int, int, int], checkpoint: Checkpoint, _: Sampling, games: int) -> Sampler:
    return Continuous(load_for_play(checkpoint), games, *setting)


def _one_by_one(checkpoint: Checkpoint, _: Sampling, games: int) -> Sampler:
    from zendo_rl.models.mlx_model import load_mlx_model

    return MlxOneByOne(load_mlx_model(checkpoint), games)


def rollout_lockstep(checkpoint: Checkpoint) -> dict[str, Any]:
    return Round(checkpoint.folder, checkpoint.card.sampling, 256).against(_lock_step)


def rollout_continuous(checkpoint: Checkpoint) -> dict[str, Any]:
    peers = (partial(_continuous, (8, tokens, 1 << 16)) for tokens in (64, 128))
    return Round(checkpoint.folder, checkpoint.card.sampling, 256).against(*peers)


def rollout_smollm2(_: Checkpoint) -> dict[str, Any]:
    peers = _lock_step, partial(_continuous, (16, 256, 1 << 14))
    return Round(SMOLLM2, Sampling(max_answer_tokens=12), 8, FewTurns).against(*peers, least_same=0.85)


def mlx(checkpoint: Checkpoint) -> dict[str, Any]:
    games = Round(checkpoint.folder, checkpoint.card.sampling, 32)
    return games.against(_one_by_one, backend="mlx", least_same=0.95)
