"""Any model either trains, plays and exports, or is refused in one line before training."""

import json
import shutil
from pathlib import Path

import peft
import pytest
import torch
from families import FAMILIES, save_family, tokenizer_of
from safetensors.torch import load_file
from support import NOISE, cli, cli_error, dev_games, lines

from zendo_rl.core.chat import ChatFormat
from zendo_rl.game.dialects import DIALECTS
from zendo_rl.game.episode import Experiment
from zendo_rl.game.prompter import ZendoPrompter
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.models.sampling import Sampling
from zendo_rl.models.torch_model import load_torch_model
from zendo_rl.players.model import ModelPlayer

REFUSED = {"lfm2": "conv layers"}
ON_MLX = {"llama", "qwen2", "qwen3", "qwen3_5_text", "granite", "smollm3"}
PLAY = ("--tiers", "T2", "--first", 1, "--budget", 5)


def pipeline(model="base", **keys):
    recipe = {"model": f"./{model}", "tiers": ["T2"], "budget": 5, "dev_first": 1, "instructions": False}
    recipe |= {"wandb": False, "bf16": False, "max_steps": 1, "learning_rate": 1e-2, "save_strategy": "no"}
    recipe |= {"sampling": {"max_answer_tokens": 3, "temperature": 1}, "per_device_train_batch_size": 4}
    grpo = {"name": "grpo", "start": "sft", "num_generations": 4, "rewards": NOISE}
    recipe |= {"stages": [{"name": "sft", "data": [{"games": 8}]}, grpo]}
    Path("recipe.yaml").write_text(json.dumps(recipe | keys))
    return "pipeline", "--config", "recipe.yaml", "--out", "run"


def collecting(model, backend):
    return "collect", "--player", model, "--backend", backend, *PLAY, "--out", "games.jsonl", "--overwrite"


def replies(model, backend="torch"):
    cli(*collecting(model, backend))
    return [turn["reply"] for turn in lines("games.jsonl")[1]["turns"]]


def assert_trains_plays_and_exports(**keys):
    """Each stage also holds its sampler and its trainer to the model's own forward pass."""
    cli(*pipeline(**keys))
    before, after = (load_file(Checkpoint(f"run/{stage}").weight_files[0]) for stage in ("sft", "grpo"))
    changed = [name for name in after if not torch.equal(before[name], after[name])]
    cli("export", "run/grpo", "--out", "merged")
    played = replies("run/grpo")
    assert changed and replies("merged") == played
    return played, changed


@pytest.mark.parametrize("name", [name for name in FAMILIES if name not in REFUSED])
def test_a_family_trains_plays_and_exports(name):
    save_family(name)
    played, _ = assert_trains_plays_and_exports(lora={"rank": 2})
    try:
        assert replies("run/grpo", "mlx") == played
    except SystemExit as refusal:
        assert name not in ON_MLX and "MLX" in refusal.code and "\n" not in refusal.code


@pytest.mark.parametrize("name", REFUSED)
def test_a_family_that_cannot_play_is_refused_before_it_trains(name):
    save_family(name)
    assert REFUSED[name] in cli_error(*pipeline(lora={"rank": 2}))
    assert not Path("run/sft/metrics.jsonl").exists()


@pytest.mark.parametrize("name", ["gemma3", "qwen3_moe"])
def test_all_the_weights_can_train(name):
    save_family(name)
    assert_trains_plays_and_exports()


@pytest.mark.parametrize("name", ["llama", "qwen3_5_text", "gemma3", "gpt_oss"])
def test_a_model_takes_the_games_tokens(name):
    source, keys = Checkpoint(save_family(name)), {"game_tokens": True, "lora": {"rank": 2}}
    cli(*pipeline(**keys), "--dry-run")
    assert_trains_plays_and_exports(**keys)
    trained = Checkpoint("run/grpo")
    assert trained.card.dialect == "terse" and trained.card.unknown_history
    old, new = (load_torch_model(model).get_input_embeddings().weight for model in (source, trained.base))
    (piece,), (word,) = map(trained.tokenizer.encode, ["[RED WEDGE SMALL FLAT]", " exists"])
    for token, text in (piece, " red wedge small flat"), (word, " exists"):
        parts = old[source.tokenizer.encode(text)] - old.mean(0)
        assert torch.allclose(new[token] - old.mean(0), parts.sum(0) / len(parts) ** 0.5, atol=1e-6)


