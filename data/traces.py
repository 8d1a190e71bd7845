"""From run files to the replies that a student should imitate."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import Field

from zendo_rl.core.seeding import stream
from zendo_rl.core.trajectory import Reply
from zendo_rl.data.curriculum import Curriculum
from zendo_rl.errors import UserError
from zendo_rl.game.env import ZendoTrajectory
from zendo_rl.game.episode import Experiment, Observation, Submit, Turn
from zendo_rl.game.prior import check_tiers
from zendo_rl.players.explain import explain
from zendo_rl.players.strategies import STRATEGIES
from zendo_rl.rollout.runfile import RunFile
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


class Lesson(NamedTuple):
    seen: Observation
    played: Turn  # what the game went on from
    target: Turn | None  # what to imitate here, if anything


class Trace(NamedTuple):
    trajectory: ZendoTrajectory
    lessons: list[Lesson]


def read_traces(
    path: Path, keep: TraceFilter, curriculum: Curriculum, counts: Counter[str]
) -> Iterator[Trace]:
    """`counts` is told what was left out, and why."""
    if keep.teacher and keep.teacher not in STRATEGIES:
        raise UserError(f"unknown teacher {keep.teacher!r}: choose from {', '.join(STRATEGIES)}")
    check_tiers(keep.tiers or ())
    for trajectory in RunFile(path).trajectories():
        if not curriculum.may_hide(trajectory.game.hidden):
            raise UserError(
                f"{path}: game {trajectory.game.id} hides a dev, sealed or held-out class: it can't be "
                "trained on"
            )
        if trajectory.outcome == "unfinished" or not _passes(trajectory, keep, curriculum):
            counts["games filtered out"] += 1
            continue
        lessons = []
        for seen, played, target in _lessons(trajectory, keep, curriculum):
            if target and not curriculum.may_imitate(target, seen.world):
                counts["dev, sealed or held-out guesses masked"] += 1
                target = None
            lessons.append(Lesson(seen, played, target))
        yield Trace(trajectory, lessons)


def _passes(trajectory: ZendoTrajectory, keep: TraceFilter, curriculum: Curriculum) -> bool:
    hidden = trajectory.game.hidden
    if (keep.won and not trajectory.won) or (keep.tiers is not None and hidden.tier not in keep.tiers):
        return False
    if keep.max_turns and len(trajectory.turns) > keep.max_turns:
        return False
    if not keep.settled:
        return True
    first = trajectory.first_submission
    return first is not None and curriculum.prior.beliefs(trajectory)[first].settled


def _lessons(trajectory: ZendoTrajectory, keep: TraceFilter, curriculum: Curriculum) -> Iterator[Lesson]:
    teacher = None
    if keep.teacher:
        teacher = STRATEGIES[keep.teacher](curriculum.prior, stream("teacher", trajectory.game.id))
    for seen, turn in zip(trajectory.observations(), trajectory.turns):
        if turn.reply.reasoning and not keep.reasoning:
            turn = replace(turn, reply=replace(turn.reply, reasoning=""))
        if teacher:
            move = teacher(seen)
            correction = Turn(Reply(move, reasoning=explain(seen, move) if keep.reasoning else ""), move)
            yield Lesson(seen, turn, turn if move == turn.action else correction)
        else:
            wanted = isinstance(turn.action, Experiment) or turn.won
            wanted |= isinstance(turn.action, Submit) and keep.wrong_submissions == "imitate"
            yield Lesson(seen, turn, turn if wanted and not turn.reply.cut else None)
