import json
import re
from pathlib import Path

import pytest

from zendo_rl.adaptors.trl import GAME_OVER, Zendo
from zendo_rl.errors import UserError
from zendo_rl.game.prior import benchmark


def test_training_and_dev_games_keep_to_their_splits():
    zendo = Zendo(tiers=["T1"])
    assert {zendo.games.game("train", n).hidden.split for n in range(100)} == {"train"}
    assert {zendo.games.game(r["split"], r["game"]).hidden.split for r in zendo.dev_dataset()} == {"dev"}

    listed = [cls for cls in benchmark().classes if cls.tier == "T1"]
    Path("mine.txt").write_text("\n".join(cls.rule for cls in listed))
    games = Zendo(prior="mine.txt").games
    trained, dev = {games.train[n].hidden.rule for n in range(400)}, {game.hidden.rule for game in games.dev}
    assert (len(trained), len(dev)) == (27, 3)
    assert trained | dev == {cls.rule for cls in listed if cls.split == "train"}


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"budgett": 5}, "unknown key budgett"),
        ({"budget": 2}, "must cover one submission"),
        ({"held_out": 0.2}, "without prior"),
        ({"world": "T5"}, "world goes with a prior"),
        ({"prior": "literature", "tiers": ["T1"]}, "without the benchmark"),
    ],
)
def test_bad_keys_are_refused(keys, cause):
    with pytest.raises(UserError, match=cause):
        Zendo(**keys)


def test_moves_are_paid_for_and_a_lost_game_stays_lost():
    zendo = Zendo(tiers=["T1"], budget=4)
    tools, rule = zendo(), zendo.games.train[0].hidden.rule
    assert "Your budget is 4." in tools.reset("train", 0)
    assert tools.experiment("red block small flat") in ("yes", "no")
    assert re.fullmatch(f"malformed: .*\n{GAME_OVER}", tools.experiment(None))
    assert (tools.submit(rule), tools.get_reward()) == (GAME_OVER, 0)
    tools.reset("train", 0)
    assert (tools.submit(rule), tools.get_reward()) == (f"right\n{GAME_OVER}", 1)


def test_trl_trains_on_it(monkeypatch):
    """A random model calls no tool, so its sampling is scripted. All else is TRL's own."""
    from transformers import AutoModelForCausalLM
    from trl import GRPOConfig, GRPOTrainer

    from zendo_rl.models.tiny import tiny_parts

    monkeypatch.setenv("TRL_EXPERIMENTAL_SILENCE", "1")
    zendo = Zendo(tiers=["T1"], budget=9)
    tokenizer, config = tiny_parts("qwen3", num_hidden_layers=1, hidden_size=16, intermediate_size=16)
    model = AutoModelForCausalLM.from_config(config)

    def call(name, **arguments):
        return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"

    rounds = [
        [call("experiment", scene="RED BLOCK SMALL FLAT")] * 2,
        [call("submit", rule=zendo.games.train[0].hidden.rule), call("submit", rule="false")],
        ["Done."] * 2,
    ]
    prompts = []

    def generate(input_ids, **_):
        import torch

        prompts.append(tokenizer.batch_decode(input_ids))
        replies = [reply + tokenizer.eos_token for reply in rounds.pop(0)]
        ids = tokenizer(replies, padding=True, padding_side="right", return_tensors="pt").input_ids
        return torch.cat([input_ids, ids], dim=1)

    model.generate = generate
    arguments = GRPOConfig(
        "out",
        max_steps=1,
        per_device_train_batch_size=2,
        num_generations=2,
        max_completion_length=1000,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
    )
    trainer = GRPOTrainer(
        model,
        args=arguments,
        processing_class=tokenizer,
        train_dataset=zendo.train_dataset(1),
        environment_factory=zendo,
    )
    trainer.train()
    assert sorted(tool.__name__ for tool in trainer.tools) == ["experiment", "submit"]
    assert prompts[0][0] == prompts[0][1] and "Your budget is 9." in prompts[0][0]
    assert f"right\n{GAME_OVER}" in prompts[2][0] and "<tool_response>\nwrong\n" in prompts[2][1]
    log = trainer.state.log_history[0]
    assert (log["rewards/ZendoTools/mean"], log["tools/failure_frequency"]) == (0.5, 0)
    assert log["grad_norm"] > 0
