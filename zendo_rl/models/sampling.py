"""How a model's replies are sampled."""

from typing import Any

from pydantic import Field

from zendo_rl.settings import Settings


class Sampling(Settings):
    """All that shapes a reply. A model's own generation defaults are never read."""

    temperature: float = Field(default=0.0, ge=0)  # 0 is greedy
    top_p: float = Field(default=1.0, gt=0, le=1)
    top_k: int = Field(default=0, ge=0)
    min_p: float = Field(
        default=0.0, ge=0, le=1, exclude_if=lambda share: not share
    )  # of the likeliest token
    presence_penalty: float = 0.0
    max_answer_tokens: int = Field(default=192, ge=1)
    thinking: bool = False
    thinking_budget: int = Field(default=1024, ge=1)  # then the model must answer
    grammar: bool = False
    # Rules to draw, at most, and check by the model's own verdict before it submits. Recorded only if set.
    guesses: int = Field(default=0, ge=0, le=4096, exclude_if=lambda guesses: not guesses)
    guess_temperature: float = Field(default=1.0, gt=0, exclude_if=lambda hottest: hottest == 1)

    def for_free_text(self) -> Sampling:
        """A grammar and guesses both need a game whose answers are known."""
        return self.updated({"grammar": False, "guesses": 0, "guess_temperature": 1})

    def updated(self, changes: dict[str, Any]) -> Sampling:
        return Sampling.parse(self.model_dump() | changes)
