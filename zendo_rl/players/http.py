"""A model behind an OpenAI-compatible endpoint."""

import os
import random
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

import openai

from zendo_rl.core.chat import Message, split_reasoning
from zendo_rl.core.records import is_out_of_context
from zendo_rl.core.trajectory import OUT_OF_CONTEXT, Reply
from zendo_rl.errors import UserError
from zendo_rl.models.sampling import Sampling
from zendo_rl.players.loader import KEY_VARIABLE
from zendo_rl.privacy import Secret, path_secrets
from zendo_rl.rollout.collector import Failure, PlayId

EMPTY_RESPONSE_TRIES = 3
MAX_FAILURES_IN_A_ROW = 8
_HOPELESS = (openai.AuthenticationError, openai.PermissionDeniedError, openai.NotFoundError)


class HttpPlayer:
    def __init__(
        self,
        url: Secret,
        model: str,
        messages: Callable[[Any], list[Message]],
        read: Callable[[str, Any], Any],
        sampling: Sampling,
        sets_thinking: bool,
        capacity: int,
        timeout: float,
        retries: int,
    ) -> None:
        """`messages` asks for an observation's decision, and `read` gives an answer's action."""
        key = Secret(os.environ.get(KEY_VARIABLE, "").strip())
        if not (key.reveal().isascii() and key.reveal().isprintable()):
            raise UserError(f"{KEY_VARIABLE} holds a character that no key has")
        self.model, self.sampling, self.capacity = model, sampling, capacity
        self._messages, self._read = messages, read
        self._sets_thinking = sets_thinking
        self._secrets = [key, *path_secrets(url.reveal())]
        self._client = openai.OpenAI(
            base_url=url.reveal(),
            api_key=key.reveal() or "none",
            timeout=timeout,
            max_retries=retries,
            # The client would send these from the environment, to any host.
            default_headers=dict.fromkeys(("OpenAI-Organization", "OpenAI-Project"), openai.omit),  # type: ignore[arg-type]
        )
        self._pool = ThreadPoolExecutor(capacity)
        self._calls: dict[Future[Reply | Failure], PlayId] = {}
        self._rngs: dict[PlayId, random.Random] = {}
        self._failures_in_a_row: list[Failure] = []

    def ask(self, play_id: PlayId, observation: Any) -> None:
        seed = self._rngs.setdefault(play_id, random.Random(play_id)).getrandbits(31)
        self._calls[self._pool.submit(self._call, observation, seed)] = play_id

    def answers(self) -> list[tuple[PlayId, Reply | Failure]]:
        if len(self._failures_in_a_row) >= MAX_FAILURES_IN_A_ROW:
            raise UserError(f"the endpoint keeps failing: {self._failures_in_a_row[-1].cause}")
        done, _ = wait(self._calls, return_when=FIRST_COMPLETED)
        answers = [(self._calls.pop(call), call.result()) for call in done]
        for _, answer in answers:
            if isinstance(answer, Failure) and answer.cause != OUT_OF_CONTEXT:
                self._failures_in_a_row.append(answer)
            else:
                self._failures_in_a_row.clear()
        return answers

    def leave(self, play_id: PlayId) -> None:
        self._rngs.pop(play_id, None)

    def _call(self, observation: Any, seed: int) -> Reply | Failure:
        for _ in range(EMPTY_RESPONSE_TRIES):  # the client itself retries 429, 5xx and time-outs
            try:
                response = self._client.chat.completions.create(**self._arguments(observation), seed=seed)
            except _HOPELESS as error:
                raise UserError(
                    f"the endpoint refused (its key is read from {KEY_VARIABLE}): {self._cause(error)}"
                ) from None
            except (openai.APIError, ValueError) as error:
                refused = getattr(error, "status_code", None) in (None, 400, 413, 422)
                said = f"{getattr(error, 'code', '')} {error}"  # the client's text leaves out the code
                return Failure(OUT_OF_CONTEXT if refused and is_out_of_context(said) else self._cause(error))
            if reply := self._reply(response, observation):
                return reply
        return Failure("the endpoint sent no reply")

    def _arguments(self, observation: Any) -> dict[str, Any]:
        sampling = self.sampling
        # Servers refuse fields that they don't know, so these are sent only when set.
        extra: dict[str, Any] = sampling.model_dump(
            include={"top_k", "presence_penalty"}, exclude_defaults=True
        )
        if self._sets_thinking:
            extra["chat_template_kwargs"] = {"enable_thinking": sampling.thinking}
        return {
            "model": self.model,
            "messages": self._messages(observation),
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "max_tokens": sampling.max_answer_tokens + sampling.thinking * sampling.thinking_budget,
            "extra_body": extra,
        }

    def _reply(self, response: Any, observation: Any) -> Reply | None:
        choice = next(iter(getattr(response, "choices", None) or []), None)
        message, finish = getattr(choice, "message", None), getattr(choice, "finish_reason", None)
        if message is None or finish == "error":
            return None
        apart = getattr(message, "reasoning", None) or getattr(message, "reasoning_content", None) or ""
        if not isinstance(message.content, str) and not (apart or finish == "length"):
            return None
        inline, answer = split_reasoning(_valid(message.content or ""))
        counts = response.usage
        usage = (counts.prompt_tokens or 0, counts.completion_tokens or 0) if counts else None
        # A placeholder key such as "test" or "x" may be a word of the game, or a part of the move.
        asked = self._messages(observation)[0]["content"]
        secrets = [secret for secret in self._secrets if secret.blanked_from(asked) == asked]
        action, blanked = self._read(answer, observation), _blanked(answer, secrets)
        if blanked != answer:
            reread = self._read(blanked, observation)
            if action.kind == "malformed" or reread == action:
                action, answer = reread, blanked
        reasoning = _blanked(_valid(apart).strip() or inline, secrets)
        return Reply(action, answer, reasoning, finish == "length", usage)

    def _cause(self, error: Exception) -> str:
        return _blanked(_valid(f"{type(error).__name__}: {error}"), self._secrets)[:300]


def _valid(text: object) -> str:
    """Valid Unicode, so that it can be stored."""
    return str(text).encode(errors="replace").decode()


def _blanked(text: str, secrets: list[Secret]) -> str:
    for secret in secrets:
        text = secret.blanked_from(text)
    return text
