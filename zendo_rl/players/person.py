"""A person at the terminal."""

from zendo_rl.errors import printable
from zendo_rl.game.episode import Observation, Reply
from zendo_rl.rollout.collector import Failure, Seat
from zendo_rl.rollout.dialects.base import Dialect


class Person:
    capacity = 1

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect

    def ask(self, seat: Seat, observation: Observation) -> None:
        self._question = seat, observation

    def answers(self) -> list[tuple[Seat, Reply | Failure]]:
        seat, seen = self._question
        if not seen.turns:
            print(self.dialect.instructions(seen.world), end="\n\n")
        print(printable(self.dialect.prompt(seen)))
        try:
            while not (
                line := input(f"[budget {seen.budget}, submissions {seen.submissions_left}] ").strip()
            ):
                pass
        except EOFError:
            return [(seat, Failure("the player left"))]
        return [(seat, Reply(self.dialect.read(line, seen.world), line))]

    def leave(self, seat: Seat) -> None:
        pass
