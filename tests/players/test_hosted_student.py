"""The documented path from a hosted model's traces to a student."""

from pathlib import Path

import yaml
from endpoints import collect, move, serving, streamed
from support import cli

from zendo_rl.models.checkpoint import Checkpoint


def test_a_hosted_models_games_teach_a_student_in_another_dialect(monkeypatch):
    from zendo_rl.train import sft

    with serving(lambda request, _: streamed(f"```json\n{move(request)}\n```", reasoning="not sure")) as url:
        cli(*collect(url, first=2), "--games", "train", "--exclude", "unseen-pairs")
    recipe = {
        "tiny": {"num_hidden_layers": 1},
        "exclude": ["unseen-pairs"],
        "dialect": "compact",
        "sampling": {"thinking": True, "thinking_budget": 1, "max_answer_tokens": 1},
        "data": [{"file": "run.jsonl", "max_turns": 4, "reasoning": True}],
        "stages": [{"name": "sft", "max_steps": 1, "dev_first": 1, "tiers": ["T3"], "wandb": False}],
    }
    Path("student.yaml").write_text(yaml.safe_dump(recipe))
    rows, pad_batch = [], sft.pad_batch
    monkeypatch.setattr(sft, "pad_batch", lambda batch: rows.extend(batch) or pad_batch(batch))
    cli("pipeline", "--config", "student.yaml")
    student = Checkpoint("runs/student/sft")
    taught = student.chat(True).decode([int(token) for token in rows[0]["labels"] if token >= 0])
    assert student.card.games == 2 and student.card.dialect == "compact"
    assert taught.count("not sure") >= 2 and taught.count("test ") == 2 and "{" not in taught
