"""A checkpoint as a plain function from messages to text, for other harnesses."""

from itertools import count

from zendo_rl.core.chat import Message
from zendo_rl.errors import UserError
from zendo_rl.game.prior import benchmark
from zendo_rl.game.prior_files import load_prior
from zendo_rl.models.card import Card
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.models.hardware import default_backend
from zendo_rl.players.model import ModelPlayer
from zendo_rl.rollout.collector import Failure
from zendo_rl.rollout.samplers.load import load_backend
from zendo_rl.rollout.text_prompter import Chat, ChatPrompter

_ZENDOBENCH_TIERS = ("T1", "T2", "T3", "T4")  # those in which our catalogue matches its own


class Agent:
    """`agent(messages) -> str`. It answers one call at a time, and returns no reasoning."""

    def __init__(
        self,
        checkpoint: str,
        backend: str | None = None,
        benchmark_rules: str | None = None,
        **sampling: object,
    ) -> None:
        """`benchmark_rules` is a prior file of the rules that it will be tested on, for `description`."""
        source = Checkpoint(checkpoint)
        settings = source.card.sampling.updated(sampling)
        sampler = load_backend(source, backend or default_backend(), settings, 1).sampler()
        self._player = ModelPlayer(sampler, ChatPrompter(source.chat(settings.thinking)), settings)
        self._calls = count()
        self.description = (
            f"{source.label} (weights {source.digest}). {_training_claim(source.card, benchmark_rules)}"
        )

    def __call__(self, messages: list[Message]) -> str:
        play_id = next(self._calls)
        self._player.ask(play_id, Chat(messages))
        while not (answers := self._player.answers()):
            pass
        self._player.leave(play_id)
        reply = answers[0][1]
        if isinstance(reply, Failure):
            raise UserError(reply.cause)
        return reply.text


def _training_claim(card: Card, rules: str | None) -> str:
    """ZendoBench's split is unpublished, so without a list of its rules nothing can be called clean."""
    if rules:
        classes = list(load_prior(rules, with_sealed=True).classes)
    else:
        classes = [cls for cls in benchmark().classes if cls.tier in _ZENDOBENCH_TIERS]
    trained = card.trained_classes()
    seen = sum(trained.holds(cls.rule, cls.world) for cls in classes)
    gaps = f"Its training history is unknown: {'; '.join(card.unknown_history)}."
    if not rules:
        claim = f"Trained on ZendoBench's classes: {seen} of the {len(classes)} in T1-T4. " if seen else ""
        claim += "Whether it trained on ZendoBench's dev or sealed rules is unknown."
    elif seen:
        claim = f"Trained on {seen} of the {len(classes)} classes in {rules}."
    elif card.unknown_history:
        claim = f"Whether it trained on the {len(classes)} classes in {rules} is unknown."
    else:
        claim = f"Clean on the {len(classes)} classes in {rules}: it trained on none of them."
    return f"{claim} {gaps}" if card.unknown_history else claim
