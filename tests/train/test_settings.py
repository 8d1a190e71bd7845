"""Every setting is obeyed or refused."""

import sys
from dataclasses import fields
from pathlib import Path

import pytest
import yaml
from support import cli, cli_error, lines

from zendo_rl.cli.launch import launch
from zendo_rl.errors import UserError
from zendo_rl.files import CONFIGS, read_yaml
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.study.plan import load_plan
from zendo_rl.train.flags import parse_flags
from zendo_rl.train.recipe import load_recipe

RECIPE = """\
tiny: {num_hidden_layers: 1}
tiers: [T2, T3]
wandb: false
sampling: {max_answer_tokens: 2}
dev_first: 1
max_steps: 1
per_device_train_batch_size: 4
stages:
  - {name: sft, data: [{games: 8}]}
  - {name: grpo, start: sft, gradient_accumulation_steps: 2}
"""
PIPELINE = ("pipeline", "--config", "brief.yaml")
ENV = ("--env", f"{Path(__file__).parent.parent / 'guess_number.py'}:GuessNumber")


@pytest.fixture(autouse=True)
def recipe(in_scratch_folder):
    Path("brief.yaml").write_text(RECIPE)


def stages(*flags, more=""):
    Path("brief.yaml").write_text(more + RECIPE)
    return load_recipe("brief.yaml", parse_flags(flags)).stages


def run_grpo_script(monkeypatch, *flags):
    monkeypatch.setattr(sys, "argv", ["grpo.py", "--config", "brief.yaml", *flags])
    launch("grpo")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--resume_from_checkpoint", "earlier"), "the same command resumes"),
        (("--save_strategy", "best"), "save_strategy"),
        (("--eval_steps", 5), "use dev_steps"),
        (("--data", "[{games: 8, reasoning: true}]"), "unless sampling.thinking"),
        (("--data", "[{file: run.jsonl, games: 8}]"), "games has no effect beside file"),
        (("--data", "[{games: 8, tiers: [T4]}]"), "not among the stage's tiers"),
        (("--data", "[{games: 8, tiers: [T2, T9]}]"), "unknown tier"),
        (("--data", "[{games: 8, sampling: {temperature: 1}}]"), "no effect on a scripted player"),
        (("--data", "[{games: 8}]", "--traces", "run.jsonl"), "not both"),
        ((*ENV, "--rewards", "{stop: 1}"), "the reward stop needs Zendo"),
        ((*ENV, "--grpo.exclude", "unseen-pairs"), "exclude has no effect beside env"),
        (("--traces", "run.jsonl", "--sft.tiers", "{T2: 1, T3: 2}"), "tiers has no effect as shares"),
        (("--grpo.model", "other"), "model has no effect beside start"),
        (("--vllm_mode", "server"), "without use_vllm"),
        (("--optimizer", "muon", "--adam_beta1", 0.5), "with optimizer: muon"),
        (("--lr_scheduler_type", "constant", "--warmup_steps", 5), "warmup_steps has no effect"),
        (
            ("--grpo.lr_scheduler_kwargs", "{num_decay_step: 5}", "--lr_scheduler_type", "cosine"),
            "don't suit",
        ),
        (("--grpo.num_generations", 3), "num_generations"),
        (("--learning_rate", "no"), "not yes or no"),
        (("--learning_rate", "-1e-5"), "learning_rate"),
        (("--learning_rate", ".nan"), "learning_rate"),
        (("--seed", "yes"), "not yes or no"),
        (("--tiers", "{T2: yes}"), "not yes or no"),
        (("--rewards", "{win: no}"), "not yes or no"),
        (("--exclude",), "needs a value"),
    ],
    ids=lambda value: " ".join(map(str, value[-2:])) if isinstance(value, tuple) else "",
)
def test_a_setting_that_would_be_ignored_or_misread_is_refused_before_any_work(flags, cause):
    assert cause in cli_error(*PIPELINE, *flags)
    assert not Path("runs").exists()


