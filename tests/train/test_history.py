"""A card tells what a model trained on and what was kept from it, and owns up to what it can't know."""

from pathlib import Path

import pytest
from support import cli, lines, random_adapter, write_lines

from zendo_rl.errors import UserError
from zendo_rl.eval.exposure import NO_RECORD, NOT_ON_RECORD, TRAINED, UNSEEN, exposures, is_held_out
from zendo_rl.game.prior import benchmark
from zendo_rl.models.card import CARD_FILE, Card, listed_rules
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.models.tiny import save_tiny
from zendo_rl.players.agent import Agent
from zendo_rl.tasks import task_for
from zendo_rl.train.stage_settings import Stage

CLASSES = [cls for cls in benchmark().classes if (cls.tier, cls.split) == ("T2", "train")]
FIRST, SECOND = CLASSES[:2]


@pytest.fixture(autouse=True)
def model(in_scratch_folder):
    save_tiny(Path("model"), num_hidden_layers=1)


def after_stage(trained=(), **keys):
    """Leaves in `model` the card that such a stage would."""
    stage = Stage.parse({"name": "next", "kind": "sft", "model": "model"} | keys)
    task = task_for(stage, Path("next"), Checkpoint("model"))
    card = task.card.with_rules((cls.rule, cls.world) for cls in trained)
    Path("model", CARD_FILE).write_text(card.model_dump_json())
    return task


def collect_traces(*more):
    cli("collect", "--player", "hasty", "--games", "train", "--first", 1, "--out", "traces.jsonl", *more)


def test_exclusions_add_up_over_stages_and_outlive_their_files():
    for name, cls in zip("abc", CLASSES):
        Path(f"{name}.txt").write_text(cls.rule)
    after_stage(model="tiny", exclude=["a.txt"])
    collect_traces("--exclude", "c.txt")
    Path("a.txt").write_text(CLASSES[3].rule)
    Path("c.txt").unlink()
    after_stage(exclude=["b.txt"], data=[{"file": "traces.jsonl"}])
    Path("b.txt").unlink()
    last = after_stage(exclude=[])
    assert [last.curriculum.may_hide(cls) for cls in CLASSES[:4]] == [False, False, False, True]
    assert {rule for rule, _ in listed_rules(last.card.excluded)} == {cls.rule for cls in CLASSES[:3]}


def test_format_1_names_are_honoured_or_refused():
    Path("model", CARD_FILE).write_text('{"format": 1, "excluded": [], "still_excluded": ["mine.txt"]}')
    with pytest.raises(UserError, match=r"names an exclusion that can't be read.*mine\.txt"):
        after_stage()
    Path("mine.txt").write_text(FIRST.rule)
    after_stage(exclude=["unseen-value"])
    Path("mine.txt").unlink()
    assert not after_stage().curriculum.may_hide(FIRST)


def test_a_model_made_from_nothing_and_taught_here_is_known():
    collect_traces()
    after_stage(CLASSES[1:], model="tiny", data=[{"player": "bayes"}, {"file": "traces.jsonl"}])
    after_stage(data=[{"player": "student"}])
    card = Checkpoint("model").card
    assert list(exposures([FIRST, SECOND], card).values()) == [UNSEEN, TRAINED]
    assert is_held_out([FIRST], card) and not is_held_out([FIRST, SECOND], card)


@pytest.mark.parametrize(
    "gap",
    [
        {"kind": "grpo", "env": "guess_number:Game"},
        {"data": [{"player": "http://127.0.0.1:1/v1", "model": "m"}]},
        {"data": [{"file": "traces.jsonl"}]},
        None,
    ],
    ids=["another game", "an outside teacher", "outside traces", "a start with no card"],
)
def test_a_gap_in_the_history_stays_and_nothing_is_called_held_out(gap):
    write_lines("traces.jsonl", [{"type": "header", "format": 1, "player": "scientist"}])
    if gap:
        after_stage(model="tiny")
        after_stage(**gap)
    after_stage(CLASSES[1:])
    card = Checkpoint("model").card
    assert list(exposures([FIRST, SECOND], card).values()) == [NOT_ON_RECORD, TRAINED]
    assert not is_held_out([FIRST], card)
    assert exposures([FIRST], Card()) == {FIRST.rule: NO_RECORD}


@pytest.mark.parametrize("known", [True, False])
def test_eval_and_score_print_held_out_only_for_a_known_history(known):
    after_stage(CLASSES[:1], model="tiny" if known else "model", sampling={"max_answer_tokens": 1})
    printed = cli("eval", "./model", "--tiers", "T2", "--first", 1, "--priors", "--out", "eval")
    assert ("held out" in printed, "unknown: 0 on record" in printed) == (known, not known)
    assert lines("eval/model.dev.jsonl")[0]["trained_classes"] == 0 and "token cap" in printed


def test_clean_on_a_benchmark_goes_by_classes():
    def claim(rules=None):
        return Agent("model", "torch", benchmark_rules=rules).description

    Path("zendobench.txt").write_text(FIRST.rule)
    Path("theirs.txt").write_text(f"{FIRST.rule}\n(not (not {SECOND.rule}))")
    after_stage([SECOND], model="tiny", exclude=["zendobench.txt"])
    assert "Trained on ZendoBench's classes" in claim() and "Clean" not in claim()
    assert "Clean on the 1 classes" in claim("zendobench.txt")
    assert "Trained on 1 of the 2 classes" in claim("theirs.txt")
    after_stage(kind="grpo", env="guess_number:Game")
    assert "Clean" not in claim("zendobench.txt") and "another game" in claim("zendobench.txt")


def test_an_adapter_keeps_its_layers():
    random_adapter("model", "adapter")

    def load(targets):
        stage = Stage.parse({"name": "s", "kind": "sft", "lora": {"rank": 4, "alpha": 8, "targets": targets}})
        return task_for(stage, Path("s"), Checkpoint("adapter")).setup.load_model(bf16=False)

    assert len(load("all-linear").targeted_module_names) == 7
    with pytest.raises(UserError, match="other layers"):
        load(["q_proj"])
