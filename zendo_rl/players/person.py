"""A person at the terminal."""

from zendo_rl.core.trajectory import Reply
from zendo_rl.errors import printable
from zendo_rl.game.dialects.base import Dialect
from zendo_rl.game.episode import Observation
from zendo_rl.rollout.collector import Failure, PlayId


class Person:
    capacity = 1

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect

    def ask(self, play_id: PlayId, observation: Observation) -> None:
        self._question = play_id, observation

    def answers(self) -> list[tuple[PlayId, Reply | Failure]]:
        play_id, seen = self._question
        if not seen.turns:
            print(self.dialect.instructions(seen.world, seen.settings), end="\n\n")
        print(printable(self.dialect.prompt(seen)))
        try:
            while not (
                line := input(f"[budget {seen.budget}, submissions {seen.submissions_left}] ").strip()
            ):
                pass
        except EOFError:
            return [(play_id, Failure("the player left"))]
        return [(play_id, Reply(self.dialect.read(line, seen.world), line))]

    def leave(self, play_id: PlayId) -> None:
        pass
