"""A scripted player of a text game."""

import random
from collections.abc import Callable

from zendo_rl.core.chat import Message
from zendo_rl.core.trajectory import Reply
from zendo_rl.errors import UserError
from zendo_rl.rollout.collector import Failure, PlayId
from zendo_rl.rollout.text_prompter import Chat, FreeText


class TextTeacher:
    """`teach(messages, rng)` gives each reply, and sees no more than a model would."""

    capacity = 1

    def __init__(self, teach: Callable[[list[Message], random.Random], str]) -> None:
        self._teach = teach
        self._rngs: dict[PlayId, random.Random] = {}

    def ask(self, play_id: PlayId, observation: Chat) -> None:
        if play_id not in self._rngs:
            self._rngs[play_id] = random.Random(play_id)
        text = self._teach([dict(message) for message in observation.messages], self._rngs[play_id])
        if not isinstance(text, str):
            raise UserError("a teacher of an env takes the messages and a random stream, and returns text")
        self._answer = play_id, Reply(FreeText(), text)

    def answers(self) -> list[tuple[PlayId, Reply | Failure]]:
        return [self._answer]

    def leave(self, play_id: PlayId) -> None:
        del self._rngs[play_id]
