"""Budget, prices and submissions belong to the game, from the prompt to the comparison."""

import json
import random
from dataclasses import replace
from pathlib import Path

import pytest
from support import cli, cli_error, cli_json, dev_games, lines, played, write_lines

from zendo_rl.core.chat import ChatFormat
from zendo_rl.errors import UserError
from zendo_rl.game.dialects import DIALECTS
from zendo_rl.game.dialects.base import conversation
from zendo_rl.game.prompter import ZendoPrompter
from zendo_rl.game.settings import STANDARD, GameSettings
from zendo_rl.players.strategies import STRATEGIES

ODD = GameSettings(budget=17, submissions=4, experiment_cost=2, submission_cost=5, malformed_cost=7)
ODD_FLAGS = [word for key, value in ODD._asdict().items() for word in (f"--{key.replace('_', '-')}", value)]


def collect(out, *more, player="hasty"):
    cli("collect", "--player", player, "--tiers", "T3", "--first", 12, "--out", out, *more)
    return Path(out)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_scripted_player_lives_within_any_settings(strategy):
    rng = random.Random(strategy)
    for game in dev_games("T2")[:12]:
        prices = rng.randint(1, 3), rng.randint(0, 4), rng.randint(1, 3)
        settings = GameSettings(rng.randint(4, 25), rng.randint(1, 4), *prices)
        (trajectory,) = played(strategy, [replace(game, settings=settings)])
        kinds = [turn.action.kind for turn in trajectory.turns]
        spent = sum(map(dict(zip(("experiment", "submit", "malformed"), prices)).get, kinds))
        left = settings.submissions - kinds.count("submit")
        assert spent <= settings.budget and left >= 0 and kinds[-1] == "submit"
        assert trajectory.won or not left or settings.budget - spent < settings.submission_cost


@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_prompt_states_them(dialect):
    seen = replace(dev_games("T2")[0], settings=ODD).start().observe()
    system, user = (message["content"] for message in conversation(DIALECTS[dialect], seen))
    stated = "budget is 17", "experiment costs 2", "submission costs 5, and you have 4", "reply costs 7"
    assert all(text in system for text in stated)
    if dialect == "json":
        state = json.loads(user)
        assert (state["budget_remaining"], state["submissions_remaining"]) == (17, 4)
        assert state["costs"] == {"BUILD_EXPERIMENT": 2, "SUBMIT_FOR_REVIEW": 5}


def test_brief_instructions_state_what_is_changed():
    from zendo_rl.models.tiny import tiny_parts

    chat, game = ChatFormat(tiny_parts("qwen3")[0]), dev_games("T2")[0]
    prompter = ZendoPrompter(chat, DIALECTS["compact"], instructions=False)
    tight = replace(game, settings=GameSettings(budget=16))
    texts = [chat.decode(prompter.prompt(one.start().observe()).ids) for one in (game, tight)]
    assert ["budget 16" in text for text in texts] == [False, True]


def test_a_run_records_them_and_is_verified_under_them():
    run = collect("odd.jsonl", *ODD_FLAGS, "--check", "send-back", "--check", "force=2", "--check", "remind")
    header, *games = lines(run)
    assert header["game_settings"] == ODD._asdict()
    assert cli_json("score", run, "--verify")["verified"] == 12 and "budget 17" in cli("score", run)
    write_lines(run, [header | {"game_settings": STANDARD._asdict()}, *games])
    assert "odd.jsonl, game" in cli_error("score", run, "--verify")


def test_a_tight_budget_deals_the_same_games_and_is_never_paired_with_another():
    usual, tight = (
        collect("usual.jsonl", player="bayes"),
        collect("tight.jsonl", "--budget", 5, player="bayes"),
    )
    assert [game["id"] for game in lines(usual)[1:]] == [game["id"] for game in lines(tight)[1:]]
    assert max(len(game["turns"]) for game in lines(tight)[1:]) == 3
    assert "game settings (budget was 30, now 5)" in cli_error("compare", usual, tight)
    assert "budget was 5, now 30" in cli_error(
        "collect", "--player", "bayes", "--tiers", "T3", "--first", 12, "--out", tight
    )
    assert cli_json("compare", tight, collect("hasty.jsonl", "--budget", 5))["comparisons"][0]["games"] == 12


