from dataclasses import replace

import pytest
from support import (
    Talker,
    cli,
    cli_error,
    cli_json,
    dev_games,
    lines,
    played,
    scripted,
    training_games,
    write_lines,
)

from zendo_rl.core.trajectory import Reply
from zendo_rl.eval.interventions import first_firing
from zendo_rl.game.dialects import DIALECTS
from zendo_rl.game.episode import Malformed, Observation, SentBack, Submit
from zendo_rl.game.prior import TIERS, benchmark
from zendo_rl.game.records import trajectory_to_json
from zendo_rl.players.checks import Check, Checked
from zendo_rl.players.objections import hand_off_note, objection
from zendo_rl.rollout.collector import Failure, play

GAME = dev_games("T2")[0]
RIGHT, TEST = f"submit {GAME.hidden.rule}", "test RED WEDGE SMALL FLAT"


def checked(player, *checks):
    return Checked(player, [Check.parse(check) for check in checks], benchmark())


def game_of(check, *replies):
    said = iter(replies)
    (trajectory,) = play([GAME], checked(Talker(lambda *_: next(said)), check))
    return trajectory


def test_no_objection_to_a_right_rule_in_10_000_games():
    for trajectory in played("hasty", training_games(10_000, *TIERS[:5])):
        assert objection(trajectory.game.hidden.rule, trajectory.observations()[-1]) is None


def test_with_nothing_to_object_to_the_games_are_the_bare_players():
    games = dev_games("T2", "T5")
    bare = [trajectory_to_json(trajectory) for trajectory in played("scientist", games)]
    for check in ("send-back", "gate", "force=0"):
        assert [
            trajectory_to_json(trajectory)
            for trajectory in play(games, checked(scripted("scientist"), check))
        ] == bare


@pytest.mark.parametrize(
    ("replies", "check"),
    [
        ([TEST, "submit it is red"], "unreadable"),
        ([RIGHT], "no-experiment"),
        ([TEST, "submit true"], "contradiction"),
    ],
)
def test_send_back_costs_a_turn_and_no_submission(replies, check):
    trajectory = game_of("send-back=2", *replies, RIGHT)
    seen = trajectory.observations()[-2]
    assert (trajectory.turns[-2].action.check, trajectory.won) == (check, True)
    assert (seen.budget, seen.submissions_left) == (30 - len(replies) - 1, 2)
    assert DIALECTS["compact"].prompt(seen).startswith("sent back: ")


def test_send_back_happens_once_and_names_a_refuted_rule():
    trajectory = game_of("send-back", *["submit true"] * 3)
    assert [turn.action.kind for turn in trajectory.turns] == ["sent-back", "submit", "submit"]
    assert objection("true", trajectory.observations()[2])[0] == "refuted"


def test_a_backend_failure_is_never_sent_back():
    failing = Talker(lambda *_: "")
    failing.answers = lambda: [(failing.answer[0], Failure("down"))]
    (trajectory,) = play([GAME], checked(failing, "send-back"))
    assert (trajectory.outcome, trajectory.turns) == ("unfinished", ())


def test_weak_doubts_go_to_the_note():
    seen = Observation(GAME.hidden.world, GAME.seeds)
    note = hand_off_note(
        Reply(Submit("true"), reasoning="Well, red wedge small flat x3 was positive."), seen, benchmark()
    )
    assert "classes of the public prior fit" in note and "never shown: red wedge small flat x3" in note


def test_the_gate_resamples_then_refuses():
    rescued = game_of("gate", "submit true", "submit (", RIGHT)
    assert rescued.won and [len(turn.reply.rejected) for turn in rescued.turns] == [2]
    refused = game_of("gate", *["submit true"] * 5)
    assert (refused.outcome, [turn.action.kind for turn in refused.turns]) == ("loss", ["refusal"])


def test_force_holds_back_submissions_while_both_stay_affordable():
    trajectory = game_of("force=1", RIGHT, TEST, RIGHT)
    assert isinstance(trajectory.turns[0].action, Malformed) and trajectory.won
    for trajectory in play(dev_games("T2")[:10], checked(scripted("hasty"), "force=99")):
        assert trajectory.first_submission == 24


def test_show_gives_the_number_of_classes_alive():
    seen = game_of("show", RIGHT).observations()[0]
    alive = len(benchmark().catalogue(seen.world).belief(seen.evidence))
    assert DIALECTS["compact"].prompt(seen).endswith(f"\n{alive} fit")


@pytest.mark.parametrize("check", ["send-back", "gate", "force=20"])
def test_offline_replay_matches_a_live_run_up_to_the_first_firing(check):
    games, fired = dev_games("T2"), 0
    for bare, live in zip(played("misnamer", games), play(games, checked(scripted("misnamer"), check))):
        firing = first_firing(bare, Check.parse(check), DIALECTS["compact"])
        parted = [
            i
            for i, (a, b) in enumerate(zip(bare.turns, live.turns))
            if a.action != b.action or b.reply.rejected
        ]
        assert (firing and firing[0]) == next(iter(parted), None)
        if firing and check == "send-back":
            assert replace(live.turns[firing[0]].action, reason="") == SentBack(firing[2], firing[1], "", 1)
        fired += bool(firing)
    assert fired > 30


def test_checks_are_recorded_verified_and_compared():
    common = ("collect", "--player", "hasty", "--tiers", "T1,T3", "--first", 60)
    cli(*common, "--out", "bare.jsonl")
    cli(*common, "--out", "checked.jsonl", "--check", "force=12", "--check", "show", "--check", "send-back")
    assert cli_json("score", "checked.jsonl", "--verify")["checks"] == ["force=12", "show", "send-back=1"]
    (comparison,) = cli_json("compare", "bare.jsonl", "checked.jsonl")["comparisons"]
    effects = comparison["checks"]
    assert effects["rescues"] - effects["harm"] == round(60 * comparison["estimate"]) > 10
    assert effects["extra_calls"] > 0 and effects["games"] == 60
    assert effects["false_alarms"] == effects["by_check"]["force"]["false_alarms"] > 0
    records = lines("checked.jsonl")
    records[1]["turns"][0]["notice"] = "1 fit"
    write_lines("checked.jsonl", records)
    assert "checks would have acted otherwise" in cli_error("score", "checked.jsonl", "--verify")
