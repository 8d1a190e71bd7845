"""A tiny random model of each main family, with that family's real chat template where TRL ships it."""

import re
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, set_seed

from zendo_rl.models.tiny import tiny_tokenizer


class Family(NamedTuple):
    template: str
    end: str  # of a text
    settings: dict = {}  # noqa: RUF012
    vision: dict | None = None  # as it is published


_SMALL = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "max_position_embeddings": 2048,
    "initializer_range": 0.15,
}
_WINDOW = {"sliding_window": 8}  # far shorter than the probe, or any game
_ALTERNATING = _WINDOW | {"layer_types": ["sliding_attention", "full_attention"]}
_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
_QWEN_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
_LINEAR = {"layer_types": ["linear_attention", "full_attention"], "head_dim": 64}
_LINEAR |= {"linear_num_key_heads": 1, "linear_num_value_heads": 2}
_LINEAR |= {"linear_key_head_dim": 32, "linear_value_head_dim": 32}
_GEMMA4 = _WINDOW | {"num_hidden_layers": 4, "layer_types": 2 * _ALTERNATING["layer_types"]}
_GEMMA4 |= {"num_kv_shared_layers": 2, "global_head_dim": 32, "final_logit_softcapping": 30.0}
_GEMMA4 |= {"vocab_size_per_layer_input": 512, "hidden_size_per_layer_input": 8}
_VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}

FAMILIES = {
    "llama": Family("llama3_2", "<|eot_id|>"),
    "llama4_text": Family(
        "llama3_2", "<|eot_id|>", _EXPERTS | {"intermediate_size_mlp": 32, "no_rope_layers": [1, 0]}
    ),
    "qwen2": Family("qwen2_5", "<|im_end|>"),
    "qwen3": Family("qwen3", "<|im_end|>"),
    "qwen3_moe": Family("qwen3", "<|im_end|>", _QWEN_EXPERTS),
    "qwen3_5_text": Family("qwen3_8", "<|im_end|>", _LINEAR),
    "qwen3_5_moe_text": Family(
        "qwen3_6", "<|im_end|>", _LINEAR | _QWEN_EXPERTS | {"shared_expert_intermediate_size": 16}
    ),
    "gemma2": Family(
        "gemma3", "<eos>", _ALTERNATING | {"attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 16}
    ),
    "gemma3": Family("gemma3", "<eos>", _ALTERNATING, vision=_VISION | {"image_size": 32, "patch_size": 2}),
    "gemma4": Family(
        "gemma4_v10", "<eos>", _GEMMA4, vision=_VISION | {"num_key_value_heads": 2, "head_dim": 8}
    ),
    "gpt_oss": Family("gptoss", "<|return|>", _ALTERNATING | _EXPERTS | {"max_position_embeddings": 131072}),
    "phi3": Family("phi3_5", "<|endoftext|>", _WINDOW | {"original_max_position_embeddings": 2048}),
    "mistral": Family("mistral_7b_v0_3", "</s>", _WINDOW),
    "mixtral": Family("mistral_7b_v0_3", "</s>", _EXPERTS),
    "granite": Family("smollm2", "<|im_end|>", {"logits_scaling": 2.0}),
    "smollm3": Family("smollm3", "<|im_end|>"),
    "olmo3": Family("olmo3_instruct", "<|endoftext|>", _ALTERNATING),
    "gpt2": Family("smollm2", "<|im_end|>"),
    "gpt_neox": Family("tinyllama", "</s>"),
    "lfm2": Family("lfm2", "<|im_end|>", {"layer_types": ["conv", "full_attention"]}),
}


def tokenizer_of(name):
    family, tokenizer = FAMILIES[name], tiny_tokenizer()
    tokenizer.chat_template = (files("trl") / "chat_templates" / f"{family.template}.jinja").read_text(
        "utf-8"
    )
    marks = re.findall(r"<\|\w+\|?>|<\w+\|>|<\w+_of_turn>|\[/?INST\]", tokenizer.chat_template)
    tokenizer.add_special_tokens(
        {"bos_token": "<s>", "eos_token": family.end, "extra_special_tokens": sorted(set(marks))}
    )
    return tokenizer


def save_family(name, **changes):
    family, tokenizer = FAMILIES[name], tokenizer_of(name)
    ids = {f"{role}_token_id": getattr(tokenizer, f"{role}_token_id") for role in ("bos", "eos", "pad")}
    settings = _SMALL | ids | {"vocab_size": len(tokenizer)} | family.settings | changes
    set_seed(0)
    if family.vision:
        config = AutoConfig.for_model(name, text_config=settings, vision_config=family.vision)
        model = AutoModelForImageTextToText.from_config(config)
    else:
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(name, **settings))
    model.save_pretrained("base")
    tokenizer.save_pretrained("base")
    return Path("base")
