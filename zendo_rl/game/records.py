"""Zendo's trajectories as the JSON objects of a run file, and back."""

from zendo_rl.core.records import Record, reply_fields, reply_from_json
from zendo_rl.core.trajectory import Reply
from zendo_rl.errors import UserError
from zendo_rl.game.env import Game, ZendoTrajectory
from zendo_rl.game.episode import (
    Action,
    Example,
    Experiment,
    Guess,
    Malformed,
    Refusal,
    SentBack,
    Submit,
    Turn,
)
from zendo_rl.game.rules import RuleClass
from zendo_rl.game.settings import STANDARD, GameSettings
from zendo_rl.game.world import World


def trajectory_to_json(trajectory: ZendoTrajectory) -> Record:
    hidden = trajectory.game.hidden
    record = {
        "type": "game",
        "id": trajectory.game.id,
        "tier": hidden.tier,
        "family": hidden.family,
        "split": hidden.split,
        "rule": hidden.rule,
        "outcome": trajectory.outcome,
        "seeds": [_example_to_json(seed, hidden.world) for seed in trajectory.game.seeds],
        "turns": [_turn_to_json(turn, hidden.world) for turn in trajectory.turns],
    }
    return record | {"error": trajectory.error} if trajectory.error else record


def _example_to_json(example: Example, world: World) -> Record:
    return {"scene": world.scene_to_json(example.scene), "label": example.label}


def _turn_to_json(turn: Turn, world: World) -> Record:
    reply = turn.reply
    record: Record = {"action": turn.action.kind, "reply": reply.text}
    match turn.action:
        case Experiment() if turn.example:
            record |= _example_to_json(turn.example, world)
        case Submit(rule):
            record |= {"rule": rule, "correct": turn.won}
            if turn.example:
                record["counterexample"] = _example_to_json(turn.example, world)
        case Malformed(reason):
            record["reason"] = reason
        case SentBack(rule, check, reason, cost):
            record |= {"rule": rule, "check": check, "reason": reason, "cost": cost}
    record |= reply_fields(reply)
    if reply.guesses:
        record["guesses"] = [guess._asdict() for guess in reply.guesses]
    if reply.rejected:
        record["rejected"] = [
            {"reply": other.text, "rule": getattr(other.action, "rule", ""), "usage": other.usage}
            for other in reply.rejected
        ]
    return record


def trajectory_from_json(record: Record, world: World, settings: GameSettings = STANDARD) -> ZendoTrajectory:
    hidden = RuleClass(record["rule"], world, record["tier"], record["family"], record.get("split", ""))
    positive, negative = sorted(
        (_example(seed, world) for seed in record["seeds"]), key=lambda e: not e.label
    )
    turns = [_turn(turn, world) for turn in record["turns"]]
    return ZendoTrajectory(
        Game(record["id"], hidden, (positive, negative), 0, settings),
        turns,
        record["outcome"],
        record.get("error", ""),
    )


def _example(record: Record, world: World) -> Example:
    if not isinstance(record["label"], bool):
        raise UserError("a label must be true or false")
    return Example(world.scene_from_json(record["scene"]), record["label"])


def _turn(record: Record, world: World) -> Turn:
    action: Action
    example = None
    match record["action"]:
        case "experiment":
            example = _example(record, world)
            action = Experiment(example.scene)
        case "submit":
            if record["correct"] is not (record.get("counterexample") is None):
                raise UserError("a submission is either correct or has a counterexample")
            action = Submit(str(record["rule"]))
            example = None if record["correct"] else _example(record["counterexample"], world)
        case "malformed":
            action = Malformed(record.get("reason", ""))
        case "sent-back":
            action = SentBack(record["rule"], record["check"], record["reason"], int(record["cost"]))
        case "refusal":
            action = Refusal()
        case other:
            raise UserError(f"unknown action {other!r}")
    reply = reply_from_json(record, action)
    if "guesses" in record:
        reply.guesses = tuple(Guess(**guess) for guess in record["guesses"])
    if "rejected" in record:
        reply.rejected = tuple(
            Reply(Submit(r["rule"]), r["reply"], usage=r["usage"]) for r in record["rejected"]
        )
    return Turn(reply, action, example)