@pytest.mark.parametrize("kind", ["sft", "grpo"])
def test_every_key_that_we_claim_to_obey_is_one_of_trls(kind):
    from zendo_rl.train.trl_keys import OBEYED, trl_config

    assert OBEYED[kind] <= {field.name for field in fields(trl_config(kind))}


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("studies/*.yaml")), ids=lambda path: path.stem)
def test_shipped_studies_set_nothing_in_vain(path, capsys):
    assert load_plan(path.stem)[0] == path.stem and not capsys.readouterr().err


def test_numbers_read_as_they_are_written():
    Path("numbers.yaml").write_text("a: [1e-5, 5e-1, 1E3, -2.5e+2, 010]\nb: [1:30, 2026-01-01, '1e-5', e5]")
    assert read_yaml(Path("numbers.yaml")) == {
        "a": [0.00001, 0.5, 1000, -250, 10],
        "b": ["1:30", "2026-01-01", "1e-5", "e5"],
    }


def test_a_recipe_copied_from_a_web_page_is_the_same_recipe():
    Path("copied.yaml").write_text(RECIPE.replace(" ", "\N{NO-BREAK SPACE}"), encoding="utf-8")
    assert read_yaml(Path("copied.yaml")) == read_yaml(Path("brief.yaml"))


@pytest.mark.parametrize(
    ("stage", "cause"),
    [
        ("{kind: sft}", "stage 3 needs a name"),
        ("{name: sft}", "stage 3 needs a name"),
        ("{name: warm up, kind: sft}", "stage 3 needs a name"),
        ("{name: more}", "stage more needs a kind"),
        ("{name: more, kind: sft, prior: {open: null}}", "prior.open: Input should be a valid number"),
    ],
)
def test_a_bad_stage_is_named(stage, cause):
    Path("brief.yaml").write_text(f"{RECIPE}  - {stage}")
    assert cause in cli_error(*PIPELINE)


def test_exponents_train_in_any_key():
    schedule = "lr_scheduler_type: cosine_with_min_lr\nlr_scheduler_kwargs: {min_lr: 1e-5}\n"
    Path("brief.yaml").write_text(schedule + "rewards: {win: {weight: 5e-1}}\n" + RECIPE)
    cli(*PIPELINE, "--tiny.rms_norm_eps", "1e-5")
    saved = yaml.safe_load(Path("runs/brief/grpo/config.yaml").read_text())
    assert (saved["lr_scheduler_kwargs"], saved["rewards"]) == ({"min_lr": 1e-5}, {"win": {"weight": 0.5}})
    assert read_yaml(Path("runs/brief/grpo/config.json"))["rms_norm_eps"] == 1e-5


def test_piece_tokens_bring_the_terse_dialect_to_a_new_tiny_model_alone():
    def dialects(**flags):
        return [stage.own_dialect for stage in load_recipe("quickstart", flags).stages.values()]

    assert dialects() == ["terse", None]
    assert dialects(dialect="compact") == ["compact", "compact"]
    assert dialects(model="Qwen/Qwen3.5-2B") == [None, None]


def test_no_is_a_save_strategy():
    assert stages(more="save_strategy: no\n")["sft"].trainer["save_strategy"] == "no"


@pytest.mark.parametrize(
    ("flags", "kept"),
    [
        (("--traces", "run.jsonl", "--tiers", "T3"), {"T3"}),
        (("--data", "[{file: run.jsonl, tiers: [T2, t3]}]"), {"T2", "T3"}),
    ],
)
def test_tiers_pick_a_run_files_games(flags, kept):
    games = ("--games", "train", "--tiers", "T2,T3,T4", "--first", 3)
    cli("collect", "--player", "scientist", *games, "--out", "run.jsonl")
    cli(*PIPELINE, *flags)
    wanted = sum(game["tier"] in kept for game in lines("run.jsonl")[1:])
    assert 0 < Checkpoint("runs/brief/sft").card.games == wanted < len(lines("run.jsonl")) - 1


