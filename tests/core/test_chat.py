from datetime import datetime
from importlib.resources import files
from types import SimpleNamespace

import pytest
from support import dev_games
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from zendo_rl.core.chat import ChatFormat
from zendo_rl.errors import UserError
from zendo_rl.game.dialects import DIALECTS
from zendo_rl.game.episode import Malformed, Observation
from zendo_rl.game.prompter import ZendoPrompter
from zendo_rl.models.sampling import Sampling
from zendo_rl.models.tiny import tiny_parts, tiny_tokenizer
from zendo_rl.players.model import ModelPlayer
from zendo_rl.rollout.text_prompter import Chat, ChatPrompter

TEXTS = ["yes: red small\nno: blue large", "test red large", "yes", "test blue small", "no"]
MESSAGES = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(TEXTS)]


def template(name):
    return (files("trl") / "chat_templates" / f"{name}.jinja").read_text("utf-8")


def sentencepiece(scheme, chat_template):
    """`legacy` adds the space in its normaliser, as Llama 2's tokenizer does."""
    backend = Tokenizer(models.BPE(byte_fallback=True))
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    specials = [f"<0x{byte:02X}>" for byte in range(256)]
    backend.train_from_iterator(TEXTS, trainers.BpeTrainer(special_tokens=specials, show_progress=False))
    if scheme == "legacy":
        backend.pre_tokenizer = None
        backend.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    else:
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    plain = Tokenizer(backend.model)  # in which the bytes are no added tokens
    plain.normalizer, plain.pre_tokenizer = backend.normalizer, backend.pre_tokenizer
    plain.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    plain.add_special_tokens(["<|im_start|>", "<|im_end|>", "[INST]", "[/INST]"])
    return PreTrainedTokenizerFast(
        tokenizer_object=plain, bos_token="<s>", eos_token="</s>", chat_template=template(chat_template)
    )


@pytest.mark.parametrize("name", ["tinyllama", "mistral", "smollm2"])
@pytest.mark.parametrize("scheme", ["first", "always", "legacy"])
def test_a_tokenizer_that_starts_each_text_with_a_space_gives_the_templates_own_ids(scheme, name):
    tokenizer = sentencepiece(scheme, name)
    expected = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True)["input_ids"]
    assert ChatPrompter(ChatFormat(tokenizer, False)).prompt(Chat(MESSAGES)).ids == expected


def test_a_template_that_prints_the_date_gives_the_same_prompt_tomorrow(monkeypatch):
    tokenizer, prompts = tiny_tokenizer(), []
    tokenizer.add_special_tokens({"bos_token": "<|begin_of_text|>", "eos_token": "<|eot_id|>"})
    tokenizer.chat_template = template("llama3_2")
    for day in (1, 2):
        clock = SimpleNamespace(now=lambda day=day: datetime(2027, 1, day))
        monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", clock)
        assert f"0{day} Jan 2027" in tokenizer.apply_chat_template(MESSAGES, tokenize=False)
        prompts.append(ChatFormat(tokenizer, False).first_prompt("Find the rule.", TEXTS[0]))
    assert prompts[0] == prompts[1]


@pytest.mark.parametrize(
    ("chat_template", "cause"),
    [
        ("{{ messages[-1].content }}<|end|>", "each message once"),
        ("{% for m in messages %}{{ loop.index }}{{ m.content }}<|end|>{% endfor %}", "its own rendering"),
        ("{{ strftime_now('%' + 'd') }}", "reads the clock"),
        ("{{ raise_exception('tools only') }}", "tools only"),
    ],
)
def test_a_template_that_cannot_be_followed_turn_by_turn_is_refused(chat_template, cause):
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = chat_template
    with pytest.raises(UserError, match=cause):
        ChatFormat(tokenizer, False)


class Reciter:
    """A sampler that writes the given ids."""

    capacity, context_length = 1, 10_000

    def __init__(self, ids):
        self.ids = ids

    def submit(self, request):
        self.request, request.sampled = request, self.ids

    def finished(self):
        return [self.request]


@pytest.mark.parametrize("closed", [False, True])
def test_a_draft_in_reasoning_that_the_template_opened_is_not_played(closed):
    chat, game = ChatFormat(tiny_parts("qwen3_thinking_2507")[0], False), dev_games("T2")[0]
    observation, dialect = Observation(game.hidden.world, game.seeds), DIALECTS["compact"]
    text = "hm</think>" * closed + "submit true"
    player = ModelPlayer(Reciter(chat.encode(text)), ZendoPrompter(chat, dialect), Sampling())
    player.ask(0, observation)
    ((_, reply),) = player.answers()
    assert reply.cut and isinstance(reply.action, Malformed) != closed
    assert (reply.reasoning, reply.text) == (("hm", "submit true") if closed else ("submit true", ""))
