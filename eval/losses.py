"""Why a game was lost, judged from how it ended."""

from collections.abc import Iterator
from typing import NamedTuple

from zendo_rl.core.trajectory import OUT_OF_CONTEXT
from zendo_rl.eval.priors import run_prior
from zendo_rl.eval.score import Result
from zendo_rl.game.env import ZendoTrajectory
from zendo_rl.game.episode import Malformed, Refusal, SentBack, Submit
from zendo_rl.game.prior import Prior
from zendo_rl.game.space import space_of
from zendo_rl.rollout.runfile import RunFile

SKILLS = GATHERING, NAMING, STOPPING, OTHER = "gathering", "naming", "stopping", "other"


class Cause(NamedTuple):
    skill: str
    meaning: str


CAUSES = {
    "weak evidence": Cause(GATHERING, "it had to guess among several classes, with no experiment left"),
    "never settled": Cause(GATHERING, "it experimented until the budget ran out, with several classes alive"),
    "misnamed": Cause(NAMING, "one class was alive, and it named another rule"),
    "contradicted": Cause(
        NAMING, "several classes were alive, and its rule contradicted a label it had seen"
    ),
    "stopped early": Cause(STOPPING, "it guessed among several classes, with budget left to experiment"),
    "stopped too late": Cause(
        STOPPING, "one class was alive, and it went on until it couldn't afford to submit"
    ),
    "malformed": Cause(OTHER, "an unreadable reply used up its last chance to submit"),
    "out of context": Cause(OTHER, OUT_OF_CONTEXT),
    "refused": Cause(OTHER, "a gate found no rule fit to deliver"),
    "outside the prior": Cause(OTHER, "no class of the prior fitted the evidence"),
}


def cause_of_loss(trajectory: ZendoTrajectory, prior: Prior) -> str | None:
    """Misnaming a settled rule decides, whenever it happened. Otherwise the last turn does."""
    if trajectory.outcome != "loss":
        return None
    if trajectory.error == OUT_OF_CONTEXT:
        return "out of context"
    if not trajectory.turns:
        return None
    actions, beliefs = [turn.action for turn in trajectory.turns], prior.beliefs(trajectory)
    if any(isinstance(action, Submit) and belief.settled for action, belief in zip(actions, beliefs)):
        return "misnamed"
    last, belief, seen = actions[-1], beliefs[-2], trajectory.observations()[-2]
    match last:
        case Refusal():
            return "refused"
        case Malformed():
            return "malformed"
        case Submit(rule) | SentBack(rule) if (
            space_of(seen.world).contradicted(rule, seen.evidence) is not None
        ):
            return "contradicted"
        case _ if not len(belief):
            return "outside the prior"
        case Submit() | SentBack():
            return "stopped early" if seen.spare_experiments > 0 else "weak evidence"
    return "stopped too late" if belief.settled else "never settled"


class Ending(NamedTuple):
    result: Result
    outcome: str
    cause: str | None


def endings(run: RunFile) -> Iterator[tuple[str, Ending]]:
    """By game id. Of another game's losses, only running out of context has a known cause."""
    if run.env:
        for record in run.records():
            cause = "out of context" if record.get("error") == OUT_OF_CONTEXT else None
            yield record["id"], Ending(Result.of_record(record), record["outcome"], cause)
        return
    prior = run_prior(run)
    for played in run.trajectories():
        yield (
            played.game.id,
            Ending(Result.of_trajectory(played), played.outcome, cause_of_loss(played, prior)),
        )
