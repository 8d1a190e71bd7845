"""A small transformer and its tokenizer, made on the spot."""

import copy
from importlib.resources import files
from pathlib import Path
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import CONFIG_MAPPING, AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast, set_seed
from transformers.utils import logging

from zendo_rl.core.chat import THINK_CLOSE, THINK_OPEN
from zendo_rl.errors import UserError
from zendo_rl.game.dialects.terse import CHECK, LAST_CALL, write_pieces
from zendo_rl.game.prefix_rules import WORDS
from zendo_rl.game.rules import KEYWORDS
from zendo_rl.game.world import ATTRIBUTES, BASE_WORLD

TINY_SHAPE: dict[str, Any] = {
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 4,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "max_position_embeddings": 8192,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1000.0},
    "initializer_range": 0.06,
}

END, PAD = "<|end|>", "<|pad|>"

# A model this small learns the game from examples, so the template drops the system prompt.
CHAT_TEMPLATE = (
    "{% for m in messages %}"
    "{% if m.role == 'user' %}{{ m.content + '\\n' }}"
    "{% elif m.role == 'assistant' %}{{ m.content + '" + END + "' }}{% endif %}"
    "{% endfor %}"
)

_WORD = r'yes\n|no\n| ?\(?(?:x\d\)|[\w<>=]+)|["{\[\]}:,]+|[\s\S]'
_OPENING_WORDS = "test submit yes no wrong malformed sent (exists (forall (and (or (not (= (>= (> (even (odd"
_INNER_WORDS = """ordered unordered true false back fit a piece is color shape size and orientation start with
    test or submit must be one of scene has to pieces closing bracket brackets missing too many not rule value
    number bound variable equal expected exactly the wrong arguments"""
_JSON_WORDS = """action experiment scene rule evidence label true false sources type seed counterexample
    {" ":" "," "},{" "}]," "}]} "} ":[{" ": ," ":{" ":[" "]," },{" }," "}]},{" "}]}]," """


def tiny_tokenizer(piece_tokens: bool = False) -> Any:
    """Byte-level BPE, so it can write anything, with one token for each word of the game.

    `piece_tokens` adds one for each piece and word of the terse dialect.
    """
    values = list(BASE_WORLD.vocabulary)
    operators = [word for word in KEYWORDS if word not in ("true", "false")]
    numbered = [word for n in range(5) for word in (f"{n}", f"x{n}", f"x{n})")]
    spaced = [*_INNER_WORDS.split(), *values, *numbered, *(f"({operator}" for operator in operators)]
    unspaced = [*_OPENING_WORDS.split(), "yes\n", "no\n", *_JSON_WORDS.split(), *ATTRIBUTES, *values]
    words = [*unspaced, *(f" {word}" for word in spaced)]
    if piece_tokens:
        words += [CHECK, LAST_CALL, *(f" {word}" for word in WORDS)]
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    entries = [*sorted(as_bytes.alphabet()), *(as_bytes.pre_tokenize_str(word)[0][0] for word in words)]
    vocabulary = {entry: id for id, entry in enumerate(dict.fromkeys(entries))}
    backend = Tokenizer(models.BPE(vocabulary, merges=[], ignore_merges=True))
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(_WORD), "isolated"), as_bytes]
    )
    backend.decoder = decoders.ByteLevel()
    backend.add_tokens([THINK_OPEN, THINK_CLOSE])
    if piece_tokens:
        backend.add_tokens([write_pieces((piece,), BASE_WORLD) for piece in range(BASE_WORLD.piece_count)])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token=END, pad_token=PAD, chat_template=CHAT_TEMPLATE
    )


def special_ids(tokenizer: Any) -> dict[str, Any]:
    """As a model's config takes them."""
    return {
        "bos_token_id": None,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": tokenizer.pad_token_id,
    }


def tiny_parts(
    chat_template: str | None = None, piece_tokens: bool = False, **changes: Any
) -> tuple[Any, Any]:
    """The tokenizer and the model's config. `chat_template` names a Qwen template that TRL ships."""
    tokenizer, shape = tiny_tokenizer(piece_tokens), copy.deepcopy(TINY_SHAPE | changes)
    if chat_template:
        tokenizer.chat_template = (files("trl") / "chat_templates" / f"{chat_template}.jinja").read_text(
            "utf-8"
        )
        tokenizer.add_special_tokens({"eos_token": "<|im_end|>", "extra_special_tokens": ["<|im_start|>"]})
    model_type = shape.pop("model_type")
    if model_type not in CONFIG_MAPPING:
        raise UserError(f"unknown tiny.model_type {model_type}")
    if unknown := [key for key in shape if not hasattr(AutoConfig.for_model(model_type), key)]:
        raise UserError(f"unknown key tiny.{unknown[0]}")
    shape.setdefault("head_dim", shape["hidden_size"] // shape["num_attention_heads"])
    shape.setdefault("vocab_size", len(tokenizer))
    return tokenizer, AutoConfig.for_model(model_type, **special_ids(tokenizer), **shape)


def save_tiny(folder: Path, seed: int = 0, weights: bool = True, **changes: Any) -> None:
    """As a Hugging Face folder, so that from here on it is treated like any other model."""
    set_seed(seed)
    logging.disable_progress_bar()
    tokenizer, config = tiny_parts(**changes)
    tokenizer.save_pretrained(folder)
    (AutoModelForCausalLM.from_config(config) if weights else config).save_pretrained(folder)
