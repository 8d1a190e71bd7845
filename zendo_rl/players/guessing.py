"""Guess, then check: before it submits, a model draws several rules and tries each on the evidence.

Every verdict is the model's own reply to a question. Nothing here evaluates a rule.
"""

import random
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched, count

from zendo_rl.core.trajectory import Reply
from zendo_rl.game.dialects.terse import SUBMIT, VERDICTS, write_pieces
from zendo_rl.game.episode import Example, Experiment, Guess, Observation, Submit
from zendo_rl.game.prompter import ZendoPrompter
from zendo_rl.game.rules import RuleError, parse_rule
from zendo_rl.game.world import Scene, World
from zendo_rl.models.sampling import Sampling
from zendo_rl.players.model import ModelPlayer
from zendo_rl.rollout.collector import Failure, Player, PlayId
from zendo_rl.rollout.samplers.base import Request, Sampler

_FIRST_DRAWS = 16
_EXAMPLES_AT_ONCE = 5
_GIVE_UP_AT = 2  # refuting examples. One may be the model's own slip, so that guess is checked to the end
_GAMES_AT_ONCE = 32
_MAX_REDRAWS = 12  # of a reply, in the hope of an experiment

type _Thinking[T] = Generator[list[Request], None, T]  # yields requests, and goes on once they are answered


@dataclass
class _Game:
    rng: random.Random
    seen: Observation
    verdicts: dict[tuple[str, Scene], bool] = field(default_factory=dict)
    doubted: Reply | None = None  # the best submission, while an experiment is sought in its place
    redraws: int = 0
    tokens: int = 0  # sampled in guesses and verdicts at this turn


def model_player(new_sampler: Callable[[], Sampler], prompter: ZendoPrompter, sampling: Sampling) -> Player:
    player = ModelPlayer(new_sampler(), prompter, sampling)
    return GuessingPlayer(player, new_sampler(), prompter, sampling) if sampling.guesses else player


