"""Whose fault a failed call is, which decides what it costs: the game, a later try, or the run."""

import re
from enum import Enum, auto
from typing import NamedTuple

from zendo_rl.core.records import is_out_of_context

# Some providers send these as 400 or 429.
_ACCOUNT = re.compile(
    r"insufficient[ _](quota|balance|credits)|credit balance is too low|billing_hard_limit"
    r"|(incorrect|invalid)[ _]api[ _]key|api key not valid",
    re.IGNORECASE,
)
_FILTER = re.compile(r"content[ _](filter|policy)|moderation|flagged|guardrail", re.IGNORECASE)
_HELD_IN_FLIGHT = "in_flight_budget"  # OpenRouter's 402 for credit that other calls have reserved


class Kind(Enum):
    ACCOUNT = auto()  # a refused key or an empty balance, so no later call can succeed
    CONTEXT = auto()  # the one kind that is the model's loss
    FILTER = auto()
    BUSY = auto()
    OTHER = auto()


class Fault(NamedTuple):
    status: int | None  # of the response, or else the code of an error inside a 200
    message: str

    @property
    def is_bad_request(self) -> bool:
        return self.status in (None, 400, 413, 422)

    @property
    def is_cut(self) -> bool:
        """OpenAI may answer with an error when reasoning takes the whole token limit."""
        return self.is_bad_request and "model output limit was reached" in self.message

    @property
    def kind(self) -> Kind:
        if _HELD_IN_FLIGHT in self.message:
            return Kind.BUSY
        if self.status not in (401, 402) and _FILTER.search(self.message):
            return Kind.FILTER
        if self.status in (401, 402, 403) or _ACCOUNT.search(self.message):
            return Kind.ACCOUNT
        if self.is_bad_request and is_out_of_context(self.message):
            return Kind.CONTEXT
        return Kind.BUSY if self.status == 429 else Kind.OTHER