def test_game_tokens_are_refused_where_each_layer_has_embeddings():
    save_family("gemma4")
    assert "in each layer" in cli_error(*pipeline(game_tokens=True))


@pytest.mark.parametrize("target", ["embed_tokens", "lm_head"])
def test_lora_on_either_end_of_tied_embeddings(target, monkeypatch):
    monkeypatch.setattr("zendo_rl.train.logprobs.FUSED_HEAD_DEVICES", ("cpu",))
    save_family("llama", tie_word_embeddings=True)
    played, changed = assert_trains_plays_and_exports(lora={"rank": 2, "targets": [target, "q_proj"]})
    assert any(f"{target}.lora_" in name for name in changed)
    assert "zendo-rl export" in cli_error(*collecting("run/grpo", "mlx"))
    assert replies("merged", "mlx") == played
    Path("moved").mkdir()
    for folder in ("base", "run"):
        shutil.move(folder, "moved")
    assert replies("moved/run/grpo") == played


def save_adapter(config):
    peft.get_peft_model(load_torch_model(Checkpoint(save_family("llama"))), config).save_pretrained("adapter")
    return "adapter"


VARIANTS = {
    "dora": peft.LoraConfig(r=2, use_dora=True),
    "whole norms": peft.LoraConfig(r=2, use_rslora=True, modules_to_save=["norm"]),
    "ia3": peft.IA3Config(),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_another_kind_of_adapter_goes_on_training(name):
    assert_trains_plays_and_exports(model=save_adapter(VARIANTS[name]))
    assert "plain LoRA" in cli_error(*collecting("run/grpo", "mlx"))


def test_a_learned_prompt_is_refused_before_it_trains():
    adapter = save_adapter(peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2))
    assert "PROMPT_TUNING" in cli_error(*pipeline(adapter))


class Reciting:
    """A sampler that writes the given tokens, as far as each request lets it."""

    capacity, context_length = 1, 10_000

    def __init__(self, ids):
        self.ids = ids

    def submit(self, request):
        assert request.prompt == self.ids[: len(request.prompt)]
        for token in self.ids[len(request.prompt) :]:
            request.sampled.append(token)
            if request.done:
                break
        self.request = request

    def finished(self):
        return [self.request]


_FINAL = "<|channel|>final<|message|>{}<|return|>"


@pytest.mark.parametrize(
    ("name", "thinking", "written"),
    [
        ("gpt_oss", True, "<|channel|>analysis<|message|>hm<|end|><|start|>assistant" + _FINAL),
        ("gpt_oss", False, _FINAL),
        ("gemma4", True, "<|channel>thought\nhm\n<channel|>{}<turn|>"),
        ("gemma4", False, "{}<turn|>"),
        ("qwen3", True, "<think>\nhm\n</think>\n\n{}<|im_end|>"),
    ],
)
def test_a_reply_is_read_as_the_family_writes_it(name, thinking, written):
    tokenizer, dialect, seen = tokenizer_of(name), DIALECTS["compact"], dev_games("T2")[0].start().observe()
    chat, answer = ChatFormat(tokenizer, thinking), dialect.write(Experiment((0,)), seen.world)
    prompter = ZendoPrompter(chat, dialect, instructions=False)
    asked = chat.decode(prompter.prompt(seen).ids).removesuffix(_FINAL.partition("{")[0])
    ids = tokenizer.encode(asked + written.format(answer), add_special_tokens=False)
    player = ModelPlayer(Reciting(ids), prompter, Sampling(thinking=thinking))
    player.ask(0, seen)
    ((_, reply),) = player.answers() or player.answers()
    assert (reply.reasoning, reply.text, reply.cut) == ("hm" * thinking, answer, False)
    assert (prompter.prompt(seen).ids + chat.reply(answer, "hm"))[:-1] == ids[:-1], "SFT teaches otherwise"


def test_what_vllm_cannot_train_is_refused_before_the_stage_that_comes_first():
    save_family("gemma3")
    assert "text-only" in cli_error(*pipeline(lora={"rank": 2}, use_vllm=True))
    assert not Path("run/sft").exists()


def test_playing_an_untrained_model_says_why_it_is_slow(capsys):
    cli(*collecting(save_family("llama"), "torch"), "--max-answer-tokens", 2)
    assert "no record of training" in capsys.readouterr().err
