"""Evaluations stay cheap as the number of classes grows."""

import random
import tracemalloc
from fractions import Fraction

import pytest

from zendo_rl.eval import exact
from zendo_rl.eval.compare import Difference, fragility, p_value
from zendo_rl.eval.exact import wilcoxon
from zendo_rl.eval.gamesets import evaluation_games
from zendo_rl.game import dealing


def differences(count, rng, lean=1):
    values = rng.choices([Fraction(n, 2) for n in range(-2, 3)], [1, 2, 3, 2 + lean, 1 + lean], k=count)
    return [Difference("T2", rng.choice("aaaabbc"), value, 2) for value in values]


def test_only_the_games_asked_for_are_dealt(monkeypatch):
    every, dealt, deal = list(evaluation_games("dev", tiers=["T2", "T3"]).games()), [], dealing.deal
    monkeypatch.setattr(dealing, "deal", lambda *args: dealt.append(args) or deal(*args))
    few = evaluation_games("dev", tiers=["T2", "T3"], first=3).games()
    assert few == [g for tier in ("T2", "T3") for g in [g for g in every if g.hidden.tier == tier][:3]]
    assert len(dealt) == 6


def test_fragility_reads_each_class_a_few_times():
    reads = []

    class Watched(Difference):
        @property
        def value(self):
            reads.append(1)
            return self[2]

    found = [Watched(*difference) for difference in differences(1000, random.Random(0))]
    assert fragility(found, 0.05) > 50 and len(reads) < 15 * len(found)


@pytest.mark.parametrize("seed", range(20))
def test_fragility_is_the_first_drop_that_changes_the_verdict(seed):
    rng = random.Random(seed)
    ranked = sorted(differences(rng.randint(15, 40), rng, lean=12), key=lambda d: -d.value)
    verdicts = [p_value(ranked[dropped:]) < 0.3 for dropped in range(len(ranked))]
    assert verdicts[0] and fragility(ranked, 0.3) == [*verdicts, False].index(False)


def test_the_signed_rank_test_of_many_classes_needs_little_memory():
    values = [difference.value for difference in differences(6000, random.Random(0), lean=0)]
    tracemalloc.start()
    wilcoxon(values)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6


def test_the_approximation_agrees_with_the_exact_test_where_it_takes_over(monkeypatch):
    values = [difference.value for difference in differences(1400, random.Random(1), lean=0.1)]
    assert 900 < sum(map(bool, values)) <= exact.MAX_EXACT_RANKS
    expected = wilcoxon(values)
    monkeypatch.setattr(exact, "MAX_EXACT_RANKS", 0)
    assert 0.001 < expected < 0.9 and wilcoxon(values) == pytest.approx(expected, rel=0.02)
