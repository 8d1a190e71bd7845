import random

import pytest
from support import Talker, dev_games

from zendo_rl.game.episode import Malformed, Observation
from zendo_rl.game.records import trajectory_to_json
from zendo_rl.game.space import space_of
from zendo_rl.rollout.collector import play

GAME = dev_games("T2")[0]
EXPERIMENT = "test RED WEDGE SMALL FLAT"


def game_of(*replies):
    (trajectory,) = play([GAME], Talker(lambda seen, _: replies[min(len(seen.turns), len(replies) - 1)]))
    return trajectory


def test_an_equivalent_rule_wins_however_it_is_written():
    assert game_of(f"submit (not (implies {GAME.hidden.rule} false))").won


def test_two_wrong_submissions_lose_and_each_gets_a_true_counterexample():
    trajectory = game_of("submit true", "submit false")
    assert (trajectory.outcome, trajectory.observations()[-1].budget) == ("loss", 24)
    space = space_of(GAME.hidden.world)
    assert [turn.example.label for turn in trajectory.turns] == [False, True]
    assert not space.contradicted(GAME.hidden.rule, trajectory.evidence)


def test_the_last_affordable_submission_follows_27_experiments():
    assert game_of(*[EXPERIMENT] * 27, f"submit {GAME.hidden.rule}").won
    assert (game_of(EXPERIMENT).outcome, len(game_of(EXPERIMENT).turns)) == ("loss", 28)


def test_a_malformed_submission_costs_one_and_is_not_a_submission():
    trajectory = game_of("submit (exists x0 (= (color x1) RED))", f"submit {GAME.hidden.rule}")
    seen = trajectory.observations()[1]
    assert (seen.budget, seen.submissions_left, trajectory.won) == (29, 2, True)
    assert trajectory.turns[0].action == Malformed("'x1' is not a bound variable")


def test_an_observation_holds_nothing_of_the_rule():
    seen = game_of(EXPERIMENT, "submit true", "submit false").observations()[-1]
    assert isinstance(seen, Observation)
    assert not any(secret in repr(seen) for secret in (GAME.hidden.rule, GAME.hidden.family, GAME.id))


WORDS = "( ) ( ) test submit exists count and or not = <= x0 x1 RED WEDGE SMALL FLAT color true 2 x2 x000 , ."
FRAGMENTS = [
    *WORDS.split(),
    *[
        '{"action":',
        '"experiment"',
        '"submit"',
        '"scene":',
        '"rule":',
        "[",
        "]",
        "{",
        "}",
        '"',
        "null",
        "1e999",
        "9" * 5000,
    ],
    *[
        "\n",
        "\0",
        "é",
        "٣",
        "\\ud800",
        "```",
        "<think>",
        '{"color":["RED"]}',
        '{"action":"submit","rule":"\\ud800"}',
    ],
]
HOSTILE = [
    "",
    "(" * 10**6,
    "submit " + "(" * 50_000,
    "submit " + "(not " * 3000 + "true" + ")" * 3000,
    "test " + "RED WEDGE SMALL FLAT x999," * 3000,
    "test\n" * 19_000,
    " " * 99_000,
    # Each of these once took time by the square of its length.
    "*" + "9" * 99_000,
    "a" + "_" * 99_000 + "a",
    "test RED WEDGE SMALL FLAT" + " " * 99_000 + "a",
    "\n" * 99_000,
    '{"a":' * 19_000,
    '{"action":"experiment","scene":' + "[" * 50_000,
    '{"action":"experiment","scene":[{"color":{},"shape":[],"size":1,"orientation":null}]}',
    '{"action":["submit"]}',
]


@pytest.mark.parametrize("dialect", ["compact", "json"])
def test_no_reply_can_break_a_game(dialect):
    import orjson

    def noise(_, rng: random.Random):
        opening = rng.choice(
            ["", "test ", "submit ", '{"action":"submit","rule":"', '{"action":"experiment","scene":[']
        )
        return (
            opening
            + rng.choice(["", " "]).join(rng.choices(FRAGMENTS, k=rng.randrange(14)))
            + rng.choice(["", '"}', "]}"])
        )

    trajectories = list(play(dev_games("T2")[:60], Talker(noise, dialect)))
    trajectories += play(
        [GAME],
        Talker(lambda seen, _: HOSTILE[len(seen.turns)] if len(seen.turns) < len(HOSTILE) else "", dialect),
    )
    assert all(isinstance(turn.action, Malformed) for turn in trajectories[-1].turns)
    for trajectory in trajectories:
        assert trajectory.outcome == "loss"
        assert orjson.dumps(trajectory_to_json(trajectory))
        assert all(
            0 < len(turn.action.reason) < 300
            for turn in trajectory.turns
            if isinstance(turn.action, Malformed)
        )
