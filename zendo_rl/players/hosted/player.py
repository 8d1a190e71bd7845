"""The player. Its calls run on an event loop in a thread of their own, where they can be cancelled."""

import asyncio
import math
import random
import threading
from collections import Counter
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from zendo_rl.core.chat import Message
from zendo_rl.core.seeding import digest, seed_of
from zendo_rl.core.trajectory import OUT_OF_CONTEXT, Reply
from zendo_rl.core.usage import Call
from zendo_rl.errors import UserError
from zendo_rl.players.hosted.completion import Answer
from zendo_rl.players.hosted.endpoint import Endpoint
from zendo_rl.players.hosted.faults import Fault, Kind
from zendo_rl.players.hosted.journal import Journal
from zendo_rl.players.hosted.request import Talk
from zendo_rl.players.hosted.spending import Spending
from zendo_rl.privacy import Secret
from zendo_rl.rollout.collector import Failure, PlayId

NO_ANSWER = "(no answer)"  # some servers reject an empty message
# An endpoint that fails so many games before it accepts any call has the wrong address or settings.
MAX_FAILURES_AT_THE_START = 8


class HostedPlayer:
    def __init__(
        self,
        endpoint: Endpoint,
        fields: dict[str, Any],
        seeded: bool,
        talk: Talk,
        concurrency: int,
        spending: Spending,
        journal: Journal,
    ) -> None:
        self.games_left: float = math.inf  # with those in play, once the caller has said how many
        self._concurrency = concurrency
        self.on_answer: Callable[[], object] = lambda: None  # for a progress bar
        self._endpoint, self._fields, self._seeded, self._talk = endpoint, fields, seeded, talk
        self._spending, self._journal = spending, journal
        self._asked: Counter[PlayId] = Counter()
        self._open = 0
        self._done: SimpleQueue[tuple[PlayId, Reply | Failure | BaseException | None]] = SimpleQueue()
        self._loop: asyncio.AbstractEventLoop | None = None
        # The loop's thread alone changes these.
        self._tasks: set[asyncio.Task[Any]] = set()
        self._in_flight = self._failures = 0
        self._slots, self._landed = asyncio.Semaphore(concurrency), asyncio.Condition()
        self._stop: UserError | None = None

    @property
    def capacity(self) -> int:
        """The last games take turns at the slots, or a few would end the run with the other slots idle.

        Before that each game keeps a slot, so that its prompt stays in the provider's cache.
        """
        return self._concurrency * (2 if self.games_left < 2 * self._concurrency else 1)

    def ask(self, play_id: PlayId, observation: Any) -> None:
        if not self._loop:
            self._loop = asyncio.new_event_loop()
            self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
            self._thread.start()
        self._open += 1
        self._asked[play_id] += 1
        self._loop.call_soon_threadsafe(self._start, play_id, self._asked[play_id], observation)

    def answers(self) -> list[tuple[PlayId, Reply | Failure]]:
        """Once it has stopped, it still gives the replies that are stored or on their way."""
        try:
            while self._open:
                play_id, answer = self._done.get()
                self._open -= 1
                self.on_answer()
                if isinstance(answer, BaseException):
                    raise answer
                if answer:
                    return [(play_id, answer)]
            if self._stop:
                raise self._stop
            return []
        except BaseException:
            self.close()
            raise

    def leave(self, play_id: PlayId) -> None:
        del self._asked[play_id]
        self.games_left -= 1

    def close(self) -> None:
        """Drop the calls in flight, and send no other."""
        if loop := self._loop:
            self._loop = None
            asyncio.run_coroutine_threadsafe(self._shut_down(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            self._thread.join()
            loop.close()

    async def _shut_down(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._endpoint.close()
        await asyncio.get_running_loop().shutdown_asyncgens()

    def _start(self, play_id: PlayId, number: int, observation: Any) -> None:
        def report(task: asyncio.Task[Reply | Failure | None]) -> None:
            self._tasks.remove(task)
            self._done.put((play_id, None if task.cancelled() else task.exception() or task.result()))

        task = asyncio.create_task(self._decide(play_id, number, observation))
        self._tasks.add(task)
        task.add_done_callback(report)

    async def _decide(self, play_id: PlayId, number: int, observation: Any) -> Reply | Failure | None:
        messages: list[Message] = [
            message | {"content": message["content"] or NO_ANSWER}
            for message in self._talk.messages(observation)
        ]
        request = digest(play_id, number, messages)
        if stored := self._journal.answers.get(request):
            return self._reply(*stored.pop(0), observation)
        seed = {"seed": seed_of(play_id, number) >> 32} if self._seeded else {}
        async with self._slots:
            return await self._send(play_id, request, seed, messages, observation)

    async def _send(
        self, play_id: PlayId, request: str, seed: dict[str, int], messages: list[Message], observation: Any
    ) -> Reply | Failure | None:
        tries = 0
        while await self._admitted():
            try:
                result, call, resend = await self._endpoint.attempt(
                    self._fields | seed | {"messages": messages}
                )
                if isinstance(result, Answer):
                    result = self._without_keys(result, messages, observation)
                if call:
                    self._store(play_id, request, call, result if isinstance(result, Answer) else None)
            finally:
                self._in_flight -= 1
                async with self._landed:
                    self._landed.notify_all()
            if call:
                await asyncio.to_thread(self._journal.sync)
            if isinstance(result, Answer):
                assert call
                return self._reply(result, call, observation)
            if not resend or tries == self._endpoint.retries:
                return self._failure(result)
            tries += 1
            await asyncio.sleep(random.uniform(0.5, 1) * min(8, 2**tries / 4))
        return None

    async def _admitted(self) -> bool:
        """Near the cap, a call waits to learn what those in flight cost."""
        async with self._landed:
            while not self._stop and not self._spending.allows(self._in_flight):
                if self._in_flight:
                    await self._landed.wait()
                else:
                    self._stop = self._spending.refusal()
        self._in_flight += not self._stop
        return not self._stop

    def _store(self, play_id: PlayId, request: str, call: Call, answer: Answer | None) -> None:
        for name in ("provider", "model", "failure"):
            if text := getattr(call, name):
                setattr(call, name, self._public(text))
        self._spending.add(call)
        self._journal.store(play_id, request, self._spending.priced(call), answer)

    def _failure(self, fault: Fault) -> Failure | None:
        cause = self._public(fault.message)
        if fault.kind is Kind.CONTEXT:
            return Failure(OUT_OF_CONTEXT)
        if fault.kind is Kind.ACCOUNT:
            variable = self._endpoint.key_variable
            key = f"its key is read from {variable}" if variable else "it was sent no key"
            self._halt(f"the endpoint refused ({key}): {cause}")
            return None
        self._failures += fault.kind is Kind.OTHER
        if not self._endpoint.has_accepted and fault.status == 404:
            self._halt(f"the endpoint refused (check the URL and the model's name): {cause}")
            return None
        is_hopeless = not (self._endpoint.has_accepted or self._endpoint.receiving)
        if is_hopeless and self._failures >= MAX_FAILURES_AT_THE_START:
            self._halt(f"the endpoint keeps failing, and has answered no call: {cause}")
        return Failure(cause)

    def _halt(self, reason: str) -> None:
        """Send nothing more, not even a retry. A reply that has begun is paid for, so it may end."""
        self._stop = self._stop or UserError(reason)
        for task in self._tasks - self._endpoint.receiving - {asyncio.current_task()}:
            task.cancel()

    def _reply(self, answer: Answer, call: Call, observation: Any) -> Reply:
        usage = None if call.input is None else (call.input, call.output or 0)
        action = self._talk.read(answer.text, observation)
        return Reply(action, answer.text, answer.reasoning, answer.cut, usage)

    def _without_keys(self, answer: Answer, messages: list[Message], observation: Any) -> Answer:
        # A placeholder key such as "test" or "x" may be a word of the game, or a part of the move.
        asked = messages[0]["content"]
        secrets = [secret for secret in self._endpoint.secrets if secret.blanked_from(asked) == asked]
        text = _blanked(answer.text, secrets)
        if text != answer.text:
            action, reread = (self._talk.read(said, observation) for said in (answer.text, text))
            text = text if action.kind == "malformed" or reread == action else answer.text
        return Answer(text, _blanked(answer.reasoning, secrets), answer.cut)

    def _public(self, text: str) -> str:
        return _blanked(text.encode(errors="replace").decode(), self._endpoint.secrets)[:300]


def _blanked(text: str, secrets: list[Secret]) -> str:
    for secret in secrets:
        text = secret.blanked_from(text)
    return text
