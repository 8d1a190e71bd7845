"""Memory and work stay bounded as priors and worlds grow."""

import os
import random
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import plain_rules
import pytest

from zendo_rl.errors import UserError
from zendo_rl.game import belief, circuit, evaluate, labels, prior_files
from zendo_rl.game.belief import Catalogue
from zendo_rl.game.overlap import class_key
from zendo_rl.game.prior import benchmark
from zendo_rl.game.prior_files import load_prior
from zendo_rl.game.rules import RuleClass
from zendo_rl.game.space import SceneSpace, space_of
from zendo_rl.game.world import BASE_WORLD, ROW_WORLD, WIDE_WORLD, World

RED = "(exists x (= (color x) RED))"


def peak_megabytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def varied_classes(world, count):
    rng, space = random.Random(0), space_of(world)
    rules = (plain_rules.text(plain_rules.random_rule(rng, world)) for _ in range(count))
    return [RuleClass(r, world, "", "", "") for r in rules if not space.is_constant(space.evaluate(r))]


@pytest.mark.parametrize("world", [BASE_WORLD, ROW_WORLD, WIDE_WORLD], ids=["base", "row", "wide"])
def test_a_circuit_gives_the_labels_and_beliefs_of_a_table(world, monkeypatch):
    classes = varied_classes(world, 200) + [c for c in benchmark().classes if c.world == world][::10]
    table = Catalogue(world, classes, [1.0] * len(classes))
    monkeypatch.setattr(belief, "MAX_TABLE_BYTES", 0)
    monkeypatch.setattr(circuit, "_SHARED_GATES", 500)
    monkeypatch.setattr(circuit, "_WORDS_AT_ONCE", 5000)
    monkeypatch.setattr(labels, "_RECENT_BYTES", 5000)
    wired, space, rng = Catalogue(world, classes, [1.0] * len(classes)), table.space, random.Random(0)
    for scene_count, class_count in [(0, 3), (1, 1), (5, 0), (64, 7), (65, 40), (700, len(classes))]:
        scenes = [space.index(space.draw(space.bits.every, rng)) for _ in range(scene_count)]
        chosen = np.array(rng.choices(range(len(classes)), k=class_count), np.intp)
        assert np.array_equal(wired.labels(scenes), table.labels(scenes))
        assert np.array_equal(wired.labels(scenes, chosen), table.labels(scenes, chosen))
    for position in rng.sample(range(len(classes)), 10):
        truth = space.truth(classes[position].rule)
        evidence = [(s, space.label(truth, s)) for s in (space.draw(space.bits.every, rng) for _ in range(6))]
        for count in range(1, 7):
            alive = wired.belief(evidence[:count]).alive.tolist()
            assert position in alive and alive == table.belief(evidence[:count]).alive.tolist()


def test_a_large_catalogue_keeps_no_bit_for_every_scene():
    rules = [cls.rule for cls in benchmark().classes if cls.world == BASE_WORLD]
    classes = [RuleClass(rule, WIDE_WORLD, "", "", "") for rule in rules]  # 283 MB of labels
    space_of(WIDE_WORLD)
    assert peak_megabytes(lambda: Catalogue(WIDE_WORLD, classes, [1.0] * len(classes))) < 30


def test_one_rule_keeps_a_bounded_number_of_its_parts(monkeypatch):
    world = World((("RED", "BLUE"), ("CONE", "CUBE"), ("SMALL",), ("UP",)), 8, ordered=True)
    count = "(count d (and (= (color a) (color d)) (left_of b d)))"
    rule = f"(exists a (forall b (exists c (and {f'(<= {count} 1) ' * 8} (= (shape c) CONE)))))"
    space = SceneSpace(world)
    truths = []
    assert peak_megabytes(lambda: truths.append(space.evaluate(rule))) > 10
    monkeypatch.setattr(evaluate, "MAX_MEMO_BYTES", 1_000_000)
    assert peak_megabytes(lambda: truths.append(space.evaluate(rule))) < 3
    assert np.array_equal(*truths) and not space.is_constant(truths[0])


def test_comparing_sizes_keeps_no_vector_for_each_pair_of_them():
    world = World((("RED",), ("CONE",), tuple(f"S{size}" for size in range(200)), ("UP",)), 2, ordered=True)
    space, rule = SceneSpace(world), "(exists a (exists b (and (left_of a b) (bigger a b))))"
    assert peak_megabytes(lambda: space.truth(rule)) < 1
    assert np.bitwise_count(space.truth(rule)).sum() == 200 * 199 // 2


def test_a_world_of_too_many_values_is_refused():
    with pytest.raises(UserError, match="too many values"):
        SceneSpace(World((tuple(f"C{n}" for n in range(1900)), ("CONE",), ("SMALL",), ("UP",)), 2))


def test_a_class_has_the_same_key_in_another_process():
    code = (
        "from zendo_rl.game.overlap import class_key; from zendo_rl.game.world import BASE_WORLD as W;"
        f"print(class_key({RED!r}, W, W))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": "1"})
    assert int(printed) == class_key("(not (forall y (not (= (color y) RED))))", BASE_WORLD, BASE_WORLD)


def test_a_prior_may_list_150_000_rules():
    Path("many.txt").write_text(f"{RED}\n" * 150_000)
    assert [cls.rule for cls in load_prior("many.txt").classes] == [RED]


DEEP = f"(exists a (exists b (exists c (exists d (or {'(bigger a d) ' * 48})))))"


@pytest.mark.parametrize(
    ("rule", "count", "cause"), [(RED, 200_001, "at most 200,000 rules"), (DEEP, 3000, "first 2,442 rules")]
)
def test_too_large_a_prior_is_refused_before_any_rule_is_evaluated(rule, count, cause, monkeypatch):
    monkeypatch.setattr(prior_files, "class_key", lambda *_: pytest.fail("evaluated"))
    Path("many.txt").write_text(f"{rule}\n" * count)
    with pytest.raises(UserError, match=cause):
        load_prior("many.txt", WIDE_WORLD)


def test_only_the_bad_rule_of_a_yaml_prior_has_its_line_looked_up(monkeypatch):
    looked_up, line_of = [], prior_files._line_of
    monkeypatch.setattr(prior_files, "_line_of", lambda *args: looked_up.append(args) or line_of(*args))
    Path("p.yaml").write_text("rules:\n" + f"  - {RED}\n" * 300 + "  - (exists x\n     true)\n")
    with pytest.raises(UserError, match="line 302: the rule is constant"):
        load_prior("p.yaml")
    assert len(looked_up) == 1
