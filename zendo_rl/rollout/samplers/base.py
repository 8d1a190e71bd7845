"""What a sampler is asked, and how it answers."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from zendo_rl.models.sampling import Sampling
from zendo_rl.rollout.collector import PlayId
from zendo_rl.rollout.constraint import Constraint


@dataclass(slots=True)
class Request:
    """Continue `prompt`. The sampler fills in the last three fields."""

    play_id: PlayId
    prompt: list[int]
    shared: int  # how many leading ids are worth keeping for other games
    stop_ids: frozenset[int]
    max_tokens: int
    rng: random.Random  # the game's own, so that its play doesn't depend on the batch
    constraint: Constraint | None = None
    temperature: float | None = None  # in place of the sampler's
    sampled: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)  # under the distribution that was sampled
    supports: list[list[int]] = field(default_factory=list)  # what the constraint allowed at each token

    @property
    def seat(self) -> PlayId:
        """What samplers written for 0.1.0 call `play_id`."""
        return self.play_id

    def temperature_under(self, sampling: Sampling) -> float:
        return sampling.temperature if self.temperature is None else self.temperature

    @property
    def done(self) -> bool:
        return len(self.sampled) >= self.max_tokens or self.sampled[-1] in self.stop_ids


class Sampler(Protocol):
    """Keeps what it computed for a game, and reuses it when the game's next prompt continues it."""

    capacity: int
    context_length: int

    def submit(self, request: Request) -> None: ...

    def finished(self) -> list[Request]:
        """Sample until some requests are done, and return those."""

    def release(self, play_id: PlayId) -> None: ...


class Branches(NamedTuple):
    """Prompts that begin alike."""

    stem: list[int]
    endings: list[list[int]]


def by_stem(tokens: Sequence[int], prompts: Sequence[Branches]) -> list[list[int]]:
    """From one token for each ending, in order."""
    unread = iter(tokens)
    return [[next(unread) for _ in endings] for _, endings in prompts]


class BranchingSampler(Sampler, Protocol):
    def likeliest_next(self, prompts: Sequence[Branches]) -> list[list[int]]:
        """One token after each ending, at far less cost than a request. Nothing is kept."""
