"""Crossover: swap one side of play at a time, to tell good experimenting from a learned prior.

The ideal player here knows the evaluated prior, so training code must never import this.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from zendo_rl.core.seeding import stream
from zendo_rl.core.trajectory import Reply
from zendo_rl.eval.findings import CONDITIONS
from zendo_rl.eval.score import Result
from zendo_rl.game.dialects import DIALECTS
from zendo_rl.game.env import ForcedSubmission, Game, ZendoTrajectory
from zendo_rl.game.episode import Experiment, Submit
from zendo_rl.game.prior import Prior
from zendo_rl.game.world import Scene
from zendo_rl.players.scripted import ScriptedPlayer, random_scene
from zendo_rl.players.strategies import STRATEGIES
from zendo_rl.rollout.collector import Player, collect, play, play_id_for

Experiments = dict[str, list[Scene]]  # by game


class OneSubmission(ForcedSubmission):
    """After experiments that someone else ran."""

    def __init__(self, game: Game, experiments: Sequence[Scene]) -> None:
        env = game.start()
        for scene in experiments[: env.observe().spare_experiments]:
            env.step(Reply(Experiment(scene)))
        super().__init__(game, env.observe())


def experiments_before_submitting(trajectory: ZendoTrajectory) -> list[Scene]:
    turns = trajectory.turns[: trajectory.first_submission]
    return [turn.action.scene for turn in turns if isinstance(turn.action, Experiment)]


def as_many_random_scenes(trajectory: ZendoTrajectory) -> list[Scene]:
    """The control for `ideal`: under a small prior, almost any evidence names the rule."""
    rng = stream("random scenes", trajectory.game.id)
    return [
        random_scene(trajectory.game.hidden.world, rng) for _ in experiments_before_submitting(trajectory)
    ]


def given_evidence(games: Sequence[Game], prior: Prior) -> dict[str, Experiments]:
    """For each condition in which the model only submits, the experiments that it is handed."""
    given: dict[str, Experiments] = {"seeds": {game.id: [] for game in games}}
    for name in ("scientist", "bayes"):
        trajectories = play(games, ScriptedPlayer(STRATEGIES[name], prior, DIALECTS["compact"]))
        given[name] = {
            trajectory.game.id: experiments_before_submitting(trajectory) for trajectory in trajectories
        }
    given["shuffled"] = {
        id: stream("shuffle", id).sample(scenes, len(scenes)) for id, scenes in given["scientist"].items()
    }
    return given


def ideal_chance(game: Game, experiments: Sequence[Scene], prior: Prior) -> float:
    return prior.belief(OneSubmission(game, experiments).observe()).chance_of_naming(game.hidden)


def crossover(
    own: Sequence[ZendoTrajectory], player: Player, given: dict[str, Experiments], prior: Prior, seed: int = 0
) -> tuple[dict[str, list[Result]], dict[str, float]]:
    """Each condition's results, and its share of malformed replies."""

    def results(
        trajectories: Iterable[ZendoTrajectory], value: Callable[[ZendoTrajectory], Any]
    ) -> list[Result]:
        return [
            Result.of_class(e.game.hidden, None if e.outcome == "unfinished" else float(value(e)))
            for e in trajectories
        ]

    replies = [turn for trajectory in own for turn in trajectory.turns]
    malformed = {"own": sum(turn.action.kind == "malformed" for turn in replies) / max(1, len(replies))}
    by_condition = {
        "own": results(own, lambda e: e.won),
        "own_first": results(
            own, lambda e: e.first_submission is not None and e.turns[e.first_submission].won
        ),
        "ideal": results(own, lambda e: ideal_chance(e.game, experiments_before_submitting(e), prior)),
        "random": results(own, lambda e: ideal_chance(e.game, as_many_random_scenes(e), prior)),
        "seed_only": [Result.of_class(e.game.hidden, ideal_chance(e.game, [], prior)) for e in own],
    }
    for condition, experiments in given.items():
        envs = ((play_id_for(e.game, seed), OneSubmission(e.game, experiments[e.game.id])) for e in own)
        trajectories = list(collect(envs, player))
        by_condition[condition] = results(trajectories, lambda e: e.won)
        answers = [e.turns[-1].action for e in trajectories if not e.error]
        unreadable = sum(not isinstance(action, Submit) for action in answers)
        malformed[condition] = unreadable / max(1, len(answers))
    return {condition: by_condition[condition] for condition in CONDITIONS}, malformed
