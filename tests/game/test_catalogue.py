from collections import Counter
from itertools import combinations
from statistics import fmean, median

import pytest
from support import dev_games, played

from zendo_rl.core.seeding import digest, stream
from zendo_rl.game.dealing import deal
from zendo_rl.game.overlap import ClassSet, class_key
from zendo_rl.game.prior import benchmark
from zendo_rl.game.world import BASE_WORLD, ROW_WORLD, WIDE_WORLD, World

CLASSES = benchmark().classes


def test_counts():
    assert Counter(cls.tier for cls in CLASSES) == {
        "T1": 60,
        "T2": 371,
        "T3": 922,
        "T4": 412,
        "T5": 610,
        "T6": 403,
    }
    for split in ("dev", "sealed"):
        assert list(Counter(cls.tier for cls in CLASSES if cls.split == split).values()) == [
            15,
            30,
            75,
            30,
            50,
            30,
        ]
    assert list(Counter(tier for tier, _ in dict.fromkeys((c.tier, c.family) for c in CLASSES)).values()) == [
        5,
        7,
        10,
        5,
        15,
        7,
    ]
    assert len(dev_games()) == 460


def test_the_classes_splits_and_dev_games_are_frozen():
    """Every published figure depends on these."""
    assert digest(*((c.rule, c.tier, c.family, c.split) for c in CLASSES)) == "670ea6b795001c7f"
    assert digest(*((game.id, game.seed) for game in dev_games())) == "38b00b53b172a97a"


def test_no_class_is_constant_or_stands_twice():
    by_world = {
        world: [c.rule for c in CLASSES if c.world == world] for world in (BASE_WORLD, ROW_WORLD, WIDE_WORLD)
    }
    for world, rules in by_world.items():
        assert len({class_key(rule, world, world) for rule in rules} - {None}) == len(rules)
    for first, second in combinations(by_world, 2):
        known = ClassSet((rule, first) for rule in by_world[first])
        assert not [rule for rule in by_world[second] if known.holds(rule, second)]


def test_overlap_goes_by_class_across_worlds():
    known = ClassSet([("(exists x (= (color x) RED))", BASE_WORLD)])
    other = World((("PINK", "BLUE", "RED"), ("BLOCK",), ("SMALL",), ("FLAT",)), 5)
    assert known.holds("(> (count p (= RED (color p))) 0)", WIDE_WORLD)
    assert known.holds("(not (forall p (not (= (color p) RED))))", other)
    assert not known.holds("(exists p (= (color p) BLUE))", other)
    assert not known.holds("(exists p (= (color p) PINK))", other)


@pytest.mark.parametrize(
    ("tier", "baseline", "alive", "top"),
    [("T1", 0, 250, 0.066), ("T2", 0, 231, 0.063), ("T3", 0.15, 238, 0.095), ("T4", 0, 276, 0.055)],
)
def test_calibration(tier, baseline, alive, top):
    classes, catalogue = [cls for cls in CLASSES if cls.tier == tier], benchmark().catalogue(BASE_WORLD)
    games = [deal(cls, f"fresh-{n}") for n, cls in enumerate(stream("calibration").choices(classes, k=3000))]
    beliefs = [catalogue.belief(game.seeds) for game in games]
    assert fmean(b.chance_of_naming(game.hidden) for b, game in zip(beliefs, games)) == pytest.approx(
        baseline, abs=0.02
    )
    assert median(map(len, beliefs)) == pytest.approx(alive, rel=0.1)
    assert fmean(belief.top for belief in beliefs) == pytest.approx(top, abs=0.01)


def test_the_belief_holds_exactly_the_classes_that_fit():
    catalogue = benchmark().catalogue(BASE_WORLD)
    space = catalogue.space
    for trajectory in played("hasty", dev_games("T3")[:5]):
        for seen, belief in zip(trajectory.observations(), catalogue.beliefs(trajectory), strict=True):
            fitting = [
                position
                for position, cls in enumerate(catalogue.classes)
                if all(space.label(space.truth(cls.rule), scene) == label for scene, label in seen.evidence)
            ]
            assert belief.alive.tolist() == fitting == catalogue.belief(seen.evidence).alive.tolist()


def test_an_empty_belief_is_not_settled():
    belief = benchmark().catalogue(BASE_WORLD).belief([((0,), True), ((0,), False)])
    assert (len(belief), belief.settled, belief.top, belief.likeliest()) == (0, False, 0, [])
