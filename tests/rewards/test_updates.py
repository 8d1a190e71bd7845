"""On hand-made states, which tokens a round of GRPO pushes, and which way."""

import random
from collections import defaultdict
from pathlib import Path

import pytest
from support import played, training_games

from zendo_rl.core.trajectory import Reply, Tokens
from zendo_rl.game.dialects import DIALECTS
from zendo_rl.game.prior import benchmark
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.rewards.weighted import build_rewards
from zendo_rl.tasks import task_for
from zendo_rl.train.groups import Groups
from zendo_rl.train.stage_settings import parse_stage

(GAME,) = training_games(1, "T2")
(SCRIPT,) = played("scientist", [GAME])
TESTS = [turn.reply.text for turn in SCRIPT.turns[:-1]]
BELIEFS = benchmark().beliefs(SCRIPT)
SETTLED = next(turn for turn, belief in enumerate(BELIEFS) if belief.settled)
RIGHT, WRONG, JUNK = f"submit {GAME.hidden.rule}", "submit true", "submit (exists"
BOTH = {"win": 1, "stop": 1}


class Puppet:
    """Stands in for a model. `say(turn, rng)` is its reply, and `name` what it submits when made to."""

    capacity = 1

    def __init__(self, prompter, say, name):
        self.prompter, self.say, self.name, self.rng = prompter, say, name, random.Random(0)

    def ask(self, play_id, seen):
        prompt, chat = self.prompter.prompt(seen), self.prompter.chat
        text = (self.name if seen.forced else self.say)(len(seen.turns), self.rng)
        ids = prompt.ids + chat.reply(text)
        chosen = range(len(prompt.ids) + bool(prompt.opening), len(ids))
        tokens = Tokens(ids, chosen, [0.0] * len(chosen), len(prompt.ids), {})
        self.answer = play_id, Reply(DIALECTS["compact"].read(text, seen.world), text, tokens=tokens)

    def answers(self):
        return [self.answer]

    def leave(self, play_id):
        pass


@pytest.fixture
def round_of(random_models):
    def play(say, name=None, rewards=BOTH, size=16, games=None, **options):
        stage = parse_stage({"name": "grpo", "rewards": rewards})
        task = task_for(stage, Path(), Checkpoint(random_models / "llama"))
        task.training_games = lambda _: games or [GAME]
        groups = Groups(
            task, "", build_rewards(rewards), size, 0, **({"by_decision": True, "retries": 8} | options)
        )
        return groups.play_round(Puppet(task.prompter, say, name or say), range(len(games or [GAME]))), task

    return play


@pytest.fixture
def pushes(round_of):
    """The mean advantage a game, by turn and by what was said: on the choice's token, and on the next."""

    def measure(*arguments, **options):
        played, task = round_of(*arguments, **options)
        chat, summed = task.prompter.chat, defaultdict(float)
        for row in played.rows:
            ends = [at for at, id in enumerate(row.ids) if id == chat.end_of_turn]
            for at, weight in zip(row.positions, row.weights):
                turn, word = sum(end < at for end in ends), chat.decode([row.ids[at]])
                if word in ("test", "submit"):
                    summed[turn, word] += weight / played.tally.games
                elif chat.decode([row.ids[at - 1]]) in ("test", "submit"):
                    summed[turn, chat.decode(row.ids[at - 1 : ends[turn]])] += weight / played.tally.games
        return {key: round(value, 9) for key, value in summed.items() if abs(value) > 1e-9}

    return measure


def submits_at(stop, rule):
    return lambda turn, rng: TESTS[turn % len(TESTS)] if turn < stop else rule


def test_a_rash_model_gets_nothing_from_the_win_and_only_its_submit_token_from_the_stop_reward(pushes):
    rash = submits_at(1, WRONG)
    assert pushes(rash, rewards={"win": 1}) == {}
    found = pushes(rash)
    assert found.keys() == {(1, "submit"), (2, "submit")}
    assert found[1, "submit"] == pytest.approx(BELIEFS[1].top - 1)


