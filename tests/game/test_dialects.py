import json

import pytest
from support import dev_games, played

from zendo_rl.core.chat import split_reasoning
from zendo_rl.game.dialects import DIALECTS
from zendo_rl.game.dialects.base import conversation
from zendo_rl.game.episode import Experiment, Malformed, Submit
from zendo_rl.game.overlap import class_key
from zendo_rl.game.world import BASE_WORLD

PIECE = '{"color":"red","Shape":"pyramid","size":"small","orientation":"flat"}'


@pytest.mark.parametrize("dialect", DIALECTS.values(), ids=DIALECTS)
def test_what_is_written_reads_back(dialect):
    for trajectory in played("bayes", dev_games()[::20]):
        world = trajectory.game.hidden.world
        for turn in trajectory.turns:
            text = dialect.write(turn.action, world)
            read = dialect.read(text, world)
            if dialect.name == "terse" and turn.action.kind == "submit":  # it has its own spelling of a rule
                assert class_key(read.rule, world, world) == class_key(turn.action.rule, world, world)
            else:
                assert read == turn.action
            assert text.startswith(dialect.opening(turn.action.kind))


@pytest.mark.parametrize(
    ("dialect", "reply", "action"),
    [
        (
            "json",
            f'Let me try.\n```json\n{{"action": "Experiment", "scene": [{PIECE}]}}\n```\nDone!',
            Experiment((1,)),
        ),
        (
            "json",
            '<think>{"action":"submit","rule":"false"}</think>{"Action":"SUBMIT_FOR_REVIEW","rule":"true"}',
            Submit("true"),
        ),
        (
            "json",
            '{"action":"submit","rule":"false"} No, rather {"action":"submit","rule":"true"}',
            Submit("true"),
        ),
        ("json", '{"action":"submit","rule":"(not\n true)"}', Submit("(not true)")),
        ("compact", "I wonder.\n```\nTEST small flat red pyramid x2\n```", Experiment((1, 1))),
        (
            "compact",
            "test RED PYRAMID SMALL FLAT\nOr rather:\n**Submit:** (not\n true)\nThat is all.",
            Submit("(not true)"),
        ),
        ("compact", "submit true\ntest RED PYRAMID SMALL FLAT x4", Malformed("a scene has 1 to 3 pieces")),
    ],
)
def test_replies_as_real_models_write_them_and_the_last_action_counts(dialect, reply, action):
    assert DIALECTS[dialect].read(split_reasoning(reply)[1], BASE_WORLD) == action


def test_an_episode_renders_in_the_other_dialect():
    (trajectory,) = played("fallible", dev_games("T2")[:1], dialect="json")
    seen = trajectory.observations()[-2]
    assert all(
        m["content"].startswith(("test", "submit")) for m in conversation(DIALECTS["compact"], seen)[2::2]
    )
    _, user = conversation(DIALECTS["json"], seen)
    state = json.loads(user["content"])
    assert {s["type"] for entry in state["evidence"] for s in entry["sources"]} == {
        "seed",
        "experiment",
        "counterexample",
    }
    assert state["costs"] == {"BUILD_EXPERIMENT": 1, "SUBMIT_FOR_REVIEW": 3}
    assert (state["budget_remaining"], state["submissions_remaining"]) == (seen.budget, 1)
    assert state["constraints"]["allowed_colors"][0] == "RED" and state["constraints"]["max_pieces"] == 3
