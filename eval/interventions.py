"""What the checks at commitment did in a run, or would have done in one that had none."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from typing import Any

import numpy as np

from zendo_rl.game.dialects import DIALECTS
from zendo_rl.game.dialects.base import Dialect
from zendo_rl.game.env import ZendoTrajectory
from zendo_rl.game.episode import Malformed, Observation, Refusal, SentBack, Submit
from zendo_rl.game.rules import RuleError
from zendo_rl.game.space import space_of
from zendo_rl.players.checks import Check, fits_evidence, must_wait, send_back
from zendo_rl.rollout.runfile import RunFile


def is_right(rule: str, trajectory: ZendoTrajectory) -> bool:
    space = space_of(trajectory.game.hidden.world)
    try:
        return np.array_equal(space.evaluate(rule), space.truth(trajectory.game.hidden.rule))
    except RuleError:
        return False


def check_effects(trajectories: Iterable[ZendoTrajectory]) -> dict[str, Any]:
    """Counts within one run. Rescues and harm need its bare twin: see `against_bare`."""
    counts: Counter[str] = Counter()
    fired: dict[str, Counter[str]] = defaultdict(Counter)
    for trajectory in trajectories:
        if trajectory.outcome == "unfinished":
            continue
        turns, end = trajectory.turns, trajectory.observations()[-1]
        replies = [
            reply
            for turn in turns
            for reply in (*turn.reply.rejected, turn.reply)
            if not isinstance(reply.action, Refusal)
        ]
        sent_back = [turn.action for turn in turns if isinstance(turn.action, SentBack)]
        used = sum(action.cost for action in sent_back)
        used += sum(
            end.settings.malformed_cost
            for t in turns
            if isinstance(t.action, Malformed) and t.reply.forced == "experiment"
        )
        counts.update(
            games=1,
            wins=trajectory.won,
            delivered=sum(isinstance(turn.action, Submit) for turn in turns),
            refusals=sum(isinstance(turn.action, Refusal) for turn in turns),
            lost_to_turns=not trajectory.won
            and end.submissions_left > 0
            and end.budget < end.settings.submission_cost <= end.budget + used,
            notes=sum(bool(turn.reply.note) for turn in turns),
            calls=len(replies),
            tokens=sum(reply.usage[1] for reply in replies if reply.usage),
        )
        stopped = [(action.check, action.rule) for action in sent_back]
        stopped += [("gate", getattr(r.action, "rule", "")) for turn in turns for r in turn.reply.rejected]
        for check, rule in stopped:
            fired[check].update(fired=1, false_alarms=is_right(rule, trajectory))
    return {
        **{name: int(count) for name, count in counts.items()},
        "delivered_right": counts["wins"] / counts["delivered"] if counts["delivered"] else None,
        "false_alarms": sum(check["false_alarms"] for check in fired.values()),
        "by_check": {
            check: {name: int(count) for name, count in tally.items()} for check, tally in fired.items()
        },
    }


def against_bare(bare: RunFile, checked: RunFile, tiers: Sequence[str] | None) -> dict[str, Any]:
    """Over the games of these tiers, or of all, that both runs finished."""
    before, after = (
        {
            r["id"]: r["outcome"]
            for r in run.records()
            if r["outcome"] != "unfinished" and r["tier"] in (tiers or [r["tier"]])
        }
        for run in (bare, checked)
    )
    paired = before.keys() & after.keys()
    changes = Counter((before[id], after[id]) for id in paired)
    without, under = (
        check_effects(e for e in run.trajectories() if e.game.id in paired) for run in (bare, checked)
    )
    for check in map(Check.parse, checked.header["checks"]):
        if check.name == "force":  # what it held back is only to be seen in the bare run
            held_back = would_fire(bare, check, paired)["by_check"]
            under["by_check"] |= held_back
            under["false_alarms"] += sum(tally["false_alarms"] for tally in held_back.values())
    extra = {f"extra_{name}": under.get(name, 0) - without.get(name, 0) for name in ("calls", "tokens")}
    return (
        under | extra | {"rescues": changes["loss", "win"], "harm": changes["win", "loss"], "bare": without}
    )


def first_firing(trajectory: ZendoTrajectory, check: Check, dialect: Dialect) -> tuple[int, str, str] | None:
    """The turn, the check and the rule. After it, a live game would have gone another way."""
    for number, (seen, turn) in enumerate(zip(trajectory.observations(), trajectory.turns)):
        said = (
            dialect.read(turn.reply.text, seen.world) if isinstance(turn.action, Malformed) else turn.action
        )
        if isinstance(said, Submit) and (name := _fires(check, said.rule, seen)):
            return number, name, said.rule
    return None


def _fires(check: Check, rule: str, seen: Observation) -> str | None:
    match check.name:
        case "send-back" if sent_back := send_back(rule, seen, check.amount):
            return sent_back.check
        case "gate" if not fits_evidence(rule, seen):
            return "gate"
        case "force" if must_wait(seen, check.amount):
            return "force"
    return None


def would_fire(run: RunFile, check: Check, only: Container[str] | None = None) -> dict[str, Any]:
    """Show and remind only add to the prompt, so they never fire."""
    dialect, games = DIALECTS[run.header.get("dialect", "compact")], 0
    fired: dict[str, Counter[str]] = defaultdict(Counter)
    for trajectory in (e for e in run.trajectories() if only is None or e.game.id in only):
        games += 1
        if firing := first_firing(trajectory, check, dialect):
            fired[firing[1]].update(fired=1, false_alarms=int(is_right(firing[2], trajectory)))
    return {"games": games, "by_check": {name: dict(tally) for name, tally in fired.items()}}
