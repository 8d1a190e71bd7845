import random
import re
from statistics import fmean, median

import pytest
from support import beliefs_of, dev_games, played, training_games

from zendo_rl.core.trajectory import Reply
from zendo_rl.game.env import ZendoEnv
from zendo_rl.game.prior import TIERS, benchmark
from zendo_rl.game.world import ATTRIBUTES
from zendo_rl.players.scientist import Scientist


@pytest.mark.parametrize("player", ["scientist", "padded", "bayes"])
def test_teachers_win_every_tier(player):
    for tier in TIERS:
        assert fmean(trajectory.won for trajectory in played(player, dev_games(tier))) >= 0.99


def test_the_scientists_procedure_settles_the_rule_without_the_belief():
    """Otherwise its student would have to imitate moves that the transcript doesn't explain."""
    for trajectory in played("scientist", training_games(600, *TIERS)):
        scientist = Scientist(benchmark(), random.Random(0))
        steps = [scientist.next_step(seen) for seen in trajectory.observations()[:-1]]
        assert steps == [turn.action.scene for turn in trajectory.turns[:-1]] + [None]


@pytest.mark.parametrize("starter", ["random", "bayes", "hasty"])
def test_the_scientist_continues_any_transcript(starter):
    wins = []
    for trajectory in played(starter, dev_games()[::5]):
        env, scientist = ZendoEnv(trajectory.game), Scientist(benchmark(), random.Random(0))
        for turn in trajectory.turns[:-1][:4]:
            env.step(turn.reply)
        while not env.outcome:
            env.step(Reply(scientist(env.observe())))
        wins.append(env.outcome == "win")
    assert fmean(wins) > 0.95


def test_baselines_behave_as_named():
    games = dev_games("T2", "T3", "T4")
    hasty, seed_only = played("hasty", games), played("seed-only", games)
    assert median(trajectory.first_submission for trajectory in hasty) == 2
    assert fmean(trajectory.won for trajectory in played("random", games)) < 0.02
    assert all(
        trajectory.first_submission == 0 and trajectory.won == trajectory.turns[0].won
        for trajectory in seed_only
    )
    expected = fmean(
        beliefs_of(trajectory)[0].chance_of_naming(trajectory.game.hidden) for trajectory in seed_only
    )
    assert fmean(trajectory.won for trajectory in seed_only) == pytest.approx(expected, abs=0.02)


def test_the_fallible_teacher_recovers_from_a_wrong_rule():
    for trajectory in played("fallible", dev_games("T2")):
        assert [turn.won for turn in trajectory.turns if turn.action.kind == "submit"] == [False, True]
    assert any(
        turn.action.kind == "malformed" for e in played("fallible", dev_games("T2")) for turn in e.turns
    )


def test_the_padded_teacher_gives_each_attribute_a_place():
    for trajectory in played("padded", dev_games("T1", "T2", "T3", "T4")):
        places = re.findall(r"color|shape|size|orientation|true|false", trajectory.turns[-1].action.rule)
        assert all(word in (name, "true", "false") for word, name in zip(places, ATTRIBUTES, strict=True))


def test_reasons_name_the_change():
    (trajectory,) = played("scientist", dev_games("T2")[:1], explains=True)
    assert all(turn.reply.reasoning for turn in trajectory.turns)
    assert any("make the color" in turn.reply.reasoning for turn in trajectory.turns)