def test_a_run_file_that_names_no_settings_has_the_standard_ones():
    header, *games = lines(run := collect("old.jsonl"))
    del header["game_settings"]
    write_lines(run, [header, *games[:5]])
    assert lines(collect(run))[1:] == games
    assert cli_json("compare", run, collect("new.jsonl", player="bayes"))["comparisons"][0]["games"] == 12


def test_eval_plays_every_set_and_the_crossover_under_them():
    small = "--tiers", "T2", "--first", 4, "--priors", "unseen-pairs", "--classes", 2
    (player,) = cli_json("eval", "scientist", *small, "--budget", 3, "--out", "eval")["players"]
    for one in player["sets"].values():
        assert one["score"]["changed_settings"] == "budget 3" and one["behaviour"]["experiments"] == 0
        (part,) = one["parts"].values()
        assert part["conditions"]["ideal"]["estimate"] == part["conditions"]["seed_only"]["estimate"]


@pytest.mark.parametrize("flag", ["--budget=2", "--budget=1001", "--submissions=0", "--malformed-cost=0"])
def test_a_game_that_cannot_be_won_or_never_ends_is_refused(flag):
    assert flag[2:8] in cli_error("collect", "--player", "hasty", "--out", "run.jsonl", flag)
    assert not Path("run.jsonl").exists()


RECIPE = {
    "tiny": {"num_hidden_layers": 1},
    "tiers": ["T2"],
    "wandb": False,
    "dev_first": 2,
    "max_steps": 1,
    "sampling": {"max_answer_tokens": 2},
}


def pipeline(*stages, **keys):
    Path("recipe.yaml").write_text(json.dumps(RECIPE | keys | {"stages": stages}))
    return "pipeline", "--config", "recipe.yaml", "--out", "out"


def test_a_recipe_trains_and_is_scored_under_them():
    Path("turns.py").write_text("count = lambda trajectory, beliefs: len(trajectory.turns)")
    sft = {"name": "sft", "data": [{"games": 6}]}
    grpo = {"name": "grpo", "start": "sft", "rewards": {"turns.py:count": 1}, "logging_steps": 1}
    command = pipeline(sft, grpo, budget=6, submissions=1)
    cli(*command)
    for run in ("sft/traces-1.jsonl", "sft.dev.jsonl", "grpo.dev.jsonl"):
        header, *games = lines(Path("out", run))
        assert header["game_settings"] == GameSettings(6, 1)._asdict()
        assert {len(game["turns"]) for game in games} == {4}
    assert lines("out/grpo/metrics.jsonl")[0]["rewards/turns.py:count"] == 4
    assert "budget was 6, now 9" in cli_error(*command, "--budget", 9)


def test_traces_of_other_settings_are_refused():
    run = collect("run.jsonl", "--games", "train", "--budget", 9)
    assert "differ in game settings" in cli_error(
        *pipeline({"name": "sft", "data": [{"file": str(run)}]}, tiers=["T3"])
    )


def test_a_study_takes_them_and_holds_its_arms_to_the_same():
    from zendo_rl.study.plan import load_plan

    def plan(own, **keys):
        stages = [{"name": "a", "kind": "sft"}, {"name": "b", "kind": "sft", **own}]
        design = {"arms": ["a", "b"], "primary": ["a", "b"], "flops": 1e9, "seeds": [0, 1], "tiers": ["T2"]}
        Path("plan.yaml").write_text(json.dumps({"recipe": {"stages": stages}, **design, **keys}))
        return load_plan("plan.yaml")[1]

    tight = plan({}, budget=16)
    assert tight.game_settings.budget == tight.recipe_for(0).stages["a"].budget == 16
    with pytest.raises(UserError, match="same game settings"):
        plan({"budget": 16})


def test_a_stage_from_before_there_were_settings_is_the_same_stage(capsys):
    cli(*(command := pipeline({"name": "sft", "data": [{"games": 2}]}, sampling={"max_answer_tokens": 1})))
    config = Path("out/sft/config.yaml")
    kept = [line for line in config.read_text().splitlines() if not line.startswith(GameSettings._fields)]
    config.write_text("\n".join(kept))
    cli(*command)
    assert "budget:" not in config.read_text().split() and "sft: already trained" in capsys.readouterr().err
