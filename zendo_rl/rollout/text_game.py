"""Any game that is played in chat messages."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from zendo_rl.core.chat import ChatFormat, Message
from zendo_rl.core.prompts import Prompt, ended
from zendo_rl.core.trajectory import Reply


@dataclass(frozen=True, slots=True)
class FreeText:
    """A reply to another game than Zendo, which reads the text itself."""

    kind: ClassVar[str] = "say"
    cost: ClassVar[int] = 0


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

    def read(self, answer: str, observation: Chat) -> FreeText:
        return FreeText()
