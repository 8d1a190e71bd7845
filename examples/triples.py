"""A second game, after Wason's 2-4-6 task: find a rule over three numbers. docs/extending.md explains it."""

import random
import re
import zlib

TESTS = {"any": "1234", "odd": "13", "even": "24", "low": "12", "high": "34"}
MAX_EXPERIMENTS = 6
INSTRUCTIONS = f"""\
A hidden rule gives each of three numbers from 1 to 4 one of these tests: {" ".join(TESTS)}. Low is 1 or 2.
You see a triple that passes. Try up to {MAX_EXPERIMENTS} others, as in `test 1 4 2`. \
Then name the rule, as in `submit odd any low`."""


class Triples:
    def __init__(self, seed: int) -> None:
        rng = random.Random(seed)
        self._tests = rng.choices(list(TESTS), k=3)
        self.rule = " ".join(self._tests)
        self.split = "train" if zlib.crc32(self.rule.encode()) % 5 else "dev"
        self.outcome: str | None = None
        self._experiments = 0
        passing = " ".join(rng.choice(TESTS[test]) for test in self._tests)
        self._messages = [
            {"role": "system", "content": INSTRUCTIONS},
            {"role": "user", "content": f"yes: {passing}"},
        ]

    def observe(self) -> list[dict[str, str]]:
        return self._messages

    def step(self, reply) -> None:
        text = " ".join(reply.text.lower().split())
        tried = re.fullmatch(r"test ([1-4]) ([1-4]) ([1-4])", text)
        if not tried or self._experiments == MAX_EXPERIMENTS:
            self.outcome = "win" if text == f"submit {self.rule}" else "loss"
            return
        self._experiments += 1
        passes = all(number in TESTS[test] for number, test in zip(tried.groups(), self._tests))
        self._messages += [
            {"role": "assistant", "content": reply.text},
            {"role": "user", "content": "yes" if passes else "no"},
        ]


OTHER_PARITY, OTHER_SIZE = dict(zip("1234", "2143")), dict(zip("1234", "3412"))


def teacher(messages: list[dict[str, str]], rng: random.Random) -> str:
    """Changes each number's parity and then, if the triple still passes, its size."""
    shown, *answers = (message["content"] for message in messages if message["role"] == "user")
    numbers, rule = shown.split()[1:], []
    for place, number in enumerate(numbers):
        for other, tests in (OTHER_PARITY, ("odd", "even")), (OTHER_SIZE, ("low", "high")):
            if not answers:
                return " ".join(["test", *numbers[:place], other[number], *numbers[place + 1 :]])
            if answers.pop(0) == "no":
                rule += [test for test in tests if number in TESTS[test]]
                break
        else:
            rule.append("any")
    return " ".join(["submit", *rule])
