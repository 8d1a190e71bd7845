from pathlib import Path

import numpy as np
import pytest
from support import SHAPES, beliefs_of, dev_games, played

from zendo_rl.core.trajectory import Reply, Tokens
from zendo_rl.errors import UserError
from zendo_rl.game.dialects import DIALECTS
from zendo_rl.game.episode import Experiment, Submit
from zendo_rl.game.prompter import ZendoPrompter
from zendo_rl.game.world import BASE_WORLD
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.rewards.advantages import deviation, group_advantages
from zendo_rl.rewards.base import Decisions, Margins, total
from zendo_rl.rewards.credit import game_rows
from zendo_rl.rewards.weighted import build_rewards


def whole_game(rewards, scale=False):
    unit = deviation([(1.0, rewards)]) if scale else 1
    return [advantage[0, 2] / unit for advantage in group_advantages([(1.0, rewards)], [1] * len(rewards))]


def test_advantages_are_centred_and_not_scaled_by_default():
    assert whole_game([1.0, 0.0, 0.0, 0.0]) == [0.75, -0.25, -0.25, -0.25]
    assert whole_game([1.0, 0.0], scale=True) == [1, -1]


@pytest.mark.parametrize("scale", [False, True])
def test_equal_rewards_give_zero_and_near_equal_ones_stay_bounded(scale):
    assert whole_game([0.1 + 0.2, 0.3, 0.3], scale) == [0, 0, 0]
    assert max(map(abs, whole_game([0.3, 0.3, 0.3001], scale))) < 0.01


def test_weights_combine_rewards_of_each_kind():
    decisions = [Decisions([1.0, -1.0], [None, -1.0]), Decisions([-0.5], [0.0])]
    first, second = group_advantages(
        [(2.0, [0.0, 1.0]), (1.0, decisions), (1.0, [[None, 3.0], [1.0]])], [2, 1]
    )
    assert first.tolist() == [[0.5, 0, -1], [-0.5, -0.5, 0]]
    assert second.tolist() == [[0, 0.5, 0]]


def test_games_that_scored_alike_carry_no_signal():
    assert not np.any(group_advantages([(1.0, [Decisions([0.0, -0.02])] * 2)], [2, 2]))


def test_margins_are_neither_centred_nor_carried_back():
    for advantages in group_advantages([(2.0, [Margins([0.0, -0.5])] * 2)], [2, 2]):
        assert advantages[:, 0].tolist() == [0, -1]


def test_a_turns_baseline_is_the_games_that_were_in_its_state_last():
    shared = np.array([[3, 1, 0], [1, 3, 0], [0, 0, 3]])  # the first two part at their second turn
    first, second, third = group_advantages([(1.0, [1.0, 0.0, 4.0])], [3, 3, 3], shared)
    assert first[:, 2].tolist() == [-1, 1, 1]
    assert second[:, 2].tolist() == [-2.5, -1, -1]
    assert third[:, 2].tolist() == [3.5, 3.5, 3.5]


@pytest.mark.parametrize("scores", [[float("nan"), 1.0], [[1.0], [1.0]]])
def test_a_broken_reward_is_refused(scores):
    with pytest.raises(UserError):
        group_advantages([(1.0, scores)], [2, 2])


@pytest.mark.parametrize("by_letter", [False, True], ids=["canonical", "a token a letter"])
@pytest.mark.parametrize("action", [Experiment((3,)), Submit("(not true)")], ids=["experiment", "submit"])
@pytest.mark.parametrize("dialect", DIALECTS.values(), ids=DIALECTS)
@pytest.mark.parametrize("name", SHAPES)
def test_choice_credit_covers_the_reasoning_and_ends_at_the_deciding_token(
    random_models, name, dialect, action, by_letter
):
    chat = Checkpoint(random_models / name).chat(thinking=True)
    prompt, thoughts = chat.encode("prompt"), chat.encode("submit or test?\n</think>")
    text = dialect.write(action, BASE_WORLD)
    answer = [id for letter in text for id in chat.encode(letter)] if by_letter else chat.encode(text)
    ids = [*prompt, *thoughts, *answer, chat.end_of_turn]
    tokens = Tokens(ids, list(range(len(prompt), len(ids))), [], len(prompt) + len(thoughts), {})

    def credited(advantages):
        (row,) = game_rows(
            [Reply(action, tokens=tokens)], np.array([advantages]), ZendoPrompter(chat, dialect)
        )
        return chat.decode(
            [ids[position] for position, advantage in zip(row.positions, row.weights) if advantage]
        )

    opening = dialect.opening(action.kind) or "["  # a terse experiment is chosen by its first piece
    deciding = opening[: dialect.choice_offset(text) + 1] if by_letter else opening
    assert credited([1.0, 0, 0]) == chat.decode(thoughts) + deciding
    assert credited([0, 1.0, 0]) == chat.decode(thoughts) + text.removeprefix(deciding) + chat.decode(
        [chat.end_of_turn]
    )


def test_rewards_by_config():
    Path("mine.py").write_text(
        "def brevity(episode, beliefs, unit):\n    return -unit * len(episode.turns)\n"
    )
    config = {"stop": 1.0, "mine.py:brevity": {"weight": 2, "unit": 0.5}}
    (stop, mine), (whole,) = build_rewards(config), build_rewards({"stop": {"whole_game": True}})
    (trajectory,) = played("hasty", dev_games("T2")[:1])
    game = trajectory, beliefs_of(trajectory)
    assert (mine.weight, mine.function(*game)) == (2, -0.5 * len(trajectory.turns))
    assert whole.function(*game) == total(stop.function(*game)) < 0
    with pytest.raises(UserError, match="reward stop: unknown key cost"):
        build_rewards({"stop": {"cost": 1}})
