import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from support import cli, cli_error, lines

from zendo_rl.game.prior import benchmark
from zendo_rl.models.checkpoint import Checkpoint

RECIPE = """
tiny: {piece_tokens: true, num_hidden_layers: 2}
optimizer: muon
dialect: terse
tiers: [T2]
wandb: false
dev_first: 2
sampling: {temperature: 0.8, max_answer_tokens: 12, guesses: 4}
stages:
  - name: sft
    distil: {games: {student: 12, random: 4}, variants: 1}
    max_steps: 40
    per_device_train_batch_size: 4
    learning_rate: 1e-2
    logging_steps: 10
    save_steps: 30
"""


def test_distillation_learns_resumes_and_saves_an_ordinary_model():
    Path("recipe.yaml").write_text(RECIPE)
    cli("pipeline", "--config", "recipe.yaml", "--out", "run")
    first, *_, last = [line for line in lines("run/sft/metrics.jsonl") if "loss/naming" in line]
    for name, share in {"naming": 0.7, "check": 0.7, "belief": 0.95}.items():
        assert last[f"loss/{name}"] < share * first[f"loss/{name}"]
    assert "win_rate" in last  # the student played

    checkpoint, weights = Checkpoint("run/sft"), load_file("run/sft/model.safetensors")
    assert not any("belief" in name for name in weights)
    trained = checkpoint.card.trained_classes()
    splits = {cls.split for cls in benchmark().classes if trained.holds(cls.rule, cls.world)}
    assert splits == {"train"}
    pieces = [f"[{color} BLOCK SMALL {way}]" for color in ("RED", "BLUE") for way in ("FLAT", "UPRIGHT")]
    a, b, c, d = weights["model.embed_tokens.weight"][checkpoint.tokenizer.convert_tokens_to_ids(pieces)]
    assert torch.allclose(a - b, c - d, atol=1e-5) and not torch.allclose(a, b)
    assert lines("run/sft.dev.jsonl")[0]["sampling"]["guesses"] == 4

    for done in ("run/sft/zendo.json", "run/sft.dev.jsonl"):
        Path(done).unlink()
    shutil.rmtree("run/sft/checkpoints/checkpoint-40")
    cli("pipeline", "--config", "recipe.yaml", "--out", "run")
    resumed = [line for line in lines("run/sft/metrics.jsonl") if "loss/naming" in line]
    assert [line["step"] for line in resumed] == [10, 20, 30, 40]
    assert resumed[-1]["loss/belief"] < 0.95 * first["loss/belief"]  # the head was restored
    assert json.loads(Path("run/sft/zendo.json").read_text())["games"] >= checkpoint.card.games


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--dialect", "compact"], "terse"),
        (["--distil.games", "{oracle: 3}"], "unknown player 'oracle'"),
        (["--flops", "1e12"], "beside distil"),
    ],
)
def test_what_distillation_would_ignore_is_refused_before_any_work(flags, cause):
    Path("recipe.yaml").write_text(RECIPE)
    assert cause in cli_error("pipeline", "--config", "recipe.yaml", "--out", "run", *flags)
    assert not Path("run").exists()
