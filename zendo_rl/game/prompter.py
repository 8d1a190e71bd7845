"""Zendo's observations as token ids."""

from functools import cache

from zendo_rl.core.chat import ChatFormat
from zendo_rl.core.prompts import Prompt, ended
from zendo_rl.game.dialects.base import Dialect, answer_text
from zendo_rl.game.dialects.grammar import answer_grammar
from zendo_rl.game.dialects.terse import check_opening
from zendo_rl.game.episode import Action, Observation, Turn
from zendo_rl.game.settings import STANDARD, GameSettings
from zendo_rl.game.world import World

# Stands in for the rules where training has taught them, to spare several hundred tokens a game.
BRIEF_INSTRUCTIONS = "Find the hidden rule."


class ZendoPrompter:
    def __init__(self, chat: ChatFormat, dialect: Dialect, instructions: bool = True) -> None:
        self.chat, self.dialect, self._instructions = chat, dialect, instructions
        self._system = cache(self._write_system)

    def _write_system(self, world: World, settings: GameSettings) -> str:
        if self._instructions:
            return self.dialect.instructions(world, settings)
        changes = settings.describe_changes()
        return f"{BRIEF_INSTRUCTIONS} This game has {changes}." if changes else BRIEF_INSTRUCTIONS

    def starts_afresh(self, observation: Observation) -> bool:
        return not (self.dialect.append_only and observation.turns)

    def question(self, observation: Observation) -> list[int]:
        user = self.dialect.prompt(observation)
        if self.starts_afresh(observation):
            return self.chat.first_prompt(self._system(observation.world, observation.settings), user)
        return self.chat.next_prompt(user)

    def answer(self, turn: Turn, observation: Observation) -> list[int]:
        return self.chat.reply(answer_text(self.dialect, turn, observation.world), turn.reply.reasoning)

    def check_frame(self, rule: str, world: World) -> tuple[list[int], list[int]]:
        """What goes before and after a scene's pieces, to ask how the rule labels it."""
        return self.chat.first_prompt_around(self._system(world, STANDARD), check_opening(rule, world))

    def _before(self, observation: Observation) -> list[int]:
        if self.starts_afresh(observation):
            return []
        if tokens := observation.turns[-1].reply.tokens:
            return ended(tokens, self.chat)
        ids = []  # someone else played so far
        for seen, turn in zip(observation.history(), observation.turns):
            ids += self.question(seen) + self.answer(turn, seen)
        return ids

    def prompt(self, observation: Observation) -> Prompt:
        world, forced = observation.world, observation.forced
        return Prompt(
            self._before(observation) + self.question(observation),
            self.chat.system_length(self._system(world, observation.settings)),
            self.dialect.opening(forced) if forced else "",
            answer_grammar(self.dialect, world, forced),
        )

    def choice_offset(self, answer: str) -> int | None:
        return self.dialect.choice_offset(answer)

    def read(self, answer: str, observation: Observation) -> Action:
        return self.dialect.read(answer, observation.world)
