from dataclasses import replace
from statistics import fmean

import pytest
from support import beliefs_of, dev_games, played

from zendo_rl.core.trajectory import Reply
from zendo_rl.errors import UserError
from zendo_rl.game.dialects import DIALECTS
from zendo_rl.game.episode import Experiment, Malformed, Submit, Turn
from zendo_rl.players.baselines import Bayes
from zendo_rl.players.scientist import Scientist
from zendo_rl.rewards.base import total
from zendo_rl.rewards.simple import consistency, information
from zendo_rl.rewards.stop import StopReward

STOP = StopReward()
GAMES = dev_games("T2", "T3", "T4")[::4]


def judged(trajectory, skill=1):
    """For a model that names the rule with this chance once the evidence has settled."""
    beliefs = beliefs_of(trajectory)
    trajectory.chances = {turn: skill for turn, belief in enumerate(beliefs[:-1]) if belief.settled}
    return STOP(trajectory, beliefs)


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
        return fmean(total(judged(e)) for e in played(policy(decide, experimenter), games))

    best = mean_reward(when_settled)
    assert best > -0.01
    beaten = {name for name, decide in RIVALS.items() if mean_reward(decide) < best - 0.01}
    # Which rule is named is for the win to judge.
    assert RIVALS.keys() - beaten == {"junk once settled", "junk, then the right rule"}


def test_a_malformed_reply_never_beats_a_legal_one_with_the_same_choice():
    for trajectory in played("random", GAMES[:5]) + played("fallible", GAMES[:10]):
        beliefs = beliefs_of(trajectory)
        for number in range(len(trajectory.turns) - 1):

            def reward(said, ruled, trajectory=trajectory, beliefs=beliefs, number=number):
                turns = [*trajectory.turns[:number], Turn(Reply(said), ruled), trajectory.turns[-1]]
                return sum(part[number] for part in STOP(replace(trajectory, turns=turns), beliefs)[:2])

            assert reward(Malformed("?"), Malformed("?")) < reward(Experiment((0,)), Experiment((0,)))
            assert reward(Submit("("), Malformed("?")) < reward(Submit("true"), Submit("true"))


def test_a_model_that_cannot_name_the_rule_gains_nothing_by_delay():
    """Charging each wrong submission, or nothing for not playing, taught models never to submit."""
    junk = policy(lambda _, belief: Submit("true") if belief.settled else None)
    for game in GAMES[:10]:
        (submits,), (stalls,) = played(junk, [game]), played(policy(lambda *_: None), [game])
        parting = submits.first_submission
        assert judged(submits, skill=0).choice[parting] == 0 > judged(stalls, skill=0).choice[parting]


def test_at_the_last_chance_even_a_blind_submission_beats_forfeiting():
    (submits,) = played(policy(RIVALS["repeat, then submit at the last moment"]), GAMES[:1])
    (stalls,) = played(policy(RIVALS["repeat one experiment"]), GAMES[:1])
    assert judged(submits).choice[-1] == pytest.approx(judged(stalls).choice[-1] + 1)


def test_waiting_weight_scales_only_going_on_from_settled_evidence():
    def guesses_then_dawdles(seen, _):
        return Submit("true") if not seen.turns else "guess" if seen.spare_experiments < 2 else None

    (trajectory,) = played(policy(guesses_then_dawdles), GAMES[:1])
    early, *plain = judged(trajectory).choice
    weighted = StopReward(waiting_weight=20)(trajectory, beliefs_of(trajectory)).choice
    assert early < 0 and min(plain) < 0
    assert weighted == pytest.approx([early, *(20 * value for value in plain)])


@pytest.mark.parametrize("dialect", ["compact", "terse"])
def test_a_rule_that_does_not_parse_was_still_a_choice_to_submit(dialect):
    env = GAMES[0].start()
    for text in ("submit and (", "["):
        env.step(Reply(DIALECTS[dialect].read(text, GAMES[0].hidden.world)))
    found = judged(trajectory := env.trajectory())
    assert found.choice == [beliefs_of(trajectory)[0].top - 1, 0] and found.content == [-1, -1]


def test_a_lucky_guess_earns_nothing():
    lucky = [trajectory for trajectory in played("seed-only", dev_games("T3")) if trajectory.won]
    assert len(lucky) > 10
    for trajectory in lucky:
        assert total(judged(trajectory)) == pytest.approx(beliefs_of(trajectory)[0].top - 1)


def test_an_option_of_the_released_reward_is_kept_or_refused_by_name():
    assert StopReward.parse({"settled": 0.9}).certain == 0.9
    with pytest.raises(UserError, match="remove second_submission"):
        StopReward.parse({"second_submission": 0.25})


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
