"""How a game asks a model for a reply, in token ids."""

from typing import Any, NamedTuple, Protocol

from zendo_rl.core.chat import ChatFormat
from zendo_rl.core.trajectory import Tokens


class Prompt(NamedTuple):
    ids: list[int]
    shared: int = 0  # how many leading ids many games have in common
    opening: str = ""  # how the answer must begin
    grammar: str = ""  # of the legal answers


class Prompter(Protocol):
    chat: ChatFormat

    def prompt(self, observation: Any) -> Prompt: ...

    def read(self, answer: str, observation: Any) -> Any: ...


def ended(tokens: Tokens, chat: ChatFormat) -> list[int]:
    """The sampled ids. A reply that was cut off has its turn ended for it."""
    return tokens.ids if tokens.ids[-1] in chat.stop_ids else [*tokens.ids, chat.end_of_turn]
