"""Grammar-constrained answers, through llguidance."""

from functools import cache
from typing import Any

import numpy as np

from zendo_rl.errors import require_extra


class Grammars:
    """Starts constraints for one tokenizer."""

    def __init__(self, tokenizer: Any, end_of_turn: int) -> None:
        require_extra("llguidance", "grammar")
        import llguidance

        self._tokenizer = llguidance.LLTokenizer(tokenizer.backend_tokenizer.to_str(), eos_token=end_of_turn)
        self._matcher = cache(lambda lark: llguidance.LLMatcher(self._tokenizer, lark, log_level=0))

    def start(self, lark: str) -> Constraint:
        return Constraint(self._matcher(lark).deep_copy())


class Constraint:
    def __init__(self, matcher: Any) -> None:
        self._matcher = matcher

    def allowed(self) -> list[int]:
        mask = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        if self._matcher.is_error():
            raise RuntimeError(f"the grammar failed: {self._matcher.get_error()}")
        return np.flatnonzero(np.unpackbits(mask, bitorder="little")).tolist()

    def advance(self, token: int) -> None:
        self._matcher.consume_token(token)
