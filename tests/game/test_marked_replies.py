"""Replies as chat models write them."""

import random

import pytest

from zendo_rl.game.dialects import DIALECTS
from zendo_rl.game.dialects.marks import unmarked
from zendo_rl.game.episode import Experiment, Malformed, Submit
from zendo_rl.game.world import BASE_WORLD

COMPACT, JSON = DIALECTS["compact"], DIALECTS["json"]
RED, BLUE = "RED PYRAMID SMALL FLAT", "BLUE BLOCK LARGE UPRIGHT"
RULE = "(exists x0 (= (color x0) RED))"
SCENE = COMPACT.read_plain(f"test {RED} x2, {BLUE}", BASE_WORLD)

WRAPPINGS = [
    "{}",
    "```\n{}\n```",
    "Here it is:\r\n```text\r\n{}\r\n```\r\nGood luck!",
    "**{}**",
    "__{}__",
    "`{}`",
    "1. {}",
    "- **{}**",
    "> {}",
    "### {}",
    "**Action:** {}",
    "**Final answer**: `{}`.",
    "Red seems to matter, so my next move is: {}",
    "I have narrowed it down, and my reply is `{}` which settles it.",
    "{}.",
    "{} because red seems to matter.",
    "{} (this tells the two apart)",
    "{} — that should do",
    "{}\n\nTest results so far point to red.\nSubmit only when sure.",
    "{}\nIf that fails, I'll submit (not true).",
    "Submit now? Test more?\n\n{}",
    "$\\boxed{{{}}}$",
    "\\[\n\\boxed{{\\text{{{}}}}}\n\\]",
    "$$\\texttt{{{}}}$$",
    "\\({}\\)",
]


@pytest.mark.parametrize("dialect", [COMPACT, JSON], ids=["compact", "json"])
@pytest.mark.parametrize("action", [SCENE, Submit(RULE)], ids=["test", "submit"])
def test_an_action_reads_the_same_in_any_wrapping(dialect, action):
    assert isinstance(SCENE, Experiment)
    written = dialect.write(action, BASE_WORLD)
    for wrapping in WRAPPINGS:
        reply = wrapping.format(written)
        assert dialect.read(reply, BASE_WORLD) == action, reply
        assert dialect.choice_offset(reply) == reply.index(written) + dialect.choice_offset(written), reply


@pytest.mark.parametrize(
    ("dialect", "reply", "action"),
    [
        (COMPACT, f"Test:\n- {RED} (x2)\n- **{BLUE}**\nThat is all.", SCENE),
        (COMPACT, f"test {RED} ×2,\n{BLUE}", SCENE),
        (COMPACT, f"Let me test {RED.lower()} x2 and {BLUE.lower()} to see if red matters.", SCENE),
        (COMPACT, f"$\\text{{test }} \\text{{{RED}}} \\times 2,\\ \\text{{{BLUE}}}$", SCENE),
        (COMPACT, "**Submit:**\n```lisp\n(exists x0\n  (= (color x0) RED))\n```", Submit(RULE)),
        (COMPACT, "$\\boxed{\\text{submit}\\ (exists\\ x_{0}\\ (=\\ (color\\ x0)\\ RED))}$", Submit(RULE)),
        (COMPACT, "submit (exists x0 (left\\_of x0 x0))", Submit("(exists x0 (left_of x0 x0))")),
        (JSON, f'\\boxed{{\\{{\\text{{"action"}}: "submit", "rule": "{RULE}"\\}}}}', Submit(RULE)),
        (JSON, f"{{“action”: “SUBMIT\\_FOR\\_REVIEW”, “rule”: “`{RULE}`”,}}", Submit(RULE)),
    ],
)
def test_marks_inside_an_action(dialect, reply, action):
    assert dialect.read(reply, BASE_WORLD) == action


@pytest.mark.parametrize(
    "reply",
    [
        f"I won't submit {RULE} yet.",
        f"If red matters, I'll submit {RULE}.",
        f"I could `test {RED}`, or something else.",
        f"test {RED}, PURPLE BLOCK LARGE FLAT",
        f"test {RED} ({BLUE})",
        f"test {RED}. {BLUE}",
        f"test {RED} RED",
        f"submit {RULE}\ntest {RED} x4",
    ],
)
def test_no_move_is_made_up(reply):
    assert isinstance(COMPACT.read(reply, BASE_WORLD), Malformed)


@pytest.mark.parametrize("rest", [f"and {RULE}", f"or {RULE}", RULE, ")"])
def test_a_rule_is_not_cut_down_to_its_first_part(rest):
    assert COMPACT.read(f"submit {RULE} {rest}", BASE_WORLD) == Submit(f"{RULE} {rest}")


def test_any_text_is_read_without_an_error_and_unmarked_in_place():
    parts = [*'{}()[]*`$_\\\n,:"×', "\\boxed{", "\\times 2", "x_0", "test ", "submit ", RED, RULE, '"action"']
    rng = random.Random(0)
    for _ in range(2000):
        text = "".join(rng.choices(parts, k=rng.randrange(12)))
        assert len(unmarked(text)) == len(text)
        for dialect in (COMPACT, JSON):
            assert isinstance(dialect.read(text, BASE_WORLD), Experiment | Submit | Malformed)
