"""Drawing rules from a model, and asking it how each labels the evidence. Nothing here evaluates a rule."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import batched, chain, count, islice

from zendo_rl.game.dialects.terse import SUBMIT, VERDICTS, write_pieces
from zendo_rl.game.episode import Example, Guess, Observation, Submit
from zendo_rl.game.prefix_rules import to_prefix
from zendo_rl.game.prompter import ZendoPrompter
from zendo_rl.game.rules import RuleError, parse_rule
from zendo_rl.game.world import Scene, World
from zendo_rl.models.sampling import Sampling
from zendo_rl.rollout.samplers.base import Branches, BranchingSampler, Request

_FIRST_DRAWS = 16
_EXAMPLES_AT_ONCE = 4
_LEAD = 0.75  # of the weight of the guesses that pass
_TURNS_AFTER_A_MISS = 6
_WORD_FACTOR = 0.5  # of a guess's weight, since a model shuns the short rules that its training left out
_MOST_REFUTATIONS = 3  # that are counted, to rank guesses when none passes and one must be submitted


@dataclass
class Notes:
    """A model's guesses and verdicts in one game."""

    rng: random.Random
    seen: Observation
    draws: Counter[str] = field(default_factory=Counter)  # at this turn, and earlier if it passed
    tokens: int = 0  # sampled at this turn
    verdicts: dict[str, dict[Scene, bool]] = field(default_factory=dict)  # by rule
    refuting: Counter[Example] = field(default_factory=Counter)  # how many guesses each has refuted

    @property
    def must_submit(self) -> bool:
        return self.seen.forced == "submit" or self.seen.is_last_call

    def begin_turn(self, seen: Observation) -> None:
        """Guesses that passed are kept, to be checked on the new evidence."""
        self.draws = Counter({guess.rule: guess.draws for guess in self.guesses() if not guess.refuted})
        self.seen, self.tokens = seen, 0

    def _weight(self, guess: Guess) -> float:
        return guess.draws * _WORD_FACTOR ** len(to_prefix(guess.rule, self.seen.world).split())

    def refutations(self, rule: str, evidence: Sequence[Example]) -> int:
        verdicts = self.verdicts.setdefault(rule, {})
        return sum(verdicts.get(scene, label) != label for scene, label in evidence)

    def is_sure(self) -> bool:
        """One passing guess leads the rest, and after a miss it has looked further."""
        passing = [self._weight(guess) for guess in self.guesses() if not guess.refuted]
        just_missed = any(isinstance(turn.action, Submit) for turn in self.seen.turns[-_TURNS_AFTER_A_MISS:])
        return bool(passing) and passing[0] >= _LEAD * sum(passing) and not just_missed

    def guesses(self) -> list[Guess]:
        """The best first, less any that it has submitted."""
        evidence = list(set(self.seen.evidence))
        missed = {turn.action.rule for turn in self.seen.turns if isinstance(turn.action, Submit)}
        guesses = [
            Guess(rule, draws, self.refutations(rule, evidence))
            for rule, draws in self.draws.items()
            if rule not in missed
        ]
        return sorted(guesses, key=lambda guess: (guess.refuted, -self._weight(guess)))


