"""One streamed call to an endpoint."""

import asyncio
import os
import re
import time
from typing import Any, NamedTuple

import httpx2
import openai
import orjson

from zendo_rl.core.usage import Call
from zendo_rl.errors import UserError
from zendo_rl.players.hosted.completion import Answer, Completion
from zendo_rl.players.hosted.faults import Fault, Kind
from zendo_rl.privacy import Secret, path_secrets

_CONNECT_SECONDS = 30
_ANY_NUMBER = httpx2.Limits(max_connections=None, max_keepalive_connections=None)
_TOKEN_LIMITS = {"max_tokens", "max_completion_tokens"}
_WITH_USAGE = {"include_usage": True}
_REFUSED_FIELD = re.compile(
    r"support|unknown|unrecogni[sz]ed|permitted|allowed|deprecated|instead", re.IGNORECASE
)


class Attempt(NamedTuple):
    result: Answer | Fault
    call: Call | None = None  # if it may be charged for
    is_worth_resending: bool = False  # it failed before any text inside a 200, which isn't retried for us


class _Silence(openai.OpenAIError):
    """The library would send the call again, though the server may be at work on it and charge for it."""


class _Http(httpx2.AsyncClient):  # openai 2, which verifiers needs, would default to the older httpx
    """Tells the library's retries what the status alone doesn't."""

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        try:
            response = await super().send(request, **options)
        except httpx2.ReadTimeout:
            raise _Silence("no reply within the timeout") from None
        if response.status_code in (402, 429):
            kind = Fault(response.status_code, (await response.aread()).decode(errors="replace")).kind
            response.headers.setdefault("x-should-retry", "true" if kind is Kind.BUSY else "false")
        return response


class Endpoint:
    def __init__(self, url: Secret, key_variable: str | None, timeout: float, retries: int) -> None:
        key = Secret(os.environ.get(key_variable or "", "").strip())
        if not (key.reveal().isascii() and key.reveal().isprintable()):
            raise UserError(f"{key_variable} holds a character that no key has")
        self.key_variable, self.retries = key_variable, retries
        self.secrets = [key, *path_secrets(url.reveal())]
        self.has_accepted = False  # any call at all
        self.receiving: set[asyncio.Task[Any] | None] = set()  # the tasks whose reply has begun
        self._takes_max_tokens = self._takes_stream_options = True
        self._client = openai.AsyncOpenAI(
            base_url=url.reveal(),
            api_key=key.reveal() or "none",
            timeout=openai.Timeout(timeout, connect=min(timeout, _CONNECT_SECONDS)),
            max_retries=retries,
            http_client=_Http(limits=_ANY_NUMBER, follow_redirects=True),
            # The client would send these from the environment, to any host.
            default_headers=dict.fromkeys(("OpenAI-Organization", "OpenAI-Project"), openai.omit),  # type: ignore[arg-type]
        )

    async def attempt(self, fields: dict[str, Any]) -> Attempt:
        started = time.monotonic()
        attempt = await self._sent(fields)
        # Sending it again until it fits would flatter the model. Before any answer, the limit is at fault.
        if isinstance(attempt.result, Fault) and attempt.result.is_cut and self.has_accepted:
            return Attempt(Answer("", "", cut=True), attempt.call or Call(seconds=_since(started)))
        is_too_long = isinstance(attempt.result, Fault) and attempt.result.kind is Kind.CONTEXT
        if is_too_long and not attempt.call and fields.keys() & _TOKEN_LIMITS:
            # vLLM and OpenRouter want room for the whole limit. If the prompt fits, what is left is less.
            return await self._sent(
                {name: value for name, value in fields.items() if name not in _TOKEN_LIMITS}
            )
        return attempt

    async def _sent(self, fields: dict[str, Any]) -> Attempt:
        started = time.monotonic()
        while True:
            body = self._body(fields)
            try:
                # As plain mappings: typed chunks would cost more CPU than all else together.
                stream = await self._client.post(
                    "/chat/completions",
                    body=body,
                    cast_to=object,
                    stream=True,
                    stream_cls=openai.AsyncStream[object],
                )
            except _Silence as error:
                return Attempt(Fault(408, str(error)), Call(seconds=_since(started), failure=str(error)))
            except openai.APIConnectionError as error:
                return Attempt(Fault(503, f"{error} {error.__cause__}"))
            except openai.APIStatusError as error:
                # The whole body, since the cause may be only in a code beside the message.
                fault = Fault(error.status_code, f"status {error.status_code}: {error.body}")
                if not self._learn_from(fault, body):
                    return Attempt(fault)
            else:
                return await self._received(stream, started)

    def _body(self, fields: dict[str, Any]) -> dict[str, Any]:
        body = {"stream": True} | fields
        if body["stream"] and self._takes_stream_options:
            body.setdefault("stream_options", _WITH_USAGE)
        # The older name goes first, because a server that doesn't know the newer one may silently ignore it.
        if "max_tokens" in body and not self._takes_max_tokens:
            body["max_completion_tokens"] = body.pop("max_tokens")
        return body

    def _learn_from(self, fault: Fault, body: dict[str, Any]) -> bool:
        """Whether the endpoint refused a field that the call can do without."""
        if not fault.is_bad_request or fault.kind is not Kind.OTHER:
            return False
        self._takes_stream_options &= "stream_options" not in fault.message
        names_the_limit = any(name in fault.message for name in _TOKEN_LIMITS)
        self._takes_max_tokens &= not (names_the_limit and _REFUSED_FIELD.search(fault.message))
        return ("max_tokens" in body and not self._takes_max_tokens) or (
            body.get("stream_options") is _WITH_USAGE and not self._takes_stream_options
        )

    async def _received(self, stream: openai.AsyncStream[object], started: float) -> Attempt:
        completion, broken = Completion(), None
        self.receiving.add(asyncio.current_task())
        try:
            async with stream:
                if "json" in stream.response.headers.get("content-type", ""):
                    completion.add(orjson.loads(await stream.response.aread()))
                else:
                    async for chunk in stream:
                        completion.add(chunk)
        except (openai.APIConnectionError, httpx2.RequestError, ValueError) as error:
            broken = error  # which matters only if the reply had not ended
        except openai.APIError as error:
            completion.error = error.body
        finally:
            self.receiving.discard(asyncio.current_task())
        call, failure = completion.call(), completion.failure()
        call.seconds = _since(started)
        timed_out = isinstance(broken, openai.APITimeoutError | httpx2.TimeoutException)
        may_be_charged = completion.has_text or completion.has_usage or timed_out
        self.has_accepted |= completion.has_text or not (failure or completion.error)
        if completion.error:
            code = str(completion.error.get("code")) if isinstance(completion.error, dict) else ""
            fault = Fault(int(code) if code.isdecimal() else None, str(completion.error))
        elif failure:
            fault = Fault(502, f"{failure}: {broken}" if broken else failure)
        else:
            return Attempt(completion.answer(), call)
        call.failure = fault.message
        is_passing = fault.kind in (Kind.BUSY, Kind.OTHER) and not (completion.has_text or timed_out)
        return Attempt(fault, call if may_be_charged else None, is_passing)

    async def close(self) -> None:
        await self._client.close()


def _since(started: float) -> float:
    return round(time.monotonic() - started, 3)
