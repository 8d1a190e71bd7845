"""A game of Zendo's size that random weights can play to its end, for timing.

Its sizes are the scientist's in the compact dialect, counted with SmolLM2's tokenizer. The tiny tokenizer has
one token for each of its words.
"""

import random
from collections.abc import Sequence
from typing import Any

from zendo_rl.core.trajectory import Reply, Trajectory

SYSTEM_TOKENS, OPENING_TOKENS, REPLY_TOKENS, TURNS = 340, 50, 16, (9, 21)
CONTEXT_TOKENS = 2048  # that vLLM is asked to allow
RATE = "games an hour, played and trained on"


def _words(count: int, rng: random.Random) -> str:
    return "".join(rng.choices([" color", " shape", " size", " piece"], k=count))


class StandIn:
    def __init__(self, seed: int, turns: tuple[int, int] = TURNS) -> None:
        self._rng = rng = random.Random(seed)
        self._turns_left = rng.randint(*turns)
        self._messages = [
            {"role": "system", "content": "yes" + _words(SYSTEM_TOKENS, random.Random(0))},
            {"role": "user", "content": "no" + _words(OPENING_TOKENS, rng)},
        ]
        self.outcome: str | None = None

    def observe(self) -> list[dict[str, str]]:
        return self._messages

    def step(self, reply: Reply) -> None:
        self._messages += [
            {"role": "assistant", "content": reply.text},
            {"role": "user", "content": self._rng.choice(["yes", "no"])},
        ]
        self._turns_left -= 1
        self.outcome = None if self._turns_left else "win"


def brief(seed: int) -> StandIn:
    return StandIn(seed, turns=(2, 3))


def teacher(messages: list[dict[str, str]], rng: random.Random) -> str:
    return "test" + _words(REPLY_TOKENS - 2, rng)


def even_tokens(trajectory: Trajectory, beliefs: Sequence[Any]) -> float:
    """Groups without signal are skipped. This gives every group some."""
    replies = [turn.reply.tokens for turn in trajectory.turns if turn.reply.tokens]
    return sum(reply.ids[position] % 2 == 0 for reply in replies for position in reply.positions) / 100


def check_trained(model: Any) -> None:
    if not any(weight.any() for name, weight in model.named_parameters() if "lora_B" in name):
        raise RuntimeError("GRPO didn't change the adapter")
