"""Observations as token ids. Sampling and SFT both build their contexts here."""

from typing import Any, NamedTuple, Protocol

from zendo_rl.game.episode import Action, Observation, Reply, Say, Tokens, Turn
from zendo_rl.game.world import World
from zendo_rl.rollout.chat import ChatFormat
from zendo_rl.rollout.dialects.base import Dialect, Message, answer_text
from zendo_rl.rollout.dialects.terse import check_opening
from zendo_rl.rollout.grammar import answer_grammar

# Stands in for the rules where training has taught them, to spare several hundred tokens a game.
BRIEF_INSTRUCTIONS = "Find the hidden rule."


class Prompt(NamedTuple):
    ids: list[int]
    shared: int = 0  # how many leading ids many games have in common
    opening: str = ""  # how the answer must begin
    grammar: str = ""  # of the legal answers


class Prompter(Protocol):
    chat: ChatFormat

    def prompt(self, observation: Any) -> Prompt: ...

    def read(self, answer: str, observation: Any) -> Action: ...


def ended(tokens: Tokens, chat: ChatFormat) -> list[int]:
    """The sampled ids. A reply that was cut off has its turn ended for it."""
    return tokens.ids if tokens.ids[-1] in chat.stop_ids else [*tokens.ids, chat.end_of_turn]


class ZendoPrompter:
    def __init__(self, chat: ChatFormat, dialect: Dialect, instructions: bool = True) -> None:
        self.chat, self.dialect, self._instructions = chat, dialect, instructions
        self._systems: dict[World, str] = {}

    def _system(self, world: World) -> str:
        if world not in self._systems:
            self._systems[world] = (
                self.dialect.instructions(world) if self._instructions else BRIEF_INSTRUCTIONS
            )
        return self._systems[world]

    def starts_afresh(self, observation: Observation) -> bool:
        return not (self.dialect.append_only and observation.turns)

    def question(self, observation: Observation) -> list[int]:
        """The ids that this decision adds to the conversation, or starts it with."""
        user = self.dialect.prompt(observation)
        if self.starts_afresh(observation):
            return self.chat.first_prompt(self._system(observation.world), user)
        return self.chat.next_prompt(user)

    def answer(self, turn: Turn, world: World) -> list[int]:
        return self.chat.reply(answer_text(self.dialect, turn, world), turn.reply.reasoning)

    def check_frame(self, rule: str, world: World) -> tuple[list[int], list[int]]:
        """What goes before and after a scene's pieces, to ask how the rule labels it."""
        return self.chat.first_prompt_around(self._system(world), check_opening(rule, world))

    def _before(self, observation: Observation) -> list[int]:
        if self.starts_afresh(observation):
            return []
        if tokens := observation.turns[-1].reply.tokens:
            return ended(tokens, self.chat)
        ids = []  # someone else played so far
        for seen, turn in zip(observation.history(), observation.turns):
            ids += self.question(seen) + self.answer(turn, seen.world)
        return ids

    def prompt(self, observation: Observation) -> Prompt:
        world, forced = observation.world, observation.forced
        return Prompt(
            self._before(observation) + self.question(observation),
            self.chat.system_length(self._system(world)),
            self.dialect.opening(forced) if forced else "",
            answer_grammar(self.dialect, world, forced),
        )

    def read(self, answer: str, observation: Observation) -> Action:
        return self.dialect.read(answer, observation.world)


class Chat(NamedTuple):
    """The observation of any game that is played in text."""

    messages: list[Message]  # an optional system message, then the user's and the player's in turn
    last_reply: Reply | None = None  # if given, its ids are continued and not encoded again


class ChatPrompter:
    def __init__(self, chat: ChatFormat) -> None:
        self.chat = chat

    def prompt(self, observation: Chat) -> Prompt:
        messages, last = observation
        if last and last.tokens:
            return Prompt(ended(last.tokens, self.chat) + self.chat.next_prompt(messages[-1]["content"]))
        contents = [message["content"] for message in messages]
        system = contents.pop(0) if messages[0]["role"] == "system" else ""
        ids = self.chat.first_prompt(system, contents[0])
        for answer, user in zip(contents[1::2], contents[2::2]):
            ids += self.chat.reply(answer) + self.chat.next_prompt(user)
        return Prompt(ids, self.chat.system_length(system))

    def read(self, answer: str, observation: Chat) -> Action:
        return Say()
