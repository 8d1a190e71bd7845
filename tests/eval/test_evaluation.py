from pathlib import Path

from support import cli_error, cli_json, imports, lines, rendered

from zendo_rl.eval.exposure import NEW_WORDS, NO_RECORD, TRAINED, UNSEEN


def test_the_crossover_names_each_scripted_players_flaw():
    results = cli_json("eval", "misnamer", "hasty", "scientist", "--tiers", "T2,T4", "--priors")
    misnamer, hasty, scientist = (player["sets"]["dev"]["parts"][NO_RECORD] for player in results["players"])
    assert misnamer["reading"] == ["experiments well", "names rules badly"]
    assert hasty["reading"][0] == "commits on too little evidence"
    assert hasty["conditions"]["scientist"]["estimate"] == 1
    assert scientist["reading"] == ["experiments well", "wins by experiment, beyond what a prior buys"]


def test_experiments_get_no_credit_where_random_scenes_do_as_well():
    results = cli_json("eval", "scientist", "--tiers", "T2", "--priors", "compositions", "--classes", 30)
    dev, small_prior = (played["parts"][NO_RECORD] for played in results["players"][0]["sets"].values())
    assert dev["conditions"]["seed_only"]["estimate"] < dev["conditions"]["random"]["estimate"] < 0.8
    assert small_prior["conditions"]["random"]["estimate"] > 0.85
    assert dev["reading"][0] == "experiments well"
    assert small_prior["reading"][0] == "no measured gain over random experiments"


def test_eval_says_what_each_checkpoint_was_trained_on(trained):
    trained_rule = lines(trained / "sft" / "traces-1.jsonl")[1]["rule"]
    new = "(and (exists x0 (= (color x0) RED)) (forall x0 (= (size x0) SMALL)))"
    Path("mine.txt").write_text(f"(and {trained_rule} {trained_rule})\n{new}\n(odd (count x0 true))\n")
    Path("fresh.txt").write_text(new)
    results = cli_json(
        "eval", trained / "sft", trained / "grpo", "--tiers", "T2", "--priors", "mine.txt", "fresh.txt"
    )
    for player in results["players"]:
        dev, mine, fresh = player["sets"].values()
        assert [(s["held_out"], s["trained_classes"]) for s in (dev, mine, fresh)] == [
            (True, 0),
            (False, 1),
            (True, 0),
        ]
        assert {part: found["conditions"]["own"]["classes"] for part, found in mine["parts"].items()} == {
            UNSEEN: 1,
            NEW_WORDS: 1,
            TRAINED: 1,
        }
        assert dev["gap"]["trained"]["classes"] == 30
        conditions = dev["parts"][UNSEEN]["conditions"]
        assert conditions["scientist"]["estimate"] > conditions["seeds"]["estimate"] + 0.2
    assert [comparison["set"] for comparison in results["comparisons"]] == ["dev", "mine", "fresh"]
    page = rendered(results["report"])
    assert all(f'id="{name}"' in page for name in ("table-crossover", "figure-transfer", "figure-curves"))
    assert "trained on 1 of these 3 classes" in page and page.count("<polygon") > 5
    assert "% on mine (trained on 1 of these 3 classes)" in page and "% on fresh (held out)" in page


def test_training_code_does_not_import_the_ideal_player():
    loaded = imports("import zendo_rl.cli.launch")
    assert "zendo_rl.rewards.stop" in loaded and "zendo_rl.eval.crossover" not in loaded


def test_scoring_and_http_do_not_import_torch_and_the_game_needs_only_numpy():
    assert "torch" not in imports(
        "import zendo_rl.cli.runs, zendo_rl.cli.playing, zendo_rl.players.hosted.player"
    )
    assert not {"yaml", "pydantic", "scipy"} & imports(
        "import zendo_rl.game.env, zendo_rl.game.prior, zendo_rl.game.dealing"
    )


BRIEF = ("--tiers", "T3", "--first", 20, "--priors")


def test_checks_apply_to_a_players_own_games_and_not_to_the_crossover():
    bare, forced = (
        cli_json("eval", "hasty", *check, *BRIEF)["players"][0]["sets"]["dev"]["parts"][NO_RECORD][
            "conditions"
        ]
        for check in ((), ("--check", "force=16"))
    )
    assert forced["own"]["estimate"] > bare["own"]["estimate"]
    assert all(forced[condition] == bare[condition] for condition in ("scientist", "bayes", "seeds"))


def test_an_earlier_evaluation_is_neither_overwritten_nor_reused_for_changed_code():
    for strategy, wins in (("Bayes", 1), ("Random", 0)):
        Path("mine.py").write_text(f"from zendo_rl.players.baselines import {strategy} as Mine")
        results = cli_json("eval", "mine.py:Mine", *BRIEF)
        assert results["players"][0]["sets"]["dev"]["score"]["headline"]["estimate"] == wins
    assert "earlier evaluation" in cli_error("eval", "hasty", "--out", Path(results["report"]).parent, *BRIEF)
