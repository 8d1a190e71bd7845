"""A conversation as token ids that only ever grow.

Chat templates rewrite earlier turns, and decoding then encoding changes ids. So the template is
read once, for the text that it puts around messages, and nothing is rendered twice.
"""

import re
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

from jinja2 import TemplateError

from zendo_rl.errors import UserError

_USER, _ASSISTANT = "\ue000user\ue000", "\ue000assistant\ue000"
THINK_OPEN, THINK_CLOSE = "<think>", "</think>"
_TODAY = datetime(2024, 7, 26)  # for templates that print the date; Llama 3's default
_CLOCK = re.compile(r"""strftime_now\(\s*(["'])([^"']*)\1\s*\)""")
_MID_TEXT = "\ue000"  # a character that merges with no other


Message = dict[str, str]


class ReasoningMarks(NamedTuple):
    """How a family of models sets its reasoning apart."""

    open: str = f"{THINK_OPEN}\n"
    before_close: str = "\n"
    close: str = THINK_CLOSE
    after_close: str = "\n\n"
    skip: str = ""  # leads straight to the answer, where the template has no way to turn reasoning off


_FINAL_CHANNEL = "<|channel|>final<|message|>"
_CHANNELS = (  # gpt-oss, and Gemma 4
    ReasoningMarks(
        "<|channel|>analysis<|message|>", "", "<|end|>", f"<|start|>assistant{_FINAL_CHANNEL}", _FINAL_CHANNEL
    ),
    ReasoningMarks("<|channel>thought\n", "\n", "<channel|>", ""),
)


def split_reasoning(text: str) -> tuple[str, str]:
    """Reasoning and answer. Some templates open the tag themselves; an unclosed one leaves no answer."""
    *thoughts, answer = re.split(r"</think(?:ing)?>", text, flags=re.IGNORECASE)
    answer, *unclosed = re.split(r"<think(?:ing)?>", answer, maxsplit=1, flags=re.IGNORECASE)
    reasoning = re.sub(r"<think(?:ing)?>", "", "\n".join(thoughts + unclosed), flags=re.IGNORECASE)
    return reasoning.strip(), answer.strip()


