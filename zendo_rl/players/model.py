"""A local language model as a player, on any sampler."""

import random
from dataclasses import dataclass, field
from typing import Any

from zendo_rl.core.prompts import Prompt, Prompter
from zendo_rl.core.trajectory import OUT_OF_CONTEXT, Reply, Tokens
from zendo_rl.models.sampling import Sampling
from zendo_rl.rollout.collector import Failure, PlayId
from zendo_rl.rollout.constraint import Grammars
from zendo_rl.rollout.samplers.base import Request, Sampler


@dataclass
class _Draft:
    """A reply being written: first any reasoning, then the answer."""

    observation: Any
    prompt: Prompt
    ids: list[int]
    answer_start: int | None = None
    cut: bool = False
    positions: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    supports: dict[int, list[int]] = field(default_factory=dict)


class ModelPlayer:
    def __init__(self, sampler: Sampler, prompter: Prompter, sampling: Sampling) -> None:
        self.sampler, self.prompter, self.sampling = sampler, prompter, sampling
        self.capacity = sampler.capacity
        self.chat = chat = prompter.chat
        self._grammars = Grammars(chat.tokenizer, chat.end_of_turn) if sampling.grammar else None
        self._rngs: dict[PlayId, random.Random] = {}
        self._drafts: dict[PlayId, _Draft] = {}
        self._failed: list[tuple[PlayId, Reply | Failure]] = []

    def ask(self, play_id: PlayId, observation: Any) -> None:
        prompt, sampling = self.prompter.prompt(observation), self.sampling
        room = sampling.max_answer_tokens + (sampling.thinking_budget + 16 if sampling.thinking else 0)
        if len(prompt.ids) + room > self.sampler.context_length:
            self._failed.append((play_id, Failure(OUT_OF_CONTEXT)))
            return
        if play_id not in self._rngs:
            self._rngs[play_id] = random.Random(play_id)
        draft = self._drafts[play_id] = _Draft(observation, prompt, list(prompt.ids))
        if sampling.thinking:
            draft.ids += self.chat.reasoning_opening
            stop_ids = self.chat.stop_ids | {self.chat.think_close}
            self.sampler.submit(
                Request(
                    play_id, draft.ids, prompt.shared, stop_ids, sampling.thinking_budget, self._rngs[play_id]
                )
            )
        else:
            self._start_answer(play_id, draft)

    def _start_answer(self, play_id: PlayId, draft: _Draft) -> None:
        draft.answer_start, prompt = len(draft.ids), draft.prompt
        constraint = self._grammars.start(prompt.grammar) if self._grammars and prompt.grammar else None
        if prompt.opening and not constraint:  # a grammar forces the opening itself
            draft.ids += self.chat.answer_ids(prompt.opening)
        limit = self.sampling.max_answer_tokens
        self.sampler.submit(
            Request(
                play_id, draft.ids, prompt.shared, self.chat.stop_ids, limit, self._rngs[play_id], constraint
            )
        )

    def answers(self) -> list[tuple[PlayId, Reply | Failure]]:
        answers, self._failed = self._failed, []
        for request in [] if answers else self.sampler.finished():
            draft, last = self._drafts[request.play_id], request.sampled[-1]
            positions = range(len(draft.ids), len(draft.ids) + len(request.sampled))
            draft.ids = draft.ids + request.sampled
            draft.positions += positions
            draft.logprobs += request.logprobs
            draft.supports.update(zip(positions, request.supports))
            draft.cut |= last not in request.stop_ids
            # In gpt-oss, the token that ends the reasoning also ends an answer.
            goes_on = last == self.chat.think_close or last not in self.chat.stop_ids
            if draft.answer_start is None and goes_on:
                draft.ids += self.chat.after_reasoning(closed=not draft.cut)
                self._start_answer(request.play_id, draft)
            else:
                answers.append((request.play_id, self._reply(self._drafts.pop(request.play_id))))
        return answers

    def _reply(self, draft: _Draft) -> Reply:
        ids, start = draft.ids, len(draft.prompt.ids)
        end = len(ids) - (ids[-1] in self.chat.stop_ids)
        reasoning, answer = self.chat.read(ids[start:end], draft.cut)
        if draft.answer_start is None:  # it ended its turn while still reasoning
            reasoning, answer = reasoning or answer, ""
        tokens = Tokens(ids, draft.positions, draft.logprobs, draft.answer_start or len(ids), draft.supports)
        action = self.prompter.read(answer, draft.observation)
        return Reply(action, answer, reasoning, draft.cut, (start, len(draft.positions)), tokens)

    def leave(self, play_id: PlayId) -> None:
        self._rngs.pop(play_id, None)
        self.sampler.release(play_id)
