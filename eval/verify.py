"""Replaying a run file against the engine."""

from zendo_rl.core.seeding import digest
from zendo_rl.data.curriculum import Curriculum
from zendo_rl.data.exclusions import recorded_exclusions
from zendo_rl.errors import UserError, located
from zendo_rl.eval.priors import run_prior
from zendo_rl.game.dealing import fingerprint
from zendo_rl.game.dialects import DIALECTS
from zendo_rl.game.dialects.base import Dialect
from zendo_rl.game.env import ZendoEnv, ZendoTrajectory
from zendo_rl.game.episode import Action, Experiment, Malformed, Observation, Refusal, SentBack, Submit, Turn
from zendo_rl.game.prior import Prior
from zendo_rl.game.rules import RuleError, parse_rule
from zendo_rl.game.space import space_of
from zendo_rl.players.checks import Check, fits_evidence, send_back, shown
from zendo_rl.rollout.runfile import RunFile
from zendo_rl.rollout.text_game import TextGames


def verify(run: RunFile) -> int:
    """Raises at the first game that the engine would not have played so. Returns the number of games."""
    header, ids = run.header, []
    planned = header.get("games", {})
    checks = dict(Check.parse(check) for check in header.get("checks", []))
    less_excluded = header.get("excluded") and "prior" not in header
    prior = Curriculum(excluded=recorded_exclusions(run)).prior if less_excluded else run_prior(run)
    # A training run's belief depends on what it excluded, which older files don't hold.
    exact_notices = planned.get("set") != "train" or "excluded" in header
    for trajectory in run.trajectories():
        game = trajectory.game
        with located(f"{run.path}, game {game.id}"):
            _replay(trajectory, DIALECTS.get(header.get("dialect", "")))
            if checks:
                _replay_checks(trajectory, checks, prior.public, exact_notices)
            if planned and game.id.rpartition("#")[2] != fingerprint(game.hidden, game.seeds):
                raise UserError("its rule, tier, family or seeds are not those it was dealt")
        ids.append(game.id)
    complete = "by_tier" in planned and len(ids) == planned["count"]
    if len(ids) > planned.get("count", len(ids)) or (complete and digest(*sorted(ids)) != planned["digest"]):
        raise UserError(f"{run.path}: its games are not the set that its header names")
    return len(ids)


def verify_text(run: RunFile, env: str) -> int:
    """The same for a text game. The caller names the env, since a run file may not choose code to run."""
    planned = run.header.get("games", {})
    games = TextGames(env, "train" if planned.get("set") == "train" else "dev", planned.get("name", "dev"))
    count = 0
    for trajectory in run.text_trajectories():
        with located(f"{run.path}, game {trajectory.game.id}"):
            games.replay(trajectory)
            number = trajectory.game.id.rpartition("#")[0].rpartition("-")[2]
            in_set = number.isdecimal() and int(number) < planned.get("count", 0)
            if not in_set or games[int(number)] != trajectory.game:
                raise UserError("it is not in the set that the header names")
        count += 1
    return count


def _replay(trajectory: ZendoTrajectory, dialect: Dialect | None) -> None:
    world = trajectory.game.hidden.world
    space, env = space_of(world), ZendoEnv(trajectory.game)
    truth = space.truth(trajectory.game.hidden.rule)
    if [(label, space.label(truth, scene)) for scene, label in trajectory.game.seeds] != [
        (True, True),
        (False, False),
    ]:
        raise UserError("the seeds are not one positive and one negative scene under the rule")
    for number, turn in enumerate(trajectory.turns, 1):
        with located(f"turn {number}"):
            if env.outcome:
                raise UserError("the game was already over")
            if dialect:
                _check_reply(turn, dialect, env.observe())
            env.step(turn.reply)
            replayed = env.observe().turns[-1]
            if replayed.action != turn.action:
                raise UserError(f"the move is illegal: {getattr(replayed.action, 'reason', '')}")
            if replayed.won != turn.won:
                raise UserError(f"the verdict should be {'correct' if replayed.won else 'wrong'}")
            if turn.example and space.label(truth, turn.example.scene) != turn.example.label:
                raise UserError("the label is wrong")
            if (
                isinstance(turn.action, Submit)
                and turn.example
                and turn.example != replayed.example  # the engine's own needs no second look
                and not space.contradicted(turn.action.rule, [turn.example])
            ):
                raise UserError("the counterexample doesn't refute the submission")
    outcome = env.trajectory(trajectory.error).outcome
    if outcome != trajectory.outcome:
        raise UserError(f"the outcome should be {outcome}")


def _check_reply(turn: Turn, dialect: Dialect, seen: Observation) -> None:
    readings = (read(turn.reply.text, seen.world) for read in (dialect.read, dialect.read_plain))
    if not any(_records(turn, said, seen) for said in readings):
        raise UserError("the reply doesn't say what the turn records")


def _records(turn: Turn, said: Action, seen: Observation) -> bool:
    match turn.action:
        case Experiment() | Submit():
            matches = said == turn.action
        case SentBack(rule):
            matches = said == Submit(rule)
        case Malformed() if isinstance(said, Submit) and turn.reply.forced != "experiment":
            matches = not _parses(said.rule, seen)
        case _:
            matches = not isinstance(said, Experiment) or len(said.scene) > seen.world.max_pieces
    return matches


def _parses(rule: str, seen: Observation) -> bool:
    try:
        parse_rule(rule, seen.world)
    except RuleError:
        return False
    return True


def _replay_checks(
    trajectory: ZendoTrajectory, checks: dict[str, int], prior: Prior, exact_notices: bool
) -> None:
    for number, (seen, turn) in enumerate(zip(trajectory.observations(), trajectory.turns), 1):
        expected, action = shown(seen._replace(forced=None), checks, prior), turn.action
        agrees = (expected.forced == "experiment") == (seen.forced == "experiment")
        agrees &= expected.notice == seen.notice or not exact_notices
        if isinstance(action, Submit | SentBack):
            fired = send_back(action.rule, seen, checks["send-back"]) if "send-back" in checks else None
            agrees &= action == (fired or Submit(action.rule)) and expected.forced != "experiment"
            agrees &= "gate" not in checks or fits_evidence(action.rule, seen)
        agrees &= not any(fits_evidence(getattr(r.action, "rule", ""), seen) for r in turn.reply.rejected)
        agrees &= isinstance(action, Refusal) == (len(turn.reply.rejected) == checks.get("gate"))
        if not agrees:
            raise UserError(f"turn {number}: the checks would have acted otherwise")