class ChatFormat:
    def __init__(self, tokenizer: Any, thinking: bool = False, eos_ids: tuple[int, ...] = ()) -> None:
        if not tokenizer.chat_template:
            raise UserError(f"{tokenizer.name_or_path} has no chat template: use an instruction-tuned model")
        self.tokenizer, self.thinking = tokenizer, thinking
        self._template = _CLOCK.sub(
            lambda call: call[1] + _TODAY.strftime(call[2]) + call[1], tokenizer.get_chat_template()
        )
        if re.search(r"strftime_now\s*\(", self._template):
            raise self._refusal("it reads the clock with a format that is not plain text")
        self._marks = next((m for m in _CHANNELS if m.open.strip() in self._template), ReasoningMarks())
        self._backend = tokenizer.backend_tokenizer
        self._added = self._backend.get_added_tokens_decoder()
        # SentencePiece starts each text with a space, which a piece of a conversation must not gain.
        adds_space = self._backend.encode("a", add_special_tokens=False).tokens[0].startswith(("▁", "Ġ"))
        self._mid_text = _MID_TEXT if adds_space else ""
        self._continuing = lru_cache(maxsize=1 << 14)(self._encode_after)
        self._first_frame = lru_cache(maxsize=16)(self._render_first_frame)
        self._read_template()
        self.stop_ids = frozenset({self.end_of_turn, tokenizer.eos_token_id, *eos_ids} - {None})
        # Qwen3.5's template opens the reasoning itself; Qwen3's leaves that to the model.
        self.opens_reasoning = self._after_user.rstrip().endswith(self._marks.open.strip())
        self.reasoning_opening = [] if self.opens_reasoning else self.encode(self._marks.open)
        # Reasoning ends at this token. A tokenizer without one for the whole tag ends it at the tag's first.
        self.think_close, *self._rest_of_close = self.encode(self._marks.close)
        self._check_against_template()

    def _read_template(self) -> None:
        exchange = self._render(("user", "?"), ("assistant", _ASSISTANT), ("user", _USER))
        asked, _, answered = exchange.partition(_ASSISTANT)
        between, *after = answered.split(_USER)
        if len(after) != 1 or not between:
            raise self._refusal("it doesn't write each message once, with an end to the model's turn")
        self._after_user = after[0]
        # Some templates put spaces around an answer, and the model writes those itself.
        lead = asked.removeprefix(self._render(("user", "?")))
        self._before_answer = lead if lead.isspace() else ""
        closing = between.lstrip()
        if not closing or self.encode(closing)[0] not in self._added:
            closing = between
        self._after_answer = between.removesuffix(closing)
        self.end_of_turn = self.encode(closing)[0]
        self._before_user = closing.partition(self._text_of(self.end_of_turn))[2]
        # After an added token, a tokenizer may start afresh or drop spaces.
        self._turn_context = self._context(self.end_of_turn)
        self._answer_context = self._context(self._encode(self._render(("user", "?")))[-1])

    def _text_of(self, token: int) -> str:
        return self._added[token].content if token in self._added else self.decode([token])

    def _context(self, token: int) -> str:
        return self._mid_text + (self._text_of(token) if token in self._added else "")

    def _check_against_template(self) -> None:
        """A short conversation, built piece by piece, must have the ids of the template's own rendering."""
        messages = [("user", "yes: red small")]
        for answer, user in [("test blue large 1", "no"), ("submit (even 2) 3", "wrong")]:
            prompt = self._render(*messages)
            asked, plain = self._encode(prompt), prompt + self._before_answer + answer
            messages += [("assistant", answer), ("user", user)]
            whole = self._encode(self._render(*messages))
            ours = [self.end_of_turn, *self.next_prompt(user)]
            # Where the template rewrites the start of a past reply, only what follows it can be compared.
            if (
                not self.thinking
                and whole[: len(asked)] == asked
                and self._render(*messages).startswith(plain)
            ):
                ours = asked + self.reply(answer) + ours[1:]
            if whole[-len(ours) :] != ours:
                raise self._refusal("a conversation built turn by turn differs from its own rendering")

    def _refusal(self, cause: str) -> UserError:
        return UserError(f"the chat template of {self.tokenizer.name_or_path} can't be used: {cause}")

    def _render(self, *messages: tuple[str, str]) -> str:
        try:
            text = self.tokenizer.apply_chat_template(
                [{"role": role, "content": content} for role, content in messages],
                tokenize=False,
                add_generation_prompt=True,
                enable_thinking=self.thinking,
                chat_template=self._template,
            )
        except TemplateError as error:
            raise self._refusal(str(error)) from None
        return text if self.thinking else text + self._marks.skip

    def _render_first_frame(self, system: str) -> list[str]:
        opening = [("system", system)] if system else []
        return self._render(*opening, ("user", _USER)).split(_USER)

    def _encode(self, text: str) -> list[int]:
        return self._backend.encode(text, add_special_tokens=False).ids

    def _encode_after(self, context: str, text: str) -> list[int]:
        return self._encode(context + text)[len(self._encode(context)) :]

    def encode(self, text: str) -> list[int]:
        """As in the middle of a text. Callers share the cached list, and must not change it."""
        return self._continuing(self._mid_text, text)

    def answer_ids(self, text: str) -> list[int]:
        """An answer, or the start of one."""
        if self.thinking:
            return self.encode(text)
        return self._continuing(self._answer_context, self._before_answer + text)

    def decode(self, ids: list[int]) -> str:
        return self._backend.decode(ids, skip_special_tokens=False)

    def read(self, ids: list[int], cut: bool) -> tuple[str, str]:
        """A reply's reasoning and answer."""
        # Some templates open the reasoning even with thinking off. What is cut inside it is only a draft.
        text, marks = (THINK_OPEN if self.opens_reasoning and cut else "") + self.decode(ids), self._marks
        text = text.replace(marks.open, f"{THINK_OPEN}\n")
        return split_reasoning(text.replace(marks.close + marks.after_close.strip(), THINK_CLOSE))

    def first_prompt(self, system: str, user: str) -> list[int]:
        before, after = self._first_frame(system)
        return self._encode(before + user + after)

    def first_prompt_around(self, system: str, opening: str) -> tuple[list[int], list[int]]:
        """The ids up to the end of a first message's `opening`, and those that follow the message."""
        before, after = self._first_frame(system)
        return self._encode(before + opening), self.encode(after)

    def after_reasoning(self, closed: bool) -> list[int]:
        """What leads from sampled reasoning to the answer. Unless the model closed it, it was cut off."""
        marks = self._marks
        closing = (
            self._rest_of_close if closed else self.encode(marks.before_close) + self.encode(marks.close)
        )
        return closing + self.encode(marks.after_close)

    def system_length(self, system: str) -> int:
        """How many ids come before the first user message, less one that may merge with it."""
        return max(0, len(self._continuing("", self._first_frame(system)[0])) - 1)

    def next_prompt(self, user: str) -> list[int]:
        """What follows the end of the model's turn."""
        return self._continuing(self._turn_context, self._before_user + user + self._after_user)

    def reply(self, answer: str, reasoning: str = "") -> list[int]:
        """Someone else's reply, as this model would have written it: with the reasoning only if it thinks."""
        if self.thinking:
            return [
                *self.reasoning_opening,
                *self.encode(reasoning + self._marks.before_close),
                self.think_close,
                *self.after_reasoning(True),
                *self.answer_ids(answer + self._after_answer),
                self.end_of_turn,
            ]
        return [*self.answer_ids(answer + self._after_answer), self.end_of_turn]
