from collections import defaultdict
from functools import cache

import numpy as np
import pytest
from support import played

from zendo_rl.core.chat import ChatFormat
from zendo_rl.core.trees import Tree, batch_of, packed, padded
from zendo_rl.data.advised import Annotator
from zendo_rl.data.adviser import ALIVE, Adviser
from zendo_rl.data.curriculum import Curriculum
from zendo_rl.data.variants import renamed, shuffled
from zendo_rl.game.dialects import DIALECTS
from zendo_rl.game.episode import Example
from zendo_rl.game.prefix_rules import from_prefix
from zendo_rl.game.prior import Prior, benchmark
from zendo_rl.game.prompter import ZendoPrompter
from zendo_rl.game.rules import RuleClass
from zendo_rl.game.space import space_of
from zendo_rl.game.world import BASE_WORLD
from zendo_rl.models.tiny import tiny_tokenizer
from zendo_rl.train.stage_settings import Distil

SPACE = space_of(BASE_WORLD)


@cache
def curriculum():
    return Curriculum({"T1": 1, "T2": 1, "T3": 1})


@cache
def adviser():
    return Adviser(curriculum().dealt.catalogue(BASE_WORLD))


@cache
def games():
    dealt = curriculum().games("advice")
    return [game for player in ("bayes", "random") for game in played(player, [dealt[n] for n in range(12)])]


def piece(words):
    return BASE_WORLD.piece(words.split())


def test_a_small_belief_is_exact_and_a_sampled_one_unbiased():
    rng, catalogue = np.random.default_rng(0), adviser().catalogue
    evidence = games()[0].evidence
    beliefs, exact = adviser().beliefs(evidence, rng), catalogue.belief(evidence[:-2])
    found = {c: p for c, p in zip(beliefs.classes_DK[-3], beliefs.posterior_DK[-3]) if p}
    assert found == pytest.approx(dict(zip(exact.alive, exact.posterior)), abs=1e-6)

    seeds, scene = evidence[:2], evidence[2].scene
    exact = catalogue.belief(seeds)
    assert len(exact) > ALIVE
    chance = catalogue.labels([SPACE.index(scene)], exact.alive)[0] @ exact.posterior
    draws = [adviser().chances(adviser().beliefs(seeds, rng), np.array([0]), [scene]) for _ in range(300)]
    assert np.mean(draws) == pytest.approx(chance, abs=0.03)


def test_it_asks_what_parts_the_last_two_classes_and_then_stops():
    rules = [from_prefix(rule, BASE_WORLD) for rule in (">=2 RED", ">=2 and RED FLAT")]
    prior = Prior("two", [RuleClass(rule, BASE_WORLD, "", "", "train") for rule in rules])
    teacher = Adviser(prior.catalogue(BASE_WORLD))
    flat, upright = piece("RED BLOCK SMALL FLAT"), piece("RED BLOCK SMALL UPRIGHT")
    evidence = [Example((flat, flat), True), Example((flat,), False), Example((upright, upright), True)]
    beliefs = teacher.beliefs(evidence, np.random.default_rng(0))
    first, second, end = teacher.next_pieces(beliefs, np.zeros(3, int), [(), (upright,), (upright, upright)])
    red = np.array([BASE_WORLD.words(p)[0] == "RED" for p in range(BASE_WORLD.piece_count)])
    assert first[:-1][red].sum() > 0.9 and first[-1] == 0  # though no single piece tells anything
    assert second[:-1][red].sum() > 0.9
    assert end[-1] > 0.7
    assert beliefs.stop_D[0] < 0.05 < 0.5 < beliefs.stop_D[1]


def test_soft_targets_follow_the_options_that_agree_with_the_path():
    tree = Tree([9, 1, 2])
    options = padded([[1, 2], [1, 3], [4]])
    tree.teach("x", np.array([1]), options[:1], options[None], np.array([[0.1, 0.3, 0.6]]))
    taught = defaultdict(float)
    for at, token, share in zip(*tree.targets["x"][0]):
        taught[at, token] += share
    assert taught == pytest.approx({(0, 1): 0.4, (0, 4): 0.6, (1, 2): 0.25, (1, 3): 0.75})


def sequences(batch):
    """For each token of a batch, the ids that it sees."""
    visible = np.unpackbits(batch["visible"], axis=-1, count=batch["ids"].shape[1]).astype(bool)
    seen = [ids[sees].tolist() for ids, row in zip(batch["ids"], visible) for sees in row]
    assert [len(ids) - 1 for ids in seen] == batch["position_ids"].ravel().tolist()
    return seen


@pytest.mark.parametrize("piece_tokens", [True, False])
def test_targets_are_true_and_name_only_training_classes(piece_tokens):
    chat, terse = ChatFormat(tiny_tokenizer(piece_tokens)), DIALECTS["terse"]
    annotator = Annotator(adviser(), ZendoPrompter(chat, terse), Distil(), curriculum().may_submit)
    rng, width = np.random.default_rng(0), 200 if piece_tokens else 1500
    trees = [tree for game in games()[:6] for tree in annotator.trees(game, width, rng, with_choices=True)]
    batch = batch_of(packed(trees, width), width)
    seen = sequences(batch)

    for at, token, _ in zip(*batch["targets"]["check"]):
        rule, scene = chat.decode(seen[at]).removeprefix("check ").split(":")
        label = SPACE.label(SPACE.truth(from_prefix(rule, BASE_WORLD)), terse.read(scene, BASE_WORLD).scene)
        assert chat.decode([token]) == ("yes" if label else "no")

    named = {
        from_prefix(chat.decode(seen[at]).rpartition("submit")[2], BASE_WORLD)
        for at, token, _ in zip(*batch["targets"]["naming"])
        if token == chat.end_of_turn
    }
    splits = {cls.rule: cls.split for cls in benchmark().classes}
    assert {splits[rule] for rule in named} == {"train"}
    assert named >= {game.game.hidden.rule for game in games()[:6]}


def test_a_trunk_is_the_context_that_play_builds():
    prompter = ZendoPrompter(ChatFormat(tiny_tokenizer(piece_tokens=True)), DIALECTS["terse"])
    annotator = Annotator(adviser(), prompter, Distil(), curriculum().may_submit)
    for game in games():
        tree = next(annotator.trees(game, 200, np.random.default_rng(0), with_choices=True))
        assert tree.ids[: tree.trunk_length] == prompter.prompt(game.observations()[-2]).ids


def test_variants_are_true_games_on_training_classes():
    rng, training = np.random.default_rng(0), adviser().catalogue.positions
    variants = [(game, shuffled(renamed(game, training, rng), rng)) for game in games() for _ in range(5)]
    for _, variant in variants:
        assert curriculum().may_hide(variant.game.hidden)
        assert not SPACE.contradicted(variant.game.hidden.rule, variant.evidence)
    assert sum(game.game.hidden != variant.game.hidden for game, variant in variants) > len(variants) / 2
