"""The win, and the rewards that judge single moves."""

from collections.abc import Sequence

from zendo_rl.core.trajectory import Trajectory
from zendo_rl.game.belief import Belief
from zendo_rl.game.env import ZendoTrajectory
from zendo_rl.game.episode import Experiment, Submit
from zendo_rl.game.space import space_of
from zendo_rl.rewards.base import Decisions


def win(trajectory: Trajectory, beliefs: Sequence[object]) -> float:
    """1 for a win, unless the game gives a reward of its own."""
    return float(trajectory.won) if trajectory.payoff is None else trajectory.payoff


def information(trajectory: ZendoTrajectory, beliefs: Sequence[Belief]) -> Decisions:
    """The bits that each experiment was expected to give, so a lucky label earns no more."""
    space = space_of(trajectory.game.hidden.world)
    return Decisions(
        content=[
            float(belief.expected_bits([space.index(turn.action.scene)])[0])
            if isinstance(turn.action, Experiment)
            else None
            for turn, belief in zip(trajectory.turns, beliefs)
        ]
    )


def consistency(trajectory: ZendoTrajectory, beliefs: Sequence[Belief]) -> Decisions:
    """-1 for a submission that contradicts a label already shown, and 0 for one that fits them all."""
    space = space_of(trajectory.game.hidden.world)
    return Decisions(
        content=[
            -float(space.contradicted(turn.action.rule, seen.evidence) is not None)
            if isinstance(turn.action, Submit)
            else None
            for turn, seen in zip(trajectory.turns, trajectory.observations())
        ]
    )


def per_experiment(trajectory: ZendoTrajectory, beliefs: Sequence[Belief]) -> Decisions:
    """A flat bonus, blind to the evidence: the control for the stop reward."""
    return Decisions(choice=[float(isinstance(turn.action, Experiment)) for turn in trajectory.turns])
