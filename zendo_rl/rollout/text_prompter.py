"""Chat messages as token ids, for any game that is played in text."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from zendo_rl.core.chat import ChatFormat, Message
from zendo_rl.core.prompts import Prompt, ended
from zendo_rl.core.trajectory import Played, Reply


@dataclass(frozen=True, slots=True)
class FreeText:
    """The action of every reply to a game that reads the text itself."""

    kind: ClassVar[str] = "reply"


class Chat(NamedTuple):
    """The observation of such a game."""

    messages: list[Message]  # an optional system message, then the user's and the player's in turn
    last_reply: Reply | None = None  # given if the messages only add it, and one more, to the last ones

    @property
    def new_text(self) -> str:
        return "\n".join(message["content"] for message in self.messages[-1 if self.last_reply else 0 :])


class ChatPrompter:
    def __init__(self, chat: ChatFormat) -> None:
        self.chat = chat

    def prompt(self, observation: Chat) -> Prompt:
        messages, last = observation
        if last and last.tokens:
            return Prompt(ended(last.tokens, self.chat) + self.question(observation))
        contents = [message["content"] for message in messages]
        system = contents.pop(0) if messages[0]["role"] == "system" else ""
        ids = self.chat.first_prompt(system, contents[0])
        for answer, user in zip(contents[1::2], contents[2::2]):
            ids += self.chat.reply(answer) + self.chat.next_prompt(user)
        return Prompt(ids, self.chat.system_length(system))

    def read(self, answer: str, observation: Chat) -> FreeText:
        return FreeText()

    def starts_afresh(self, observation: Chat) -> bool:
        return observation.last_reply is None

    def question(self, observation: Chat) -> list[int]:
        if self.starts_afresh(observation):
            return self.prompt(observation).ids
        return self.chat.next_prompt(observation.messages[-1]["content"])

    def answer(self, turn: Played, observation: Chat) -> list[int]:
        return self.chat.reply(turn.reply.text, turn.reply.reasoning)

    def choice_offset(self, answer: str) -> None:
        return None
