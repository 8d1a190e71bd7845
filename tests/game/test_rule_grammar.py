from collections import Counter
from pathlib import Path

import pytest
import yaml
from support import cli_error

from zendo_rl.game import rule_grammar
from zendo_rl.game.overlap import ClassSet, class_key
from zendo_rl.game.prior_files import load_prior
from zendo_rl.game.world import BASE_WORLD, ROW_WORLD

SOME = "(exists x (= (color x) <color>))"


def write(symbols=None, **families):
    families = {name: f if isinstance(f, dict) else {"rules": [f]} for name, f in families.items()}
    grammar = {"symbols": symbols or {}, "families": families}
    Path("g.yaml").write_text(yaml.safe_dump({"grammar": grammar}, sort_keys=False))
    return "g.yaml"


def test_symbols_expand_and_a_family_shares_its_weight():
    pairs = {"weight": 3, "rules": ["(and <2 some>)"]}
    prior = load_prior(write({"some": [SOME]}, one="<some>", two=pairs))
    assert Counter(zip((cls.family for cls in prior.classes), prior.weights)) == {
        ("one", 1 / 4): 4,
        ("two", 3 / 6): 6,
    }
    assert prior.classes[4].rule == "(and (exists x (= (color x) RED)) (exists x (= (color x) BLUE)))"


def test_the_shortest_rule_names_a_class_and_constants_are_dropped():
    prior = load_prior(write({"some": [SOME]}, long="(not (not <some>))", none="(and <4 some>)", short=SOME))
    assert [cls.family for cls in prior.classes] == ["short"] * 4


def test_a_sample_is_fixed_and_an_ordered_family_needs_an_ordered_world():
    row = {"ordered": True, "rules": ["(exists x (exists y (and (left_of x y) (bigger x y))))"]}
    name = write(few={"sample": 2, "rules": [SOME]}, row=row)
    plain, ordered = load_prior(name).classes, load_prior(name, ROW_WORLD).classes
    assert [cls.family for cls in ordered] == ["few", "few", "row"]
    assert [cls.rule for cls in plain] == [cls.rule for cls in ordered[:2]]


def test_comparisons_are_not_taken_for_symbols():
    rule = "(and (< 1 (count x true)) (> 3 (count x true)) (<= <n> (count x (= (size x) SMALL))))"
    assert len(load_prior(write({"n": [1, 2]}, f=rule)).classes) == 2


DOUBLING = {"s0": ["true"]} | {f"s{n}": [f"(and <s{n - 1}> <s{n - 1}>)"] for n in range(1, 60)}
MANY = {"a": ["<color><color><color><color>"], "b": ["<a><a>"]}


@pytest.mark.parametrize(
    ("symbols", "families", "cause"),
    [
        ({}, {"f": "<nothing>"}, "family f: <nothing> is not an attribute"),
        ({"loop": ["(not <loop>)"]}, {"f": "<loop>"}, "symbol loop: <loop> is not"),
        ({}, {"f": "(exists x (= (color x) <Color>))"}, "<Color> is not a symbol"),
        ({"color": ["RED"]}, {"f": SOME}, "not an attribute's"),
        ({"empty": []}, {"f": SOME}, "symbols.empty"),
        ({}, {"f": {"weight": 0, "rules": [SOME]}}, "families.f.weight"),
        (MANY, {"f": "<b><b>"}, "family f: it has over 300,000 expansions"),
        (MANY, dict.fromkeys("fghi", "<b>"), "262,144 rules, and the limit is 200,000"),
        (MANY | {f"c{n}": ["<b>" + " " * 999] for n in range(9)}, {"f": SOME}, "characters in all"),
        (DOUBLING, {"f": "<s59>"}, "grow to over 20,000 characters"),
    ],
)
def test_a_bad_grammar_is_refused_before_anything_is_expanded(symbols, families, cause, monkeypatch):
    monkeypatch.setattr(rule_grammar, "_expand", lambda *_: pytest.fail("expanded"))
    assert cause in cli_error("rules", "--prior", write(symbols, **families))


def test_a_bad_expansion_is_named_with_its_family():
    error = cli_error("rules", "--prior", write(f="(exists x (= (shape x) <color>))"))
    assert error.endswith("family f, (exists x (= (shape x) RED)): a shape can't equal a color")


def test_a_template_with_an_empty_slot_expands_no_other():
    assert "holds no rule" in cli_error("rules", "--prior", write(MANY, f="<9 b> <5 color>"))


def test_a_class_of_a_row_is_found_from_an_unordered_world():
    red = "(exists x (= (color x) RED))"
    leftmost = "(exists x (and (= (color x) RED) (not (exists y (left_of y x)))))"
    # The two agree on sorted scenes, where a red piece comes first if there is one.
    assert class_key(leftmost, ROW_WORLD, BASE_WORLD) == class_key(red, BASE_WORLD, BASE_WORLD)
    assert not ClassSet([(leftmost, ROW_WORLD)]).holds(red, BASE_WORLD)
    assert ClassSet([(f"(not (not {red}))", ROW_WORLD)]).holds(red, BASE_WORLD)
