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
    """Sampling and SFT both build their contexts with it, so the two agree."""

    chat: ChatFormat

    def prompt(self, observation: Any) -> Prompt:
        """The whole context of this decision."""

    def read(self, answer: str, observation: Any) -> Any:
        """The action."""

    def starts_afresh(self, observation: Any) -> bool:
        """Whether this decision begins a conversation, where otherwise it continues the last one."""

    def question(self, observation: Any) -> list[int]:
        """The ids that this decision adds to the conversation, or starts it with."""

    def answer(self, turn: Any, observation: Any) -> list[int]:
        """A past turn's reply, as this model would have written it."""

    def choice_offset(self, answer: str) -> int | None:
        """Where in the answer the word that makes the choice begins, if the game has such a word."""


def ended(tokens: Tokens, chat: ChatFormat) -> list[int]:
    """The sampled ids. A reply that was cut off has its turn ended for it."""
    return tokens.ids if tokens.ids[-1] in chat.stop_ids else [*tokens.ids, chat.end_of_turn]
