from fractions import Fraction
from statistics import fmean

import numpy as np
import pytest
import scipy.stats
from support import dev_games, reference

from zendo_rl.eval.compare import Difference, class_differences, fragility, judge, p_value
from zendo_rl.eval.exact import holm, sign_test, wilcoxon
from zendo_rl.eval.intervals import (
    Estimate,
    effective_size,
    korn_graubard,
    mean_of_tiers,
    mover,
    stratified_mean,
    t_interval,
)
from zendo_rl.eval.score import HEADLINE_TIERS, Result, summarise
from zendo_rl.eval.seeds import across_seeds


def _rate(estimate, games, classes):
    return {
        **estimate._asdict(),
        "n_eff": effective_size(estimate, games, classes),
        "ci": korn_graubard(estimate, games, classes),
    }


def _from_summary(tier):
    return _rate(Estimate(tier["estimate"], tier["se"], tier["df"]), tier["scored"], tier["classes"])


def _computed(kind, given):
    if kind == "tier_from_classes":
        return _rate(
            stratified_mean(given["class_means"]),
            given["scored"],
            sum(map(len, given["class_means"].values())),
        )
    if kind == "tier_from_summary":
        return _from_summary(given)
    if kind == "headline_mover":
        tiers = [_from_summary(tier) for tier in given["tiers"].values()]
        mean = mean_of_tiers([Estimate(tier["estimate"], tier["se"], tier["df"]) for tier in tiers])
        return {**mean._asdict(), "ci": mover([(tier["estimate"], tier["ci"]) for tier in tiers])}
    tiers = given["tiers"].values() if kind == "paired_headline" else [given["class_means"]]
    mean = mean_of_tiers([stratified_mean(tier) for tier in tiers])
    return {**mean._asdict(), "ci": t_interval(mean)}


def test_published_intervals():
    published = reference("published-intervals.json")
    assert len(published["cases"]) == 14
    for case in published["cases"]:
        computed = _computed(case["kind"], case["inputs"])
        for name, expected in case["expected"].items():
            assert computed[name] == pytest.approx(expected, abs=published["tolerance"]), (case["kind"], name)


def test_published_paired_tests():
    assert [sign_test(*pair) for pair in ((4, 3), (6, 1), (7, 0))] == pytest.approx([1, 0.125, 0.015625])
    assert (round(sign_test(12, 3), 4), round(sign_test(15, 7), 3)) == (0.0352, 0.134)
    thirds = [Fraction(n, 3) for n in [1] * 9 + [-1] * 7 + [2] * 3 + [3] * 3]
    assert round(wilcoxon(thirds), 4) == 0.0207


def test_wilcoxon_without_ties_is_scipys():
    differences = [1, -2, 3, 4, -5, 6, 7, 8, 9, -10, 11]
    assert wilcoxon([Fraction(d) for d in differences]) == pytest.approx(
        scipy.stats.wilcoxon(differences, method="exact").pvalue
    )


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


def test_a_lone_class_joins_the_smallest_stratum():
    small, large = [0, 1, 0, 1, 1], [0, 0, 0, 1, 0, 0]
    assert stratified_mean({"a": large, "b": small, "c": [1]}) == stratified_mean(
        {"a": large, "b": [*small, 1]}
    )


@pytest.mark.parametrize("truth", [0.03, 0.5, 0.97])
def test_coverage_and_false_alarms_in_simulation(truth):
    rng, games = np.random.default_rng(0), dev_games(*HEADLINE_TIERS)
    classes = np.unique([game.hidden.rule for game in games], return_inverse=True)[1]
    covered, alarms = [], []
    for _ in range(400):
        # Each class has its own win rate, which correlates its games at one half.
        chances = rng.beta(truth, 1 - truth, classes.max() + 1)[classes]
        first, second = (
            [Result.of_class(g.hidden, float(won)) for g, won in zip(games, rng.random(len(games)) < chances)]
            for _ in "ab"
        )
        summary = summarise(first, {})
        covered.append(
            [
                part["ci"][0] <= truth <= part["ci"][1]
                for part in [summary["headline"], *summary["tiers"].values()]
            ]
        )
        alarms.append(p_value(class_differences(list(zip(first, second)), HEADLINE_TIERS)) < 0.05)
    assert np.mean(covered, axis=0).min() >= 0.93
    assert fmean(alarms) <= 0.07


def differences(*values):
    return [Difference("T2", "family", Fraction(value), 1) for value in values]


def test_no_variation_gives_no_interval_and_no_false_certainty():
    about = {"first": "a", "second": "b", "bounds": (0, 1), "unpaired_games": 0}
    same, few, many = (
        judge([(about, found)])[0] for found in (differences(0, 0), differences(1, 1), differences(*[1] * 9))
    )
    assert [found["ci"] for found in (same, few, many)] == [None] * 3
    assert [found["verdict"] for found in (same, few, many)] == ["no measured difference"] * 2 + [
        "b is better"
    ]


def test_fragility_is_the_number_of_classes_that_carry_the_verdict():
    found = differences(*[1] * 8, *[0] * 22)
    dropped = fragility(found, 0.05)
    assert p_value(found[dropped - 1 :]) < 0.05 <= p_value(found[dropped:])


def test_a_studys_interval_counts_the_variation_between_seeds():
    lucky, unlucky = differences(*[1] * 20, *[0] * 10), differences(*[0] * 30)
    assert (
        t_interval(across_seeds([lucky] * 3))[0] > 0 > t_interval(across_seeds([lucky, unlucky, unlucky]))[0]
    )