class Guesser:
    def __init__(self, sampler: BranchingSampler, prompter: ZendoPrompter, sampling: Sampling) -> None:
        self.sampler, self.prompter, self.sampling = sampler, prompter, sampling
        self._request_numbers = count()
        self._rule_in = lru_cache(maxsize=1 << 16)(self._read_rule)
        self._frame = lru_cache(maxsize=1 << 16)(prompter.check_frame)

    def think(self, games: Sequence[Notes]) -> None:
        """Each round draws more guesses, and hotter, for the games in which none has passed yet."""
        rounds = _rounds(self.sampling)
        for number, (size, temperature) in enumerate(rounds, 1):
            if 1 < number == len(rounds):  # another experiment costs less than the largest round
                games = [notes for notes in games if notes.must_submit]
            self._draw(games, size, temperature)
            self._check(games, until=1)
            games = [notes for notes in games if all(guess.refuted for guess in notes.guesses())]
        # A refutation may be the model's own slip.
        self._check([notes for notes in games if notes.must_submit], until=_MOST_REFUTATIONS)

    def _draw(self, games: Sequence[Notes], size: int, temperature: float) -> None:
        chat, limit = self.prompter.chat, self.sampling.max_answer_tokens
        requests = [
            (notes, Request(number, ids, 0, chat.stop_ids, limit, rng, temperature=temperature))
            for notes in games
            for ids in [self.prompter.prompt(notes.seen).ids + chat.answer_ids(SUBMIT)]
            for number in islice(self._request_numbers, size)
            for rng in [random.Random(notes.rng.getrandbits(63))]
        ]
        for batch in batched((request for _, request in requests), 2 * self.sampler.capacity):
            for request in batch:
                self.sampler.submit(request)
            left = len(batch)
            while left:
                for request in self.sampler.finished():
                    self.sampler.release(request.play_id)
                    left -= 1
        for notes, request in requests:
            notes.tokens += len(request.sampled)
            if rule := self._rule_in(tuple(request.sampled), notes.seen.world):
                notes.draws[rule] += 1

    def _read_rule(self, sampled: tuple[int, ...], world: World) -> str | None:
        chat = self.prompter.chat
        action = self.prompter.dialect.read(SUBMIT + chat.decode(list(sampled[:-1])), world)
        if sampled[-1] not in chat.stop_ids or not isinstance(action, Submit):
            return None
        try:
            parse_rule(action.rule, world)
        except RuleError:
            return None
        return action.rule

    def _check(self, games: Sequence[Notes], until: int) -> None:
        """Ask about each guess until so many examples refute it, or none is left."""
        running = [(notes, list(notes.draws)) for notes in games]
        while running:
            asked = [(notes, self._next_questions(notes, rules, until)) for notes, rules in running]
            self._answer([(notes, *question) for notes, questions in asked for question in questions.items()])
            running = [(notes, list(questions)) for notes, questions in asked if questions]

    def _next_questions(self, notes: Notes, rules: list[str], until: int) -> dict[str, list[Example]]:
        """What refuted other guesses comes first, and then what is latest."""
        evidence = sorted(
            dict.fromkeys(notes.seen.evidence[::-1]), key=lambda example: -notes.refuting[example]
        )
        questions = {}
        for rule in rules:
            if notes.refutations(rule, evidence) < until:
                unasked = [example for example in evidence if example.scene not in notes.verdicts[rule]]
                if unasked:
                    questions[rule] = unasked[:_EXAMPLES_AT_ONCE]
        return questions

    def _answer(self, questions: Sequence[tuple[Notes, str, list[Example]]]) -> None:
        chat, prompts = self.prompter.chat, []
        for notes, rule, examples in questions:
            world = notes.seen.world
            before, after = self._frame(rule, world)
            scenes = [
                [chat.encode(write_pieces((piece,), world)) for piece in scene] for scene, _ in examples
            ]
            prompts.append(Branches(before, [[*chain(*pieces), *after] for pieces in scenes]))
        yes = chat.encode(VERDICTS[True])[0]
        for (notes, rule, examples), tokens in zip(questions, self.sampler.likeliest_next(prompts)):
            notes.tokens += len(tokens)
            for example, token in zip(examples, tokens):
                notes.verdicts[rule][example.scene] = token == yes
                notes.refuting[example] += (token == yes) != example.label


def _rounds(sampling: Sampling) -> list[tuple[int, float]]:
    """Sizes that add up to `guesses`, with temperatures that rise from 1 to `guess_temperature`."""
    totals = [sampling.guesses]
    while totals[0] >= 2 * _FIRST_DRAWS:
        totals.insert(0, max(_FIRST_DRAWS, totals[0] // 4))
    rise = (sampling.guess_temperature - 1) / len(totals)
    return [(total - before, 1 + rise * n) for n, (before, total) in enumerate(zip([0, *totals], totals), 1)]
