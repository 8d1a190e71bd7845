import json
import random
import shutil
from collections import Counter
from itertools import pairwise

import peft
import pytest
import torch
from families import save_family
from support import SHAPES, dev_games, played

from zendo_rl.core.trajectory import OUT_OF_CONTEXT
from zendo_rl.data.dataset import trace_rows
from zendo_rl.game.dialects import DIALECTS
from zendo_rl.game.env import ZendoEnv
from zendo_rl.game.episode import Malformed
from zendo_rl.game.prior import benchmark
from zendo_rl.game.prompter import ZendoPrompter
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.models.sampling import Sampling
from zendo_rl.models.torch_model import load_for_play
from zendo_rl.players.loader import PlayerLoader, PlayerSpec
from zendo_rl.players.model import ModelPlayer
from zendo_rl.rollout.collector import collect, play
from zendo_rl.rollout.samplers.base import Request
from zendo_rl.rollout.samplers.drafts import Drafter
from zendo_rl.rollout.samplers.torch_sampler import TorchSampler
from zendo_rl.rollout.samplers.torch_tokens import choose_tokens


class Short(ZendoEnv):
    """Ends after a few turns, and not all after as many."""

    def step(self, reply):
        super().step(reply)
        if len(self.observe().turns) >= 2 + self.game.seed % 3:
            self.outcome = "loss"


def rollouts(folder, dialect="compact", capacity=5, **sampling):
    """Groups of copies of games, in several worlds, with more games than it plays at once."""
    checkpoint, sampling = (
        Checkpoint(folder),
        Sampling(**{"temperature": 0.6, "max_answer_tokens": 5, **sampling}),
    )
    model = load_for_play(checkpoint)
    prompter = ZendoPrompter(checkpoint.chat(sampling.thinking), DIALECTS[dialect], instructions=False)
    player = ModelPlayer(TorchSampler(model, sampling, capacity), prompter, sampling)
    envs = enumerate(Short(game) for game in dev_games()[::150] for _ in range(2))
    return model, prompter.chat, sorted(collect(envs, player), key=lambda game: game.play_id)


def replies(trajectory):
    return [turn.reply for turn in trajectory.turns]


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("name", SHAPES)
def test_logprobs_are_those_of_a_plain_forward_pass(random_models, name, dialect):
    model, _, games = rollouts(random_models / name, dialect)
    for tokens in (reply.tokens for game in games for reply in replies(game)):
        with torch.no_grad():
            logprobs = (model(torch.tensor([tokens.ids])).logits[0] / 0.6).log_softmax(-1)
        expected = [logprobs[position - 1, tokens.ids[position]].item() for position in tokens.positions]
        assert tokens.logprobs == pytest.approx(expected, abs=1e-3)


def test_a_game_does_not_depend_on_its_batch(random_models):
    alone, together = (
        [[r.tokens.ids for r in replies(g)] for g in rollouts(random_models / "qwen3.5", capacity=n)[2]]
        for n in (1, 8)
    )
    assert alone == together
    assert alone[0] != alone[1]


def test_a_row_that_is_sampling_does_not_make_the_others_read_token_by_token(random_models, monkeypatch):
    passes, forward = [], TorchSampler._forward
    monkeypatch.setattr(TorchSampler, "_forward", lambda *a: passes.append(1) or forward(*a))
    sampler = TorchSampler(load_for_play(Checkpoint(random_models / "llama")), Sampling(), 4)
    for lengths, expected in [((1, 1, 1, 1), 1), ((2, 20, 20, 20), 2)]:
        passes.clear()
        for play_id, length in enumerate(lengths):
            sampler.submit(Request(play_id, [play_id + 1] * length, 0, frozenset(), 1, random.Random(0)))
        assert (len(sampler.finished()), len(passes)) == (4, expected)


def test_history_is_never_read_twice(random_models, monkeypatch):
    monkeypatch.setattr(Drafter, "width", lambda *_: 1)
    read, forward = [], TorchSampler._forward
    monkeypatch.setattr(TorchSampler, "_forward", lambda *a: read.append(sum(map(len, a[-1]))) or forward(*a))
    _, _, games = rollouts(random_models / "llama")
    assert sum(read) < sum(len(replies(game)[-1].tokens.ids) - 1 for game in games)