class GuessingPlayer:
    def __init__(
        self, player: ModelPlayer, sampler: Sampler, prompter: ZendoPrompter, sampling: Sampling
    ) -> None:
        self.player, self.sampler, self.prompter, self.sampling = player, sampler, prompter, sampling
        self.capacity = player.capacity
        self._games: dict[PlayId, _Game] = {}
        self._asked: set[PlayId] = set()
        self._submitting: dict[PlayId, Reply] = {}
        self._redrawing: list[PlayId] = []
        self._request_numbers = count()

    def ask(self, play_id: PlayId, observation: Observation) -> None:
        game = self._games.setdefault(play_id, _Game(random.Random(play_id + 1), observation))
        game.seen, game.doubted, game.redraws, game.tokens = observation, None, 0, 0
        self._ask_again(play_id)

    def _ask_again(self, play_id: PlayId) -> None:
        self._asked.add(play_id)
        self.player.ask(play_id, self._games[play_id].seen)

    def answers(self) -> list[tuple[PlayId, Reply | Failure]]:
        answers: list[tuple[PlayId, Reply | Failure]] = []
        for play_id, reply in self.player.answers() if self._asked else ():
            self._asked.remove(play_id)
            game = self._games[play_id]
            if isinstance(reply, Failure) or not (game.doubted or reply.text.startswith(SUBMIT)):
                answers.append((play_id, reply))
            elif not game.doubted:
                self._submitting[play_id] = reply
                self.player.sampler.release(play_id)  # or it would go on sampling while the game waits
            elif isinstance(reply.action, Experiment):
                answers.append((play_id, _after_thinking(replace(reply, guesses=game.doubted.guesses), game)))
            elif game.redraws == _MAX_REDRAWS:
                answers.append((play_id, _after_thinking(game.doubted, game)))
            else:
                game.redraws += 1
                self._redrawing.append(play_id)
        if len(self._submitting) >= _GAMES_AT_ONCE or not (self._asked or self._redrawing or answers):
            answers += self._decide_submissions()
        while self._redrawing:  # only now, since vLLM's two samplers are one
            self._ask_again(self._redrawing.pop())
        return answers

    def leave(self, play_id: PlayId) -> None:
        self._games.pop(play_id, None)
        self.player.leave(play_id)

    def _decide_submissions(self) -> list[tuple[PlayId, Reply]]:
        first_replies, self._submitting = self._submitting, {}
        answers = []
        thoughts = {
            play_id: self._guess(self._games[play_id], reply) for play_id, reply in first_replies.items()
        }
        for play_id, guesses in self._think(thoughts).items():
            game, reply = self._games[play_id], replace(first_replies[play_id], guesses=tuple(guesses))
            if guesses and reply.action != (best := Submit(guesses[0].rule)):
                text = self.prompter.dialect.write(best, game.seen.world)
                reply = replace(reply, action=best, text=text, cut=False, tokens=None)
            if (guesses and not guesses[0].refuted) or game.seen.forced or game.seen.is_last_call:
                answers.append((play_id, _after_thinking(reply, game)))
            else:  # nothing passes its own check, and there is budget left to learn more
                game.doubted = reply
                self._redrawing.append(play_id)
        return answers

    def _think[T](self, thoughts: dict[PlayId, _Thinking[T]]) -> dict[PlayId, T]:
        """Run them side by side, so that their requests share batches."""
        results: dict[PlayId, T] = {}
        while thoughts:
            requests = []
            for play_id, thought in list(thoughts.items()):
                try:
                    requests += next(thought)
                except StopIteration as end:
                    results[play_id] = end.value
                    del thoughts[play_id]
            for batch in batched(requests, 2 * self.sampler.capacity):
                for request in batch:
                    self.sampler.submit(request)
                left = len(batch)
                while left:
                    for request in self.sampler.finished():
                        self.sampler.release(request.play_id)
                        left -= 1
        return results

    def _request(self, game: _Game, ids: list[int], max_tokens: int, temperature: float) -> Request:
        rng, stop_ids = random.Random(game.rng.getrandbits(63)), self.prompter.chat.stop_ids
        return Request(
            next(self._request_numbers), ids, 0, stop_ids, max_tokens, rng, temperature=temperature
        )

    def _guess(self, game: _Game, first: Reply) -> _Thinking[list[Guess]]:
        """The distinct rules drawn, best first. Each round draws more, and hotter, until one passes."""
        sampling, chat, world = self.sampling, self.prompter.chat, game.seen.world
        ids = self.prompter.prompt(game.seen).ids + chat.answer_ids(SUBMIT)
        draws: Counter[str] = Counter()
        refuted: dict[str, int] = {}
        texts = [first.text]
        for size, temperature in _rounds(sampling):
            requests = [
                self._request(game, ids, sampling.max_answer_tokens, temperature) for _ in range(size)
            ]
            yield requests
            game.tokens += sum(len(request.sampled) for request in requests)
            texts += [
                SUBMIT + chat.decode(r.sampled[:-1]) for r in requests if r.sampled[-1] in chat.stop_ids
            ]
            actions = [self.prompter.read(text, game.seen) for text in texts]
            draws.update(a.rule for a in actions if isinstance(a, Submit) and _is_readable(a.rule, world))
            texts = []
            refuted |= yield from self._check(game, [rule for rule in draws if rule not in refuted])
            if 0 in refuted.values():
                break
        guesses = [Guess(rule, drawn, refuted[rule]) for rule, drawn in draws.items()]
        return sorted(guesses, key=lambda guess: (guess.refuted, -guess.draws))

    def _check(self, game: _Game, rules: Sequence[str]) -> _Thinking[dict[str, int]]:
        """How many examples the model finds against each rule. The latest are likeliest to refute one."""
        chat, world = self.prompter.chat, game.seen.world
        yes = chat.encode(VERDICTS[True])[0]
        refuted = dict.fromkeys(rules, 0)
        examples: Sequence[Example]
        for examples in batched(dict.fromkeys(reversed(game.seen.evidence)), _EXAMPLES_AT_ONCE):
            running = [rule for rule in rules if refuted[rule] < _GIVE_UP_AT]
            requests = {}
            for rule in running:
                before, after = self.prompter.check_frame(rule, world)
                for scene, _ in examples:
                    if (rule, scene) not in game.verdicts:
                        pieces = [id for piece in scene for id in chat.encode(write_pieces((piece,), world))]
                        requests[rule, scene] = self._request(game, before + pieces + after, 1, 0)
            yield list(requests.values())
            game.tokens += len(requests)
            game.verdicts |= {question: request.sampled == [yes] for question, request in requests.items()}
            for rule in running:
                wrong = sum(game.verdicts[rule, scene] != label for scene, label in examples)
                refuted[rule] = min(_GIVE_UP_AT, refuted[rule] + wrong)
        return refuted


def _rounds(sampling: Sampling) -> list[tuple[int, float]]:
    """Sizes that add up to `guesses`, with temperatures that rise from 1 to `guess_temperature`."""
    totals = [sampling.guesses]
    while totals[0] >= 2 * _FIRST_DRAWS:
        totals.insert(0, max(_FIRST_DRAWS, totals[0] // 4))
    rise = (sampling.guess_temperature - 1) / len(totals)
    return [(total - before, 1 + rise * n) for n, (before, total) in enumerate(zip([0, *totals], totals), 1)]


def _is_readable(rule: str, world: World) -> bool:
    try:
        parse_rule(rule, world)
    except RuleError:
        return False
    return True


def _after_thinking(reply: Reply, game: _Game) -> Reply:
    prompt, completion = reply.usage or (0, 0)
    return replace(reply, usage=(prompt, completion + game.tokens))
