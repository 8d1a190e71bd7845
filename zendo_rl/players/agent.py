"""A checkpoint as a plain function from messages to text, for other harnesses."""

from itertools import count

from zendo_rl.errors import UserError
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.models.hardware import default_backend
from zendo_rl.players.model import ModelPlayer
from zendo_rl.rollout.collector import Failure
from zendo_rl.rollout.dialects.base import Message
from zendo_rl.rollout.prompter import Chat, ChatPrompter
from zendo_rl.rollout.samplers.load import load_backend


class Agent:
    """`agent(messages) -> str`. It answers one call at a time, and returns no reasoning."""

    def __init__(self, checkpoint: str, backend: str | None = None, **sampling: object) -> None:
        source = Checkpoint(checkpoint)
        settings = source.card.sampling.updated(sampling)
        sampler = load_backend(source, backend or default_backend(), settings, 1).sampler()
        self._player = ModelPlayer(sampler, ChatPrompter(source.chat(settings.thinking)), settings)
        self._calls = count()
        self.description = f"{source.label} (weights {source.digest}). {_training_claim(source)}"

    def __call__(self, messages: list[Message]) -> str:
        seat = next(self._calls)
        self._player.ask(seat, Chat(messages))
        while not (answers := self._player.answers()):
            pass
        self._player.leave(seat)
        reply = answers[0][1]
        if isinstance(reply, Failure):
            raise UserError(reply.cause)
        return reply.text


def _training_claim(checkpoint: Checkpoint) -> str:
    card = checkpoint.card
    if not card.trained:
        return "It has no record of training on Zendo."
    if any("zendobench" in name.lower() for name in card.excluded):
        return f"Trained on Zendo, without the rules in {', '.join(card.excluded)}."
    return "Trained on ZendoBench's classes: its dev and sealed rules were not excluded from training."
