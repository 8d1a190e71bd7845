"""What a user may set for an endpoint, and the fields of a request that say it."""

import re
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import Field, JsonValue, model_validator

from zendo_rl.core.chat import Message
from zendo_rl.settings import Settings

ThinkingSwitch = Literal[
    "chat_template_kwargs", "reasoning", "thinking", "enable_thinking", "reasoning_effort"
]

_SWITCH_AT: dict[str, ThinkingSwitch] = {
    "openrouter.ai": "reasoning",
    "api.deepseek.com": "thinking",
    "api.openai.com": "reasoning_effort",
}
_SENT_AS_NAMED = {"temperature", "top_p", "top_k", "min_p", "presence_penalty", "reasoning_effort"}
_OURS = {"model", "messages", "n"}
_CREDENTIAL = re.compile(r"(api|access|secret|auth)[_-]?(key|token)|authorization|password", re.IGNORECASE)
_ANSWER_BESIDE_A_BUDGET = 8192


class Talk(NamedTuple):
    """How a game is put into words, and a reply read."""

    messages: Callable[[Any], list[Message]]  # that ask for an observation's decision
    read: Callable[[str, Any], Any]  # the action that an answer to it takes


class HostedSampling(Settings):
    """What is left unset is not sent, so the provider's default holds."""

    temperature: float | None = Field(default=None, ge=0)
    top_p: float | None = Field(default=None, gt=0, le=1)
    top_k: int | None = Field(default=None, ge=0)
    min_p: float | None = Field(default=None, ge=0, le=1)
    presence_penalty: float | None = None
    max_answer_tokens: int | None = Field(default=None, ge=1)  # reasoning counts against it
    thinking: bool | None = None
    thinking_budget: int | None = Field(default=None, ge=1)  # raises the limit by so much
    thinking_switch: ThinkingSwitch | None = None  # the field that carries `thinking`
    reasoning_effort: str | None = Field(default=None, min_length=1)
    seeded: bool | None = None  # each call carries a seed, drawn from the run's
    extra_body: dict[str, JsonValue] | None = None

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        if self.thinking_budget and not self.thinking:
            raise ValueError("thinking_budget has no effect without thinking")
        if self.thinking_switch and self.thinking is None:
            raise ValueError("thinking_switch has no effect unless thinking is on or off")
        if self.reasoning_effort and self.thinking is (self.reasoning_effort == "none"):
            raise ValueError("thinking and reasoning_effort contradict each other")
        if self.temperature == 0 and (self.top_k or self.min_p or (self.top_p or 1) < 1):
            raise ValueError("top_p, top_k and min_p have no effect on greedy play: raise the temperature")
        if ours := _OURS & (self.extra_body or {}).keys():
            raise ValueError(f"extra_body can't set {min(ours)}")
        if any(map(_CREDENTIAL.search, _names_in(self.extra_body))):
            raise ValueError("extra_body is recorded, so it can't hold a key: keep that in the environment")
        return self

    def fields(self, url: str) -> dict[str, Any]:
        fields = self.model_dump(include=_SENT_AS_NAMED, exclude_none=True)
        if self.thinking is not None:
            # Servers that render a chat template, as vLLM and llama.cpp do, are at any address.
            switch = self.thinking_switch or _SWITCH_AT.get(
                urlsplit(url).hostname or "", "chat_template_kwargs"
            )
            fields.setdefault(switch, _thinking_as(switch, self.thinking))
        if self.max_answer_tokens or self.thinking_budget:
            answer = self.max_answer_tokens or _ANSWER_BESIDE_A_BUDGET
            fields["max_tokens"] = answer + (self.thinking_budget or 0)
        return _merged(fields, self.extra_body or {})


def _thinking_as(switch: ThinkingSwitch, on: bool) -> JsonValue:
    values: dict[ThinkingSwitch, JsonValue] = {
        "chat_template_kwargs": {"enable_thinking": on},
        "reasoning": {"enabled": on},
        "thinking": {"type": "enabled" if on else "disabled"},
        "enable_thinking": on,
        "reasoning_effort": "medium" if on else "none",
    }
    return values[switch]


def _merged(fields: dict[str, Any], extra: dict[str, Any]) -> dict[str, Any]:
    """The header records both, so neither may silently overrule the other."""
    merged = dict(fields)
    for name, value in extra.items():
        if isinstance(value, dict) and isinstance(fields.get(name), dict):
            merged[name] = _merged(fields[name], value)
        elif merged.setdefault(name, value) != value:
            raise ValueError(f"extra_body sets {name}, and so does another option")
    return merged


def _names_in(value: JsonValue) -> list[str]:
    if isinstance(value, dict):
        return [*value, *_names_in(list(value.values()))]
    return [name for item in value for name in _names_in(item)] if isinstance(value, list) else []
