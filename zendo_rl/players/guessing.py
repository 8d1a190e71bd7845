"""Guess, then check: a model that wants to submit first looks for a rule that passes its own check.

If it finds none, or rivals, it goes on experimenting while it can.
"""

import random
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from zendo_rl.core.trajectory import Reply
from zendo_rl.game.dialects.terse import SUBMIT
from zendo_rl.game.episode import Experiment, Observation, Submit
from zendo_rl.game.prompter import ZendoPrompter
from zendo_rl.models.sampling import Sampling
from zendo_rl.players.guesser import Guesser, Notes
from zendo_rl.players.model import ModelPlayer
from zendo_rl.rollout.collector import Failure, Player, PlayId
from zendo_rl.rollout.samplers.base import BranchingSampler

_GAMES_AT_ONCE = 32
_MAX_REDRAWS = 12  # of a reply, in the hope of an experiment


def model_player(
    new_sampler: Callable[[], BranchingSampler], prompter: ZendoPrompter, sampling: Sampling
) -> Player:
    player = ModelPlayer(new_sampler(), prompter, sampling)
    return GuessingPlayer(player, Guesser(new_sampler(), prompter, sampling)) if sampling.guesses else player


class GuessingPlayer:
    def __init__(self, player: ModelPlayer, guesser: Guesser) -> None:
        self.player, self.guesser, self.capacity = player, guesser, player.capacity
        self._notes: dict[PlayId, Notes] = {}
        self._asked: set[PlayId] = set()
        self._submitting: dict[PlayId, Reply] = {}
        self._doubted: dict[PlayId, Reply] = {}  # the best submission, while an experiment is sought instead
        self._redraws: Counter[PlayId] = Counter()

    def ask(self, play_id: PlayId, observation: Observation) -> None:
        notes = self._notes.setdefault(play_id, Notes(random.Random(play_id + 1), observation))
        notes.begin_turn(observation)
        self._asked.add(play_id)
        self.player.ask(play_id, observation)

    def answers(self) -> list[tuple[PlayId, Reply | Failure]]:
        answers = []
        for play_id, reply in self.player.answers() if self._asked else ():
            self._asked.remove(play_id)
            if answer := self._consider(play_id, reply):
                answers.append((play_id, answer))
        if len(self._submitting) >= _GAMES_AT_ONCE or not (self._asked or self._doubted or answers):
            answers += self._decide_submissions()
        # Only after the thinking, since vLLM's two samplers are one.
        for play_id in sorted(self._doubted.keys() - self._asked):
            self._asked.add(play_id)
            self._redraws[play_id] += 1
            self.player.ask(play_id, self._notes[play_id].seen)
        return answers

    def leave(self, play_id: PlayId) -> None:
        self._notes.pop(play_id, None)
        self.player.leave(play_id)

    def _consider(self, play_id: PlayId, reply: Reply | Failure) -> Reply | Failure | None:
        """The answer, if it is final."""
        if doubted := self._doubted.get(play_id):
            found = isinstance(reply, Reply) and isinstance(reply.action, Experiment)
            if not found and self._redraws[play_id] < _MAX_REDRAWS:
                return None
            del self._doubted[play_id], self._redraws[play_id]
            assert isinstance(reply, Reply)  # the same prompt has had an answer
            return self._with_thinking(play_id, reply) if found else doubted
        if isinstance(reply, Failure) or not reply.text.startswith(SUBMIT):
            return reply
        self._submitting[play_id] = reply
        self.player.sampler.release(play_id)  # or it would go on sampling while the game waits
        return None

    def _decide_submissions(self) -> list[tuple[PlayId, Reply | Failure]]:
        submitting, self._submitting = self._submitting, {}
        self.guesser.think([self._notes[play_id] for play_id in submitting])
        answers: list[tuple[PlayId, Reply | Failure]] = []
        for play_id, first in submitting.items():
            notes, reply = self._notes[play_id], self._with_thinking(play_id, first)
            if reply.guesses and reply.action != (best := Submit(reply.guesses[0].rule)):
                text = self.guesser.prompter.dialect.write(best, notes.seen.world)
                reply = replace(reply, action=best, text=text, cut=False, tokens=None)
            if notes.must_submit or notes.is_sure():
                answers.append((play_id, reply))
            else:
                self._doubted[play_id] = reply
        return answers

    def _with_thinking(self, play_id: PlayId, reply: Reply) -> Reply:
        notes, (prompt, completion) = self._notes[play_id], reply.usage or (0, 0)
        return replace(reply, guesses=tuple(notes.guesses()), usage=(prompt, completion + notes.tokens))
