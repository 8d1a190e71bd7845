import re
from pathlib import Path

import pytest
import yaml
from support import cli, cli_error, lines

from zendo_rl.files import CONFIGS
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.study.plan import Plan, load_plan
from zendo_rl.study.registration import changes, primary_design, register


def test_a_study_shares_stages_spends_equally_resumes_and_shows_amendments(trained):
    stages = [
        {"name": "base", "kind": "sft", "max_steps": 1},
        {"name": "more", "kind": "sft", "start": "base"},
        {"name": "rl", "kind": "grpo", "start": "base", "max_steps": 999, "logging_steps": 1},
    ]
    recipe = {
        "model": str(trained / "sft"),
        "tiers": ["T2"],
        "wandb": False,
        "max_game_tokens": 300,
        "data": [{"games": 20}],
        "stages": stages,
    }
    plan = {
        "recipe": recipe,
        "arms": ["more", "rl"],
        "flops": 1e10,
        "primary": ["more", "rl"],
        "seeds": [0, 1],
        "tiers": ["T2"],
        "games_per_class": 1,
    }
    Path("plan.yaml").write_text(yaml.safe_dump(plan))
    report = cli("study", "plan.yaml", "--workers", 1)
    assert "| **primary** | rl - more | 2 |" in report and "Amendment" not in report
    assert re.search(r"primary.* \| [+-]\d+\.\d \[[^|]*\] \|$", report, re.MULTILINE)  # in experiments
    for seed in (0, 1):
        base, more, rl = (
            Checkpoint(f"runs/plan/seed-{seed}/{name}").card.flops for name in ("base", "more", "rl")
        )
        assert more - base == pytest.approx(1e10, rel=0.15)
        by_step = {line["step"]: line["flops"] for line in lines(f"runs/plan/seed-{seed}/rl/metrics.jsonl")}
        assert by_step[max(by_step) - 1] < base + 1e10 <= rl
    assert re.search(r"^\| more \|.* \| 20 \|$", report, re.MULTILINE)  # its own games, without its start's
    assert Checkpoint("runs/plan/seed-0/base").digest != Checkpoint("runs/plan/seed-1/base").digest

    Path("runs/plan/seed-1/rl/zendo.json").unlink()  # as if killed before its end
    digest, kept = (
        Checkpoint("runs/plan/seed-1/rl").digest,
        Path("runs/plan/seed-0/rl/model.safetensors").stat().st_mtime_ns,
    )
    Path("plan.yaml").write_text(yaml.safe_dump(plan | {"exploratory": [["rl", "more"]]}))
    report = cli("study", "plan.yaml", "--workers", 1)
    assert "| **primary** |" in report  # this amendment leaves it as planned
    assert "**Amendment**" in report and "| exploratory | more - rl |" in report
    assert len(lines("runs/plan/plan.jsonl")) == 2
    assert Checkpoint("runs/plan/seed-1/rl").digest == digest
    assert Path("runs/plan/seed-0/rl/model.safetensors").stat().st_mtime_ns == kept

    assert "| base |  |" in report and "| rl | base |" in report

    stages[2]["max_steps"] = 1
    Path("plan.yaml").write_text(yaml.safe_dump(plan))
    assert "add --overwrite" in cli_error("study", "plan.yaml", "--workers", 1)
    more = Path("runs/plan/seed-0/more/model.safetensors").stat().st_mtime_ns
    report = cli("study", "plan.yaml", "--workers", 1, "--overwrite")
    assert "| primary, as amended |" in report and "unequal compute: rl had 0." in report
    assert Path("runs/plan/seed-0/more/model.safetensors").stat().st_mtime_ns == more
    evaluated = {
        lines(path)[0]["weights"] for path in Path("runs/plan/seed-1/eval").glob("rl-*/rl.dev.jsonl")
    }
    assert evaluated == {digest, Checkpoint("runs/plan/seed-1/rl").digest} and len(evaluated) == 2

    Path("plan.yaml").write_text(yaml.safe_dump(plan | {"primary": ["more", "base"]}))
    assert "base must be" in cli_error("study", "plan.yaml")
    stages[1]["flops"] = 2e10
    Path("plan.yaml").write_text(yaml.safe_dump(plan))
    assert "need the same flops" in cli_error("study", "plan.yaml")


def test_an_amendment_names_every_change_in_full():
    stages = [{"name": "base", "kind": "sft"}, {"name": "rl", "learning_rate": 1, "rewards": {"win": 1}}]
    old = {"recipe": {"model": "tiny", "stages": stages}, "seeds": [1, 2], "primary": ["a", "b"]}
    stages = [{"name": "new"}, stages[0], {"name": "rl", "learning_rate": 2, "rewards": {"stop": 1}}]
    new = {"recipe": {"model": "tiny", "stages": stages}, "seeds": [1, 2, 3], "primary": ["b", "a"]}
    assert [change.replace("`", "") for change in changes(old, new)] == [
        "recipe.stages.rl.learning_rate was 1, now 2",
        "recipe.stages.rl.rewards.win was 1, now null",
        "recipe.stages.rl.rewards.stop is new: 1",
        'recipe.stages.new is new: {"name": "new"}',
        "seeds gains [3]",
        'primary was ["a", "b"], now ["b", "a"]',
    ]


@pytest.mark.parametrize(
    ("change", "same"),
    [
        ({"exploratory": []}, True),
        ({"priors": ["unseen-pairs"]}, True),
        ({"primary_seeds": [4]}, False),
        ({"tiers": ["T3"]}, False),
        ({"games_per_class": 1}, False),
        ({"flops": 1e9}, False),
    ],
)
def test_which_amendments_touch_the_primary_comparison(change, same):
    _, plan = load_plan("signals")
    register(plan, Path())
    planned, amended = register(Plan.parse(plan.model_dump() | change), Path())
    assert (primary_design(planned) == primary_design(amended)) == same


def test_editing_a_file_that_the_plan_names_is_an_amendment():
    content = load_plan("signals")[1].model_dump() | {"priors": ["mine.txt"]}
    (arm,) = (stage for stage in content["recipe"]["stages"] if stage["name"] == "rash-win-stop")
    arm["rewards"] = {"mine.py:reward": 1}
    for color, reward in (("RED", 1), ("RED", 1), ("BLUE", 1), ("BLUE", 2)):
        Path("mine.txt").write_text(f"(exists x (= (color x) {color}))")
        Path("mine.py").write_text(f"reward = lambda episode, beliefs: {reward}")
        versions = register(Plan.parse(content), Path())
    planned, new_prior, new_reward = versions
    assert new_prior["changes"][0].startswith("`digests.priors.mine` was")
    assert new_reward["changes"][0].startswith("`digests.stages.rash-win-stop.mine.py:reward` was")
    assert primary_design(planned) == primary_design(new_prior) != primary_design(new_reward)


@pytest.mark.parametrize("path", sorted((CONFIGS / "studies").iterdir()), ids=lambda path: path.stem)
def test_shipped_plans_pass_a_dry_run(path):
    assert "should detect" in cli("study", path.stem, "--dry-run")