def test_exclusions_add_up_over_flags_and_levels():
    flags = ("--exclude", "a", "--exclude=b,c", "--exclude", "[a, d]", "--grpo.exclude", "e")
    found = stages(*flags, more="exclude: [z]\n")
    assert (found["sft"].exclude, found["grpo"].exclude) == (list("zabcd"), list("zabcde"))


def test_a_flat_configs_exclusions_add_up_with_flags_and_the_quick_starts(monkeypatch, capsys):
    Path("brief.yaml").write_text("exclude: [unseen-value]\n")
    run_grpo_script(monkeypatch, "--exclude", "withheld-tuning", "--exclude", "withheld-final", "--dry-run")
    shown = capsys.readouterr().out
    assert "exclude:\n- unseen-pairs\n- unseen-value\n- withheld-tuning\n- withheld-final\n" in shown


def test_repeated_traces_add_up_and_another_repeated_flag_is_noted(capsys):
    sft = stages("--traces", "a.jsonl", "--traces", "b.jsonl", "--seed", "1", "--seed", "2")["sft"]
    assert ([source.file for source in sft.data], sft.seed) == (["a.jsonl", "b.jsonl"], 2)
    assert "--seed is given more than once" in capsys.readouterr().err


def test_the_grpo_script_says_that_its_flags_miss_the_stage_made_first(monkeypatch, capsys):
    run_grpo_script(monkeypatch, "--sampling.max_answer_tokens", "3")
    first_line = capsys.readouterr().err.splitlines()[0]
    assert first_line.startswith("note: sampling.max_answer_tokens: for stage grpo only, and not for sft")


def test_the_grpo_script_says_that_a_model_skips_sft(monkeypatch, capsys):
    run_grpo_script(monkeypatch, "--model", "tiny")
    assert capsys.readouterr().err.startswith("note: stage grpo starts from tiny, so stage sft is skipped")
    assert not Path("runs/brief/sft").exists()


def test_a_flag_may_replace_a_top_level_key_in_the_one_stage_that_uses_it():
    assert stages("--sft.model", "some/model", more="model: tiny\n")["sft"].model == "some/model"


def test_a_key_that_a_flag_sets_aside_is_noted(capsys):
    stages(*ENV, more="exclude: [unseen-pairs]\n")
    assert "note: stage grpo: exclude has no effect beside env" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("in_recipe", "in_plan", "cause"),
    [
        ({"seed": 3}, {}, "seed has no effect"),
        ({"report": ["sft"]}, {}, "report has no effect"),
        ({}, {"tiers": ["T2", "T2"]}, "same value twice"),
    ],
)
def test_a_plan_refuses_what_it_would_ignore(in_recipe, in_plan, cause):
    arms = ["sft", "grpo"]
    plan = {"arms": arms, "primary": arms, "flops": 1e9, "seeds": [0, 1], "tiers": ["T2"]} | in_plan
    Path("plan.yaml").write_text(yaml.safe_dump(plan | {"recipe": yaml.safe_load(RECIPE) | in_recipe}))
    with pytest.raises(UserError, match=cause):
        load_plan("plan.yaml")


def test_each_player_gets_its_own_options_and_one_that_none_has_is_refused():
    from zendo_rl.models.tiny import save_tiny

    save_tiny(Path("model"), num_hidden_layers=1)
    options = ("--tiers", "T2", "--first", 1, "--max-answer-tokens", 2, "--priors", "--out", "results")
    assert "no effect on a scripted player" in cli_error("eval", "hasty", "random", *options)
    cli("eval", "hasty", "model", *options)
    headers = [lines(path)[0] for path in Path("results").rglob("*.jsonl")]
    assert {header.get("sampling", {}).get("max_answer_tokens") for header in headers} == {None, 2}
