"""A reply as servers send it: whole or in chunks, with reasoning in any of its places."""

import re
from collections import defaultdict
from typing import Any, NamedTuple

from zendo_rl.core.chat import split_reasoning
from zendo_rl.core.usage import Call

_ENDED = {"stop", "eos", "eos_token", "end_turn", "stop_sequence", "tool_calls", "function_call"}
_CUT = {"length", "model_length", "max_tokens", "repetition"}  # vLLM can end a reply that loops
# Where a server doesn't parse a model's reasoning, it arrives between that model's own marks.
_OPENS = re.compile(
    r"<thought>|\[THINK\]|◁think▷|<\w+:think>|<\|START_THINKING\|>|<\|channel>thought"
    r"|<\|channel\|>analysis<\|message\|>"
)
_CLOSES = re.compile(
    r"</thought>|\[/THINK\]|◁/think▷|</\w+:think>|<\|END_THINKING\|>|<channel\|>"
    r"|(<\|end\|><\|start\|>assistant)?<\|channel\|>final<\|message\|>"
)
_CLOSED = re.compile(r"</think(ing)?>", re.IGNORECASE)


class Answer(NamedTuple):
    text: str
    reasoning: str
    cut: bool


class Completion:
    """Gathers one reply. A whole response is read as a single chunk."""

    def __init__(self) -> None:
        self.finish: str | None = None
        self.error: Any = None
        self._texts: dict[str, list[str]] = defaultdict(list)
        self._about: dict[str, Any] = {}

    def add(self, chunk: Any) -> None:
        chunk = _mapping(chunk)
        self._about |= {name: chunk[name] for name in ("usage", "provider", "model") if chunk.get(name)}
        choice = _mapping(next(iter(_items(chunk.get("choices"))), None))
        self.error = self.error or chunk.get("error") or choice.get("error")
        message = _mapping(choice.get("delta") or choice.get("message"))
        # A whole message has ended, even where the server doesn't say why.
        finish = choice.get("finish_reason") or ("stop" if choice.get("message") else None)
        self.finish = str(finish).lower() if finish else self.finish
        self._add_content(message.get("content"))
        # Servers that have several of these repeat the same text in each.
        apart = (_text(message.get(name)) for name in ("reasoning", "reasoning_content", "reasoning_details"))
        self._texts["reasoning"].append(next(filter(None, apart), ""))
        self._texts["other"].append(_text(message.get("refusal")))
        for tool in _items(message.get("tool_calls")):  # none is offered, but some models answer so
            self._texts["other"].append(_text(_mapping(_mapping(tool).get("function")).get("arguments")))

    def _add_content(self, content: Any) -> None:
        for part in [] if content is None else content if isinstance(content, list) else [content]:
            is_thought = _mapping(part).get("type") in ("thinking", "reasoning")
            self._texts["reasoning" if is_thought else "content"].append(_text(part))

    def _joined(self, name: str) -> str:
        """Valid Unicode, so that it can be stored. A character's two halves may come in two chunks."""
        halves = "".join(self._texts.get(name, ())).encode("utf-16", "surrogatepass")
        return halves.decode("utf-16", "replace").strip()

    @property
    def has_text(self) -> bool:
        return any(map(any, self._texts.values()))

    @property
    def has_usage(self) -> bool:
        return "usage" in self._about

    def failure(self) -> str | None:
        """Why this is not the model's own reply, if it isn't."""
        if self.finish is None:
            return "the reply broke off" if self.has_text else "the endpoint sent no reply"
        if self.finish not in _ENDED | _CUT:
            return f"the endpoint ended the reply: {self.finish}"
        if self.has_text or self.finish in _CUT:
            return None
        # Silence is the model's own if it only reasoned, wrote only its end of turn, or wrote an empty text.
        call = self.call()
        is_own = call.reasoning or call.output == 1 or ("content" in self._texts and call.output)
        return None if is_own else "the endpoint sent no reply"

    def answer(self) -> Answer:
        content, apart = self._joined("content") or self._joined("other"), self._joined("reasoning")
        content, cut = _CLOSES.sub("</think>", _OPENS.sub("<think>", content)), self.finish in _CUT
        # A template may open the reasoning itself, so a cut text is an answer only if that is surely over.
        is_over = _CLOSED.search(content) or (apart != content and (apart or self.call().reasoning))
        inline, text = split_reasoning(f"<think>{content}" if cut and not is_over else content)
        return Answer(text, apart or inline, cut)

    def call(self) -> Call:
        usage = _mapping(self._about.get("usage"))
        prompt, output, total = (
            _count(usage, f"{name}_tokens") for name in ("prompt", "completion", "total")
        )
        if prompt is not None and total is not None:
            output = max(output or 0, total - prompt)  # Gemini and xAI count reasoning only in the total
        cached = _count(usage.get("prompt_tokens_details"), "cached_tokens")
        cost = _amount(usage, "cost")
        if cost is not None and usage.get("is_byok"):  # then OpenRouter's cost is only its fee
            cost += _amount(usage.get("cost_details"), "upstream_inference_cost") or 0
        return Call(
            input=prompt,
            cached=_count(usage, "prompt_cache_hit_tokens") if cached is None else cached,
            reasoning=_count(usage.get("completion_tokens_details"), "reasoning_tokens"),
            output=output,
            cost=cost,
            provider=_text(self._about.get("provider")).encode(errors="replace").decode() or None,
            model=_text(self._about.get("model")).encode(errors="replace").decode() or None,
        )


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _text(value: Any) -> str:
    """Of a text, a typed part or a list of parts. Encrypted reasoning has none."""
    if isinstance(value, dict):
        return _text(
            value.get("text") or value.get("thinking") or value.get("summary") or value.get("refusal")
        )
    return value if isinstance(value, str) else "".join(map(_text, _items(value)))


def _amount(counts: Any, name: str) -> float | None:
    amount = _mapping(counts).get(name)
    return amount if isinstance(amount, int | float) and 0 <= amount < 1e15 else None


def _count(counts: Any, name: str) -> int | None:
    return None if (amount := _amount(counts, name)) is None else int(amount)
