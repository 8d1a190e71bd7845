"""From run files to the replies that a student should imitate."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import Field

from zendo_rl.core.seeding import stream
from zendo_rl.core.trajectory import Reply, Trajectory
from zendo_rl.data.curriculum import Curriculum
from zendo_rl.data.quotes import quoted_rules
from zendo_rl.errors import UserError
from zendo_rl.game.dialects.base import Dialect
from zendo_rl.game.env import ZendoTrajectory
from zendo_rl.game.episode import Experiment, Submit, Turn
from zendo_rl.game.prior import check_tiers
from zendo_rl.game.world import World
from zendo_rl.players.explain import explain
from zendo_rl.players.strategies import STRATEGIES
from zendo_rl.rollout.runfile import RunFile
from zendo_rl.rollout.text_game import TextTrajectory
from zendo_rl.settings import Settings


class TraceFilter(Settings):
    """Which games of a run file to learn from, and which parts of them."""

    won: bool = False  # only wins
    settled: bool = False  # only games first submitted with one class alive
    tiers: list[str] | None = None
    max_turns: int | None = Field(default=None, ge=1)
    reasoning: bool = False  # keep it
    wrong_submissions: Literal["mask", "imitate"] = "mask"
    teacher: str | None = None  # learn this scripted player's move in each state, not the one played (DAgger)


def read_traces(
    path: Path,
    keep: TraceFilter,
    curriculum: Curriculum,
    counts: Counter[str],
    whole: Curriculum | None = None,
    dialect: Dialect | None = None,
) -> Iterator[ZendoTrajectory]:
    """With their `targets`. `counts` is told what was left out, and why.

    `whole` is the curriculum before validation classes were set aside. Their games are passed over.
    `dialect` is the student's.
    """
    if keep.teacher and keep.teacher not in STRATEGIES:
        raise UserError(f"unknown teacher {keep.teacher!r}: choose from {', '.join(STRATEGIES)}")
    check_tiers(keep.tiers or ())
    run = RunFile(path)
    for trajectory in run.trajectories():
        if not curriculum.may_hide(trajectory.game.hidden):
            if whole and whole.may_hide(trajectory.game.hidden):
                counts["games of validation classes left out"] += 1
                continue
            raise UserError(
                f"{path}: game {trajectory.game.id} hides a dev, sealed or held-out class, or one outside "
                "the prior: it can't be trained on"
            )
        if not _passes(trajectory, keep) or not _passes_in_zendo(trajectory, keep, curriculum):
            counts["games filtered out"] += 1
            continue
        _drop_reasoning(trajectory, keep)
        if dialect and dialect.name != run.header.get("dialect"):
            _rewrite(trajectory, dialect)
        targets = list(_targets(trajectory, keep, curriculum))
        for number, target in enumerate(targets):
            if target and not curriculum.may_imitate(target, trajectory.game.hidden.world):
                counts["dev, sealed or held-out guesses masked"] += 1
                targets[number] = None
        trajectory.targets = targets
        yield trajectory


def read_text_traces(path: Path, keep: TraceFilter, counts: Counter[str]) -> Iterator[TextTrajectory]:
    """Of a text game, in which every whole reply is a target."""
    for trajectory in RunFile(path).text_trajectories():
        if not _passes(trajectory, keep):
            counts["games filtered out"] += 1
            continue
        _drop_reasoning(trajectory, keep)
        trajectory.targets = [None if turn.reply.cut else turn for turn in trajectory.turns]
        yield trajectory


def taught_rules(trajectory: ZendoTrajectory) -> set[tuple[str, World]]:
    """The hidden rule, and any that a target submits or quotes."""
    hidden, targets = trajectory.game.hidden, list(filter(None, trajectory.targets))
    stated = [target.action.rule for target in targets if isinstance(target.action, Submit)]
    stated += [rule for target in targets for rule in quoted_rules(target, hidden.world)]
    return {(rule, hidden.world) for rule in [hidden.rule, *stated]}


def _drop_reasoning(trajectory: Trajectory, keep: TraceFilter) -> None:
    for turn in () if keep.reasoning else trajectory.turns:
        turn.reply.reasoning = ""


def _rewrite(trajectory: ZendoTrajectory, dialect: Dialect) -> None:
    """Even what this dialect could read as it stands, or a student would learn the other's spelling."""
    for turn in trajectory.turns:
        if isinstance(turn.action, Experiment | Submit):
            turn.reply.text = dialect.write(turn.action, trajectory.game.hidden.world)


def _passes(trajectory: Trajectory, keep: TraceFilter) -> bool:
    if trajectory.outcome == "unfinished" or (keep.won and not trajectory.won):
        return False
    return not keep.max_turns or len(trajectory.turns) <= keep.max_turns


def _passes_in_zendo(trajectory: ZendoTrajectory, keep: TraceFilter, curriculum: Curriculum) -> bool:
    if keep.tiers is not None and trajectory.game.hidden.tier not in keep.tiers:
        return False
    if not keep.settled:
        return True
    first = trajectory.first_submission
    return first is not None and curriculum.prior.beliefs(trajectory)[first].settled


def _targets(trajectory: ZendoTrajectory, keep: TraceFilter, curriculum: Curriculum) -> Iterator[Turn | None]:
    if not keep.teacher:
        for turn in trajectory.turns:
            wanted = isinstance(turn.action, Experiment) or turn.won
            wanted |= isinstance(turn.action, Submit) and keep.wrong_submissions == "imitate"
            yield turn if wanted and not turn.reply.cut else None
        return
    teacher = STRATEGIES[keep.teacher](curriculum.prior, stream("teacher", trajectory.game.id))
    for seen, turn in zip(trajectory.observations(), trajectory.turns):
        move = teacher(seen)
        correction = Turn(Reply(move, reasoning=explain(seen, move) if keep.reasoning else ""), move)
        yield turn if move == turn.action else correction
