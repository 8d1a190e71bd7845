import random
from collections import Counter
from pathlib import Path

import pytest
from support import cli, cli_error, lines, write_lines

from zendo_rl.core.chat import ChatFormat
from zendo_rl.data.curriculum import Curriculum
from zendo_rl.data.dataset import IGNORED, pad_batch, token_dataset
from zendo_rl.data.traces import TraceFilter, read_traces, taught_rules
from zendo_rl.errors import UserError
from zendo_rl.game.dialects import DIALECTS
from zendo_rl.game.episode import Submit
from zendo_rl.game.prior import benchmark
from zendo_rl.game.prior_files import load_prior
from zendo_rl.game.prompter import ZendoPrompter
from zendo_rl.game.space import space_of
from zendo_rl.game.world import BASE_WORLD, ROW_WORLD
from zendo_rl.models.tiny import tiny_tokenizer
from zendo_rl.players.scientist import Scientist

CHAT = ChatFormat(tiny_tokenizer())
RUN = Path("run.jsonl")


def collect(player, first=30, *more):
    cli(
        "collect",
        "--player",
        player,
        "--games",
        "train",
        "--tiers",
        "T2,T3",
        "--first",
        first,
        "--out",
        RUN,
        *more,
    )


def dataset(dialect="compact", curriculum=None, max_length=10**5, **keep):
    counts = Counter()
    traces = read_traces(RUN, TraceFilter(**keep), curriculum or Curriculum(), counts)
    return token_dataset(traces, ZendoPrompter(CHAT, DIALECTS[dialect]), taught_rules, max_length, counts)[
        0
    ], counts


def targets(rows):
    """Each reply that has labels, as text."""
    return [
        reply
        for labels in rows["labels"]
        for reply in CHAT.decode([x for x in labels if x != IGNORED]).split("<|end|>")[:-1]
    ]


def test_no_dev_sealed_or_held_out_class_reaches_training():
    withheld = load_prior("withheld-tuning", with_sealed=True)
    curriculum = Curriculum(excluded=[withheld])
    barred = [cls for cls in benchmark().classes if cls.split != "train"] + list(withheld.classes)
    truths = {space_of(cls.world).truth(cls.rule).tobytes() for cls in barred}
    games = curriculum.games("any")
    assert not any(space_of(cls.world).truth(cls.rule).tobytes() in truths for cls in games.classes)
    assert {games[number].hidden for number in range(500)} <= set(games.classes)
    assert not set(curriculum.prior.classes) & set(withheld.classes)

    collect("hasty", 300, "--exclude", "withheld-tuning")
    header, *records = lines(RUN)
    for record, cls in zip(records, [cls for cls in barred if cls.world == BASE_WORLD][::10]):
        disguised = f"(and true {cls.rule})"
        record["turns"][-1].update(rule=disguised, reply=f"submit {disguised}")
    write_lines(RUN, [header, *records])
    guessed = [turn["rule"] for record in records for turn in record["turns"] if turn["action"] == "submit"]
    forbidden = sum(space_of(BASE_WORLD).evaluate(rule).tobytes() in truths for rule in guessed)
    rows, counts = dataset(curriculum=curriculum, wrong_submissions="imitate")
    taught = [reply.removeprefix("submit ") for reply in targets(rows) if reply.startswith("submit")]
    assert not any(space_of(BASE_WORLD).evaluate(rule).tobytes() in truths for rule in taught)
    assert counts["dev, sealed or held-out guesses masked"] == forbidden == len(guessed) - len(taught) > 100


@pytest.mark.parametrize("played_in", DIALECTS)
@pytest.mark.parametrize("taught_in", DIALECTS)
def test_a_student_learns_its_own_dialect_whichever_the_traces_are_in(played_in, taught_in):
    collect("scientist", 2, "--dialect", played_in)
    dialect = DIALECTS[taught_in]
    traces = list(read_traces(RUN, TraceFilter(), Curriculum(), Counter(), dialect=dialect))
    rows, _ = token_dataset(traces, ZendoPrompter(CHAT, dialect), taught_rules, 10**5, Counter())
    moves = [turn.action for trace in traces for turn in trace.turns]
    assert targets(rows) == [dialect.write(move, BASE_WORLD) for move in moves]


def test_a_dev_class_is_barred_in_other_worlds_too():
    dev = next(cls for cls in benchmark().classes if cls.split == "dev")
    assert not Curriculum().may_submit(dev.rule, ROW_WORLD)


@pytest.mark.parametrize("games", [("--games", "dev"), ("--games", "sealed"), ("--prior", "compositions")])
def test_evaluation_games_are_refused_whatever_the_file_calls_them(games, monkeypatch):
    monkeypatch.setenv("ZENDO_SEALED_SALT", "salt")
    cli("collect", "--player", "scientist", *games, "--first", 1, "--out", RUN)
    RUN.write_text(RUN.read_text().replace(f'"{games[1]}"', '"train"').replace('"held-out"', '"train"'))
    assert "can't be trained on" in cli_error("dataset", RUN, "--out", "dataset")


@pytest.mark.parametrize("dialect", DIALECTS)
def test_recovery_is_taught_and_the_slip_is_not(dialect):
    collect("fallible")
    rows, _ = dataset(dialect)
    games = lines(RUN)[1:]
    submitted = [
        action
        for reply in targets(rows)
        if isinstance(action := DIALECTS[dialect].read(reply, BASE_WORLD), Submit)
    ]
    assert [action.rule for action in submitted] == [game["rule"] for game in games]
    assert len(rows) == (len(games) if DIALECTS[dialect].append_only else len(targets(rows)))


def test_filters():
    collect("hasty", 100)
    games = lines(RUN)[1:]
    assert dataset(won=True)[1]["games"] == sum(game["outcome"] == "win" for game in games) < 150
    assert dataset(tiers=["T3"])[1]["games"] == 100
    assert dataset(max_turns=4)[1]["games"] == sum(len(game["turns"]) <= 4 for game in games) < 200
    assert 0 < dataset(settled=True)[1]["games"] < dataset(won=True)[1]["games"]


def test_dagger_teaches_the_teachers_move_in_each_state_the_student_reached():
    collect("bayes", 3)
    traces = list(read_traces(RUN, TraceFilter(teacher="scientist"), Curriculum(), Counter()))
    moves = [
        Scientist(benchmark(), random.Random(0))(seen)
        for trace in traces
        for seen in trace.observations()[:-1]
    ]
    assert sorted(targets(dataset(teacher="scientist")[0])) == sorted(
        DIALECTS["compact"].write(m, BASE_WORLD) for m in moves
    )


def test_overlong_rows_are_counted_and_a_batch_without_labels_raises():
    collect("scientist")
    rows, counts = dataset(max_length=130)
    assert counts["rows over 130 tokens left out"] == 60 - len(rows) > 0
    with pytest.raises(UserError, match="60 rows over 10 tokens"):
        dataset(max_length=10)
    with pytest.raises(ValueError, match="no labels"):
        pad_batch([{"input_ids": [1, 2], "labels": [IGNORED] * 2}])


@pytest.mark.parametrize("reasoning", [(), ("--reasoning",)])
def test_the_dataset_command(reasoning):
    from datasets import load_from_disk

    collect("scientist", 2, "--explain")
    cli("dataset", RUN, "--out", "dataset", "--dialect", "json", *reasoning)
    rows = load_from_disk("dataset")
    assert len(rows) == sum(len(game["turns"]) for game in lines(RUN)[1:])
    assert rows[0]["completion"][0]["content"].startswith("<think>" if reasoning else '{"action"')
