"""What a sampler is asked, and how it answers."""

import random
from dataclasses import dataclass, field
from typing import Any, Protocol

from pydantic import Field

from zendo_rl.rollout.collector import Seat
from zendo_rl.rollout.grammar import Constraint
from zendo_rl.settings import Settings


class Sampling(Settings):
    """All that shapes a reply. A model's own generation defaults are never read."""

    temperature: float = Field(default=0.0, ge=0)  # 0 is greedy
    top_p: float = Field(default=1.0, gt=0, le=1)
    top_k: int = Field(default=0, ge=0)
    presence_penalty: float = 0.0
    max_answer_tokens: int = Field(default=192, ge=1)
    thinking: bool = False
    thinking_budget: int = Field(default=1024, ge=1)  # then the model must answer
    grammar: bool = False
    # Rules to draw, at most, and check by the model's own verdict before it submits. Recorded only if set.
    guesses: int = Field(default=0, ge=0, le=4096, exclude_if=lambda guesses: not guesses)
    guess_temperature: float = Field(default=1.0, gt=0, exclude_if=lambda hottest: hottest == 1)

    def updated(self, changes: dict[str, Any]) -> Sampling:
        return Sampling.parse(self.model_dump() | changes)


@dataclass(slots=True)
class Request:
    """Continue `prompt`. The sampler fills in the last three fields."""

    seat: Seat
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

    def temperature_under(self, sampling: Sampling) -> float:
        return sampling.temperature if self.temperature is None else self.temperature

    @property
    def done(self) -> bool:
        return len(self.sampled) >= self.max_tokens or self.sampled[-1] in self.stop_ids


class Sampler(Protocol):
    """Keeps what it computed for a seat, and reuses it when the seat's next prompt continues it."""

    capacity: int
    context_length: int

    def submit(self, request: Request) -> None: ...

    def finished(self) -> list[Request]:
        """Sample until some requests are done, and return those."""

    def release(self, seat: Seat) -> None: ...
