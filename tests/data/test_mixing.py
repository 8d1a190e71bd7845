from pathlib import Path

import pytest
from support import cli, cli_json, lines

from zendo_rl.core.seeding import digest
from zendo_rl.data.curriculum import Curriculum
from zendo_rl.data.mixing import load_mix, split_mix
from zendo_rl.errors import UserError
from zendo_rl.eval.priors import run_prior
from zendo_rl.game.overlap import class_key
from zendo_rl.game.prior import benchmark
from zendo_rl.game.prior_files import load_excluded
from zendo_rl.models.card import Card, by_world
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.rollout.runfile import RunFile
from zendo_rl.train.recipe import load_recipe, recipe_from

T2 = {
    split: [cls.rule for cls in benchmark().classes if (cls.tier, cls.split) == ("T2", split)]
    for split in ("train", "dev", "sealed")
}


def prior(name, rules):
    Path(name).write_text("\n".join(rules))
    return name


def rules_of(source, split):
    return {cls.rule for cls in source.prior.classes if cls.split == split}


def after(source):
    """The card that a stage leaves, and the exclusions that the next one reads from it."""
    trained = by_world((cls.rule, cls.world) for cls in source.prior.classes if cls.split == "train")
    card = Card.model_validate_json(Card(source=source, trained=trained).model_dump_json())
    return {"start": card, "excluded": load_excluded([prior("held.txt", rules_of(source, "held-out"))])}


def test_reserved_and_excluded_classes_stay_out_however_they_are_written():
    disguised = [f"(not (not {rule}))" for rule in (*T2["dev"][:3], *T2["sealed"][:2], T2["train"][50])]
    mix = load_mix(prior("mine.txt", T2["train"][:50] + disguised))
    source = split_mix(mix, excluded=load_excluded([prior("no.txt", T2["train"][50:52])]))
    assert source.describe() == (
        "mine: 45 classes to train on and 5 held out. Left out: 3 dev, 2 sealed and 1 excluded"
    )
    assert rules_of(source, "train") | rules_of(source, "held-out") == set(T2["train"][:50])
    curriculum = Curriculum(source=source.prior)
    assert {cls.rule for cls in curriculum.prior.classes} == rules_of(source, "train")
    assert not any(curriculum.may_submit(cls.rule, cls.world) for cls in source.held_out)


def test_a_class_that_two_priors_list_is_one_class_with_both_weights():
    first, second = T2["train"][:2]
    shares = {prior("a.txt", [first, second]): 1, prior("b.txt", [f"(not (not {first}))"]): 3}
    source = split_mix(load_mix(shares), held_out=0)
    assert [(rule, weight) for rule, *_, weight in source.classes] == [(first, 3.5), (second, 0.5)]


def test_a_later_stage_keeps_the_split_and_never_holds_out_what_was_trained_on():
    mix = load_mix(prior("mine.txt", T2["train"][:50]))
    first = split_mix(mix, held_out=0.2)
    assert split_mix([], **after(first)).classes == first.classes
    assert split_mix(mix, **after(first)).classes == first.classes
    assert split_mix(load_mix("benchmark"), **after(first)) is None
    assert split_mix(mix, held_out=0.5, **after(first)).held_out == first.held_out
    wider = split_mix(load_mix(prior("mine.txt", T2["train"][:100])), held_out=0.2, **after(first))
    assert len(wider.held_out) == 20 and wider.left_out["excluded"] == 0
    assert rules_of(wider, "held-out") & set(T2["train"][:50]) == rules_of(first, "held-out")


def test_a_card_that_records_no_source_passes_none_on():
    card = Card.model_validate({"format": 2})
    assert card.source is None and split_mix([], start=card) is None


def test_unusable_mixes_are_refused():
    Path("other").mkdir()
    with pytest.raises(UserError, match="two priors are named a"):
        load_mix([prior("a.txt", T2["train"][:1]), prior("other/a.txt", T2["train"][:1])])
    with pytest.raises(UserError, match="the benchmark has its own worlds"):
        load_mix("shifted", "T5")
    with pytest.raises(UserError, match="every class of a is dev, sealed or excluded"):
        split_mix(load_mix(prior("a.txt", T2["dev"])))
    with pytest.raises(UserError, match="lower held_out"):
        split_mix(load_mix(prior("a.txt", T2["train"][:1])), held_out=0.9)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"prior": {}}, "prior is empty"),
        ({"prior": {"open": 0}}, r"prior.*greater than 0"),
        ({"world": "T5"}, "world has no effect without prior"),
        ({"held_out": 0.2}, "held_out has no effect without prior"),
        ({"prior": "open", "tiers": ["T2"]}, "tiers has no effect without the benchmark"),
    ],
)
def test_a_recipe_refuses_keys_that_would_do_nothing(keys, cause):
    with pytest.raises(UserError, match=cause):
        recipe_from("r", {"stages": [{"name": "sft"} | keys]}, {})


def test_collected_training_games_follow_the_default_split_and_are_judged_by_it():
    name = prior("mine.txt", T2["train"][:50])
    played = ("--player", "hasty", "--check", "show", "--games", "train", "--first", 20)
    cli("collect", *played, "--prior", name, "--out", "run.jsonl")
    dealt = rules_of(split_mix(load_mix(name)), "train")
    assert {game["rule"] for game in lines("run.jsonl")[1:]} <= dealt
    assert {cls.rule for cls in run_prior(RunFile(Path("run.jsonl"))).classes} == dealt
    assert cli_json("score", "run.jsonl", "--verify")["headline"]["scored"] == 20


def test_the_open_prior_and_the_inducers_classes_are_those_it_was_trained_on():
    stage = load_recipe("inducer", {}).stages["sft"]
    mix, excluded = load_mix(stage.prior), load_excluded(stage.exclude)
    classes, weights = mix[1][0].classes, mix[1][0].weights
    assert len({class_key(cls.rule, cls.world, cls.world) for cls in classes}) == len(classes) == 19_258
    assert (
        digest(*((c.rule, c.family, c.split, round(w, 12)) for c, w in zip(classes, weights)))
        == "3b86bf0a07b99802"
    )
    source = split_mix(mix, stage.tier_weights, excluded, stage.held_out)
    dealt = Curriculum(stage.tier_weights, excluded, source.prior).weights
    assert (len(dealt), len(source.held_out), sum(source.left_out.values())) == (18_975, 588, 963)
    shipped = Checkpoint("inducer").card.source.prior
    assert shipped.classes == source.prior.classes
    assert list(shipped.weights) == pytest.approx(list(source.prior.weights))