def test_going_on_is_waste_only_where_the_model_itself_could_have_won(pushes):
    slow, waits = submits_at(SETTLED + 2, RIGHT), [(SETTLED, "test"), (SETTLED + 1, "test")]
    assert pushes(slow, name=lambda *_: RIGHT) == dict(zip(waits, [-0.04, -0.02]))
    needs_more = pushes(slow, name=lambda turn, _: RIGHT if turn >= SETTLED + 2 else WRONG)
    assert needs_more == dict(zip(waits, [0.96, 0.98]))


def test_a_rule_that_does_not_parse_costs_the_rule_and_not_the_choice_to_submit(pushes):
    def garbles(turn, rng):
        return JUNK if turn == SETTLED else submits_at(SETTLED, RIGHT)(turn, rng)

    assert pushes(garbles) == {(SETTLED, JUNK): -1}


def test_a_lost_submission_is_drawn_again_and_only_a_winning_rule_is_paid(pushes):
    def wavers(turn, rng):
        return submits_at(SETTLED, rng.choice([RIGHT, WRONG]) if turn == SETTLED else WRONG)(turn, rng)

    found = pushes(submits_at(SETTLED, WRONG), name=wavers, size=2)
    assert found == {(SETTLED, RIGHT): 1}
    assert pushes(submits_at(SETTLED, WRONG), name=wavers, by_decision=False, rewards={"win": 1}) == {}


def test_the_experiment_that_parts_winners_from_losers_gets_the_credit(pushes):
    last = None

    def chooses(turn, rng):
        nonlocal last
        if turn == 1:
            last = rng.choice([TESTS[1], TESTS[0]])
            return last
        return submits_at(3, RIGHT if last == TESTS[1] else WRONG)(turn, rng)

    found = pushes(chooses, rewards={"win": 1}, retries=0)
    assert found.keys() == {(1, TESTS[1]), (1, TESTS[0])}
    assert found[1, TESTS[1]] > 0.2 and found[1, TESTS[0]] < -0.2
    assert (3, RIGHT) in pushes(chooses, rewards={"win": 1}, by_decision=False)  # plain GRPO credits it all


@pytest.mark.parametrize("split", ["train", "dev", "sealed"])
@pytest.mark.parametrize("rewards", [BOTH, {"consistency": 1}], ids=["stop", "consistency"])
def test_no_reward_pays_for_naming_a_dev_or_sealed_class(pushes, rewards, split):
    alive = [BELIEFS[0].catalogue.classes[index] for index in BELIEFS[0].alive]
    fitting = next(f"submit {cls.rule}" for cls in alive if cls.split == split and cls != GAME.hidden)
    found = pushes(lambda _, rng: rng.choice([fitting, WRONG]), rewards=rewards)
    assert ((0, fitting) in found) == (split == "train" and "consistency" in rewards)


def test_a_silent_group_is_followed_by_a_rule_that_is_sometimes_won(round_of):
    games, guesses = training_games(3, "T2"), lambda _, rng: rng.choice([RIGHT, WRONG])
    options = {"rewards": {"win": 1}, "by_decision": False, "games": games}
    once, refilled = (round_of(guesses, refills=refills, **options)[0] for refills in (0, 4))
    assert (once.tally.games, refilled.tally.games) == (3 * 16, 5 * 16)
    deals = [{tuple(row.ids[: row.positions[0]]) for row in played.rows} for played in (once, refilled)]
    assert list(map(len, deals)) == [1, 3]


def test_a_kl_or_entropy_term_gets_the_rows_that_have_no_advantage(round_of):
    played, _ = round_of(submits_at(1, WRONG), rewards={"win": 1}, every_row=True)
    assert len(played.rows) == 16 and not any(weight for row in played.rows for weight in row.weights)
