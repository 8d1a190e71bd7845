import numpy as np
import pytest

from zendo_rl.game.dialects import DIALECTS
from zendo_rl.game.episode import Experiment, Malformed, Submit
from zendo_rl.game.prefix_rules import from_prefix, to_prefix
from zendo_rl.game.prior import benchmark
from zendo_rl.game.rules import RuleError
from zendo_rl.game.space import space_of
from zendo_rl.game.world import BASE_WORLD, ROW_WORLD


def test_a_rule_of_every_family_keeps_its_class_in_prefix_form():
    for cls in {cls.family: cls for cls in benchmark().classes}.values():
        short, space = to_prefix(cls.rule, cls.world), space_of(cls.world)
        assert "(" not in short
        assert np.array_equal(space.evaluate(from_prefix(short, cls.world)), space.evaluate(cls.rule))


def test_a_relation_runs_from_the_outer_piece_to_the_inner():
    assert from_prefix("exists and RED exists smaller", ROW_WORLD) == (
        "(exists x0 (and (= (color x0) RED) (exists x1 (bigger x1 x0))))"
    )


@pytest.mark.parametrize("text", ["", "exists", "RED", "exists RED BLUE", "exists bigger", "not " * 300])
def test_what_is_not_one_rule_is_refused(text):
    with pytest.raises(RuleError):
        from_prefix(text, BASE_WORLD)


def test_terse_reads_what_it_writes():
    terse = DIALECTS["terse"]
    for action in (Experiment((0, 71, 5)), Submit("(= (count x0 (not (= (shape x0) BLOCK))) 2)")):
        assert terse.read(terse.write(action, BASE_WORLD), BASE_WORLD) == action
    assert isinstance(terse.read(terse.write(Experiment((0, 1, 2, 3)), BASE_WORLD), BASE_WORLD), Malformed)
