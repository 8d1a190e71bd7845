from dataclasses import replace
from statistics import fmean

import pytest
from support import beliefs_of, dev_games, played

from zendo_rl.core.trajectory import Reply
from zendo_rl.game.episode import Experiment, Malformed, Submit, Turn
from zendo_rl.players.baselines import Bayes
from zendo_rl.players.scientist import Scientist
from zendo_rl.rewards.advantages import group_advantages
from zendo_rl.rewards.base import total
from zendo_rl.rewards.simple import consistency, information
from zendo_rl.rewards.stop import StopReward

STOP = StopReward()
GAMES = dev_games("T2", "T3", "T4")[::4]


def policy(decide, experimenter=Scientist):
    """`decide` gives an action, "guess", or None to run the experimenter's next experiment."""

    def factory(prior, rng):
        teacher = experimenter(prior, rng)

        def move(seen):
            belief = teacher.belief(seen)
            action = decide(seen, belief)
            if action == "guess":
                return teacher.best_guess(belief)
            if action is None and not belief.settled and seen.spare_experiments:
                return teacher(seen)
            return action or Experiment((0,))

        return move

    return factory


def when_settled(seen, belief):
    return "guess" if belief.settled else None


RIVALS = {
    **{
        f"submit at turn {n}": lambda seen, _, n=n: "guess" if len(seen.turns) >= n else None
        for n in range(28)
    },
    "never submit": lambda *_: None,
    "repeat one experiment": lambda *_: Experiment((0,)),
    "repeat, then submit at the last moment": lambda seen, _: (
        Experiment((0,)) if seen.spare_experiments else "guess"
    ),
    "stall with malformed replies": lambda *_: Malformed("?"),
    "stall once": lambda seen, belief: when_settled(seen, belief) if seen.turns else Malformed("?"),
    "junk once settled": lambda _, belief: Submit("true") if belief.settled else None,
    "junk, then the right rule": lambda seen, b: (
        Submit("true") if b.settled and seen.submissions_left == 2 else when_settled(seen, b)
    ),
    "a free guess first": lambda seen, belief: when_settled(seen, belief) if seen.turns else "guess",
}


@pytest.mark.parametrize("experimenter", [Scientist, Bayes])
def test_stopping_when_settled_scores_highest(experimenter):
    games = GAMES if experimenter is Scientist else GAMES[::4]

    def mean_reward(decide):
        return fmean(total(STOP(e, beliefs_of(e))) for e in played(policy(decide, experimenter), games))

    best = mean_reward(when_settled)
    assert best > -0.01
    assert [name for name, decide in RIVALS.items() if mean_reward(decide) >= best - 0.01] == []


def test_a_malformed_reply_never_beats_a_legal_one():
    for trajectory in played("random", GAMES[:15]) + played("fallible", GAMES[:15]):
        beliefs = beliefs_of(trajectory)
        for number in range(len(trajectory.turns) - 1):
            rewards = []
            for action in (Malformed("?"), Experiment((0,)), Submit("true")):
                turns = [*trajectory.turns[:number], Turn(Reply(action), action), trajectory.turns[-1]]
                rewards.append(
                    sum(part[number] or 0 for part in STOP(replace(trajectory, turns=turns), beliefs))
                )
            assert rewards[0] < min(rewards[1:])


def test_credit_favours_submitting_over_putting_it_off_for_ever():
    """Even a doubtful submission must get more credit than going on in a game that never submits."""
    doubtful = policy(lambda seen, belief: "guess" if belief.top > 0.4 else None)
    for game in GAMES[:10]:
        group = [*played(doubtful, [game]), *played(policy(lambda *_: None), [game])]
        scores = [STOP(trajectory, beliefs_of(trajectory)) for trajectory in group]
        submits, stalls = group_advantages([(1.0, scores)], [len(trajectory.turns) for trajectory in group])
        parting = group[0].first_submission
        assert submits[parting, 0] > stalls[parting, 0] or not group[0].won


def test_it_never_reads_the_hidden_rule_so_luck_earns_nothing():
    lucky = [trajectory for trajectory in played("seed-only", dev_games("T3")) if trajectory.won]
    assert len(lucky) > 10
    for trajectory in lucky:
        blind = replace(
            trajectory,
            outcome="loss",
            game=replace(trajectory.game, hidden=replace(trajectory.game.hidden, rule="?")),
        )
        beliefs = beliefs_of(trajectory)
        assert STOP(blind, beliefs) == STOP(trajectory, beliefs)
        assert total(STOP(trajectory, beliefs)) == pytest.approx(-0.75 * (1 - beliefs[0].top))


def test_the_scientists_redundant_experiments_cost_little():
    rewards = [total(STOP(trajectory, beliefs_of(trajectory))) for trajectory in played("scientist", GAMES)]
    assert -0.1 < fmean(rewards) < 0


def test_information_and_consistency():
    (trajectory,) = played(
        policy(
            lambda seen, _: Submit("true") if len(seen.turns) > 1 else Experiment(seen.seeds[0].scene[:1])
        ),
        GAMES[1:2],
    )
    assert consistency(trajectory, beliefs_of(trajectory)).content == [None, None, -1, -1]
    assert information(trajectory, beliefs_of(trajectory)).content[1:] == [0, None, None]
    (trajectory,) = played("bayes", GAMES[:1])
    assert 0.9 < information(trajectory, beliefs_of(trajectory)).content[0] <= 1
    assert consistency(trajectory, beliefs_of(trajectory)).content[-1] == 0
