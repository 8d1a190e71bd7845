"""What every dialect offers, and what they share."""

from collections.abc import Callable, Hashable
from typing import Protocol

from zendo_rl.core.chat import Message
from zendo_rl.game.episode import Action, Choice, Example, Malformed, Observation, SentBack, Submit, Turn
from zendo_rl.game.rules import MAX_QUANTIFIER_DEPTH, MAX_TESTS
from zendo_rl.game.settings import STANDARD, GameSettings
from zendo_rl.game.world import ATTRIBUTES, BASE_WORLD, World

MAX_ANSWER_CHARACTERS = 100_000
TOO_LONG = f"an answer has at most {MAX_ANSWER_CHARACTERS} characters"


class Dialect(Hashable, Protocol):
    name: str
    append_only: bool  # each decision continues the conversation, where otherwise it starts a new one

    def instructions(self, world: World, settings: GameSettings = STANDARD) -> str:
        """The system prompt."""

    def prompt(self, observation: Observation) -> str:
        """The user message that asks for this decision."""

    def write(self, action: Action, world: World) -> str: ...

    def read(self, answer: str, world: World) -> Action:
        """Never raises: what can't be read is Malformed, with the reason."""

    def read_plain(self, answer: str, world: World) -> Action:
        """Without looking through marks and prose, as in run files of version 0.1."""

    def opening(self, choice: Choice) -> str:
        """How an answer with this choice begins."""

    def choice_offset(self, answer: str, world: World = BASE_WORLD) -> int | None:
        """Where in the answer the word that makes the choice begins."""

    def grammar(self, world: World) -> dict[Choice, str]:
        """A Lark rule named after each choice. `rule0` and a terminal for each attribute are given."""


def answer_text(dialect: Dialect, turn: Turn, world: World) -> str:
    """A past turn in this dialect, whichever it was played in."""
    if turn.action.kind == "malformed" or dialect.read(turn.reply.text, world) == turn.reply.action:
        return turn.reply.text
    return dialect.write(turn.reply.action, world)


def conversation(dialect: Dialect, observation: Observation) -> list[Message]:
    """The messages that ask for this decision, for backends that take text."""
    messages = [{"role": "system", "content": dialect.instructions(observation.world, observation.settings)}]
    if dialect.append_only:
        for seen, turn in zip(observation.history(), observation.turns):
            messages.append({"role": "user", "content": dialect.prompt(seen)})
            messages.append({"role": "assistant", "content": answer_text(dialect, turn, seen.world)})
    prompt = dialect.prompt(observation)
    if observation.forced and dialect.append_only:
        prompt += f"\nYour reply must start with {dialect.opening(observation.forced)}."
    return [*messages, {"role": "user", "content": prompt}]


def game_rules(world: World, settings: GameSettings) -> str:
    order = "in a row, from left to right" if world.ordered else "in no order"
    row_relations = " (left_of x0 x1) (adjacent x0 x1)" if world.ordered else ""
    values = "\n".join(f"{name}: {' '.join(names)}" for name, names in zip(ATTRIBUTES, world.values))
    return f"""\
Find the hidden rule. It labels every scene. A scene has 1 to {world.max_pieces} pieces, {order}.
{values}
Your budget is {settings.budget}. An experiment costs {settings.experiment_cost} and gives a scene's label. \
A submission costs {settings.submission_cost}, and you have {settings.submissions}. It wins if it labels \
every scene as the hidden rule does; otherwise you get a counterexample. \
A malformed reply costs {settings.malformed_cost}.
Rules: true false (not R) (and R R) (or R R) (implies R R) (exists x0 R) (forall x0 R) (= V V) \
(= N N) (< N N) (<= N N) (> N N) (>= N N) (even N) (odd N) (bigger x0 x1) (distinct x0 x1){row_relations}
V is a value, or (color x0) and its kin. N is a number, or (count x0 R). Two variables may name the same \
piece. A rule nests at most {MAX_QUANTIFIER_DEPTH} quantifiers and holds at most {MAX_TESTS} tests."""


def news(observation: Observation, write: Callable[[Example, World], str], with_faults: bool) -> str:
    """What a growing conversation has not yet been told."""
    world = observation.world
    if not observation.turns:
        heading = f"{world.max_pieces} {'ordered' if world.ordered else 'unordered'}"
        return "\n".join([heading, *(write(seed, world) for seed in observation.seeds)])
    turn = observation.turns[-1]
    if isinstance(turn.action, Malformed):
        return f"malformed: {turn.action.reason}" if with_faults else "malformed"
    if isinstance(turn.action, SentBack):
        return f"sent back: {turn.action.reason}"
    if turn.example is None:
        return "right" if turn.won else "refused"
    if isinstance(turn.action, Submit):
        return f"wrong\n{write(turn.example, world)}"
    return "yes" if turn.example.label else "no"