@pytest.mark.parametrize(
    "sampling",
    [
        {"temperature": 0},
        {"temperature": 0.05},
        {"temperature": 0.05, "presence_penalty": 0.1, "top_k": 3},
        {"temperature": 0.05, "grammar": True},
    ],
)
def test_drafts_save_passes_and_change_no_game(random_models, monkeypatch, sampling):
    passes, forward = [], TorchSampler._forward
    monkeypatch.setattr(TorchSampler, "_forward", lambda *a: passes.append(1) or forward(*a))

    def tokens_and_passes():
        passes.clear()
        _, _, games = rollouts(random_models / "llama", capacity=2, max_answer_tokens=24, **sampling)
        return [reply.tokens for game in games for reply in replies(game)], len(passes)

    drafted, fewer = tokens_and_passes()
    monkeypatch.setattr(Drafter, "draft", lambda *_: [])
    plain, more = tokens_and_passes()
    assert [(tokens.ids, tokens.supports) for tokens in drafted] == [(t.ids, t.supports) for t in plain]
    for one, other in zip(drafted, plain):
        assert one.logprobs == pytest.approx(other.logprobs, abs=1e-3)
    assert fewer < more


@pytest.mark.parametrize("name", ["qwen2", "qwen3_moe", "qwen3_5_text", "gpt_oss", "gpt2"])
def test_a_wide_model_with_an_adapter_samples_as_its_forward_pass_scores(name):
    folder = save_family(name, hidden_size=320, intermediate_size=320, head_dim=128, initializer_range=0.05)
    lora = peft.LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False)
    model = peft.get_peft_model(load_for_play(Checkpoint(folder)), lora).eval()
    sampler = TorchSampler(model, Sampling(temperature=1), 1)
    sampler.submit(Request(0, list(range(60)), 4, frozenset(), 3, random.Random(0)))
    (request,) = sampler.finished()
    with torch.no_grad():
        logprobs = model(torch.tensor([request.prompt + request.sampled])).logits[0, 59:-1].log_softmax(-1)
    assert request.logprobs == pytest.approx(logprobs[range(3), request.sampled].tolist(), abs=1e-3)


def test_a_pass_stays_within_a_models_learned_positions():
    model = load_for_play(Checkpoint(save_family("gpt2", max_position_embeddings=20)))
    sampler = TorchSampler(model, Sampling(), 2)
    requests = [Request(i, [5] * size, 0, frozenset(), 4, random.Random(0)) for i, size in enumerate((16, 2))]
    for request in requests:
        sampler.submit(request)
    while len(requests[0].sampled) < 4:
        sampler.finished()
    expected = model.generate(torch.tensor([[5] * 16]), max_new_tokens=4, do_sample=False)
    assert requests[0].sampled == expected[0, 16:].tolist()


@pytest.mark.parametrize("thinking", [False, True])
@pytest.mark.parametrize("name", SHAPES)
def test_contexts_only_grow_and_keep_the_sampled_ids(random_models, name, thinking):
    _, chat, games = rollouts(random_models / name, thinking=thinking, thinking_budget=4, temperature=2.0)
    sequences = [[reply.tokens.ids for reply in replies(game)] for game in games]
    assert max(map(len, sequences)) >= 3
    assert all(later[: len(earlier)] == earlier for ids in sequences for earlier, later in pairwise(ids))
    assert any(chat.encode(chat.decode(ids[-1])) != ids[-1] for ids in sequences), (
        "no split was non-canonical"
    )
    if thinking:
        assert all(
            chat.think_close in ids[0]
            for ids in sequences
            if len(ids[0]) > 0 and ids[0][-1] not in chat.stop_ids
        )


@pytest.mark.parametrize("thinking", [False, True])
@pytest.mark.parametrize("name", SHAPES)
def test_sft_rows_are_the_contexts_that_sampling_builds(random_models, name, thinking):
    chat = Checkpoint(random_models / name).chat(thinking)
    prompter = ZendoPrompter(chat, DIALECTS["compact"])
    (trajectory,) = played("scientist", dev_games("T2")[:1], explains=True)
    trajectory.targets = trajectory.turns
    (row,) = trace_rows(trajectory, prompter)
    ids = row.ids
    for seen in trajectory.observations()[:-1]:
        context = prompter.prompt(seen).ids
        assert ids[: len(context)] == context
        assert len(context) in row.positions and len(context) - 1 not in row.positions
    assert [ids[position] for position in row.positions].count(chat.end_of_turn) == len(trajectory.turns)
    assert (trajectory.turns[0].reply.reasoning in chat.decode(ids)) == thinking
    first = [{"role": "system", "content": DIALECTS["compact"].instructions(seen.world)}]
    first.append({"role": "user", "content": DIALECTS["compact"].prompt(trajectory.observations()[0])})
    rendered = chat.tokenizer.apply_chat_template(
        first, tokenize=False, add_generation_prompt=True, enable_thinking=thinking
    )
    assert chat.decode(ids).startswith(rendered)


def test_a_beginning_token_is_not_doubled_and_padding_may_be_the_end_token():
    from tokenizers.processors import TemplateProcessing

    from zendo_rl.core.chat import ChatFormat
    from zendo_rl.data.dataset import pad_batch
    from zendo_rl.models.tiny import tiny_tokenizer

    tokenizer = tiny_tokenizer()
    tokenizer.add_special_tokens({"bos_token": "<s>", "pad_token": tokenizer.eos_token})
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", tokenizer.bos_token_id)]
    )
    tokenizer.chat_template = "{{ bos_token }}" + tokenizer.chat_template
    chat = ChatFormat(tokenizer)
    ids = chat.first_prompt("", "a") + chat.reply("b") + chat.next_prompt("c") + chat.reply("d")
    assert ids.count(tokenizer.bos_token_id) == 1
    batch = pad_batch([{"input_ids": ids, "labels": ids}, {"input_ids": ids * 2, "labels": ids * 2}])
    assert (batch["labels"] == tokenizer.eos_token_id).sum(1).tolist() == [2, 4]


def altered(source, file, **changes):
    shutil.copytree(source, "altered")
    with open(f"altered/{file}", "w") as config:  # noqa: PTH123
        json.dump(json.loads((source / file).read_text()) | changes, config)
    return "altered"


def test_every_declared_end_token_ends_a_turn(random_models):
    _, _, games = rollouts(
        altered(random_models / "llama", "generation_config.json", eos_token_id=list(range(450)))
    )
    assert all(
        len(reply.tokens.positions) == 1 and not reply.cut for game in games for reply in replies(game)
    )


def test_a_models_own_sampling_defaults_do_not_leak_in(random_models):
    defaults = {"do_sample": True, "top_k": 1, "temperature": 0.1, "repetition_penalty": 3.0}
    usual, other = (
        rollouts(f)[2]
        for f in (
            random_models / "llama",
            altered(random_models / "llama", "generation_config.json", **defaults),
        )
    )
    assert [replies(game)[-1].tokens for game in usual] == [replies(game)[-1].tokens for game in other]


def test_outgrowing_the_context_is_a_counted_outcome(random_models):
    spec = PlayerSpec(
        player=altered(random_models / "llama", "config.json", max_position_embeddings=80),
        sampling={"max_answer_tokens": 8},
    )
    (trajectory,) = play(dev_games()[:1], PlayerLoader(spec).player(benchmark()))
    assert (trajectory.outcome, trajectory.error) == ("loss", OUT_OF_CONTEXT) and trajectory.turns


@pytest.mark.parametrize("backend", ["torch", "mlx"])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_under_a_grammar_an_untrained_model_plays_legally(random_models, dialect, backend):
    sampling = {"grammar": True, "temperature": 1.0, "max_answer_tokens": 250}
    loader = PlayerLoader(
        PlayerSpec(player=str(random_models / "llama"), dialect=dialect, backend=backend, sampling=sampling)
    )
    games = collect(
        enumerate(map(Short, dev_games()[:: 60 if backend == "torch" else 300])),
        loader.player(benchmark()),
    )
    turns = [turn for game in games for turn in game.turns if not turn.reply.cut]
    assert len(turns) > 2 and not [turn.action for turn in turns if isinstance(turn.action, Malformed)]
    assert loader.header()["sampling"]["grammar"]


@pytest.mark.parametrize(
    ("sampling", "chances"),
    [
        (Sampling(temperature=1), [0.5, 0.3, 0.15, 0.05]),
        (Sampling(temperature=0.5), [0.685, 0.247, 0.062, 0.007]),
        (Sampling(temperature=1, top_k=2), [0.625, 0.375, 0, 0]),
        (Sampling(temperature=1, top_p=0.9), [0.526, 0.316, 0.158, 0]),
        (Sampling(temperature=1, min_p=0.5), [0.625, 0.375, 0, 0]),
        (Sampling(), [1, 0, 0, 0]),
    ],
)
def test_tokens_are_drawn_with_the_right_chances(sampling, chances):
    rng = random.Random(0)
    requests = [Request(0, [], 0, frozenset(), 1, rng) for _ in range(20_000)]
    choose_tokens(torch.tensor([[0.5, 0.3, 0.15, 0.05]]).log(), [0] * len(requests), requests, sampling)
    drawn = Counter(request.sampled[0] for request in requests)
    assert [drawn[token] / len(requests) for token in range(4)] == pytest.approx(chances, abs=0.01)
