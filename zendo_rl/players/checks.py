"""Checks at the moment of commitment, as wrappers around any player. None can see the hidden rule."""

import re
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from zendo_rl.core.trajectory import Reply
from zendo_rl.errors import UserError
from zendo_rl.game.episode import Choice, Malformed, Observation, Refusal, SentBack, Submit
from zendo_rl.game.prior import Prior
from zendo_rl.game.rules import RuleError
from zendo_rl.game.space import space_of
from zendo_rl.players.objections import hand_off_note, objection
from zendo_rl.rollout.collector import Failure, Player, PlayId

_DEFAULTS = {"send-back": 1, "gate": 5, "force": None, "show": 0, "remind": 3}


class Check(NamedTuple):
    name: str
    amount: int

    def __str__(self) -> str:
        return self.name if self.name == "show" else f"{self.name}={self.amount}"

    @staticmethod
    def parse(text: str) -> Check:
        found = re.fullmatch(r"([a-z-]+)(?:=([0-9]{1,3}))?", text.strip().lower())
        if found and found[1] in _DEFAULTS:
            amount = int(found[2]) if found[2] else _DEFAULTS[found[1]]
            if amount is not None and (amount or found[1] != "gate"):
                return Check(found[1], amount)
        raise UserError(
            f"unknown check {text!r}: use send-back[=COST], gate[=TRIES], force=N, show or remind[=N]"
        )


def must_wait(observation: Observation, experiments: int) -> bool:
    """Too few experiments were run, and one more leaves every submission affordable."""
    return observation.experiments < experiments and not observation.is_last_call


class Checked:
    """The player, under any mix of checks."""

    def __init__(self, player: Player, checks: list[Check], prior: Prior) -> None:
        self.player, self.checks, self.prior = player, dict(checks), prior
        self._seen: dict[PlayId, Observation] = {}
        self._rejected: dict[PlayId, list[Reply]] = defaultdict(list)

    @property
    def capacity(self) -> int:
        return self.player.capacity

    def ask(self, play_id: PlayId, observation: Observation) -> None:
        self._seen[play_id] = shown(observation, self.checks, self.prior)
        self.player.ask(play_id, self._seen[play_id])

    def answers(self) -> list[tuple[PlayId, Reply | Failure]]:
        answers: list[tuple[PlayId, Reply | Failure]] = []
        for play_id, reply in self.player.answers():
            if isinstance(reply, Failure):
                answers.append((play_id, reply))
            elif checked := self._checked(play_id, reply):
                seen, rejected = self._seen[play_id], tuple(self._rejected.pop(play_id, ()))
                answers.append(
                    (play_id, replace(checked, forced=seen.forced, notice=seen.notice, rejected=rejected))
                )
            else:
                self.player.ask(play_id, self._seen[play_id])
        return answers

    def _checked(self, play_id: PlayId, reply: Reply) -> Reply | None:
        """The reply that reaches the game, or None to have it sampled again."""
        seen, checks = self._seen[play_id], self.checks
        if not isinstance(reply.action, Submit):
            # Once a candidate has failed, the gate is looking for a rule, and nothing else will do.
            return self._reject(play_id, reply) if self._rejected.get(play_id) else reply
        rule = reply.action.rule
        if seen.forced == "experiment":
            return replace(reply, action=Malformed(f"run {checks['force']} experiments before you submit"))
        if "gate" in checks and not fits_evidence(rule, seen):
            return self._reject(play_id, reply)
        if "send-back" in checks:
            if sent_back := send_back(rule, seen, checks["send-back"]):
                return replace(reply, action=sent_back)
            return replace(reply, note=hand_off_note(reply, seen, self.prior))
        return reply

    def _reject(self, play_id: PlayId, reply: Reply) -> Reply | None:
        self._rejected[play_id].append(reply)
        if len(self._rejected[play_id]) >= self.checks["gate"]:
            return Reply(Refusal())
        self._seen[play_id] = self._seen[play_id]._replace(forced="submit")
        return None

    def leave(self, play_id: PlayId) -> None:
        self._seen.pop(play_id, None)
        self._rejected.pop(play_id, None)
        self.player.leave(play_id)


def shown(observation: Observation, checks: dict[str, int], prior: Prior) -> Observation:
    """The observation as the checks change it."""
    notices = []
    if "show" in checks:
        notices.append(f"{len(prior.belief(observation))} fit")
    if "remind" in checks and observation.spare_experiments <= checks["remind"]:
        notices.append(f"budget {observation.budget}: submit soon")
    forced: Choice | None = (
        "experiment" if must_wait(observation, checks.get("force", 0)) else observation.forced
    )
    return observation._replace(forced=forced, notice="\n".join(notices))


def fits_evidence(rule: str, observation: Observation) -> bool:
    try:
        return not space_of(observation.world).contradicted(rule, observation.evidence)
    except RuleError:
        return False


def send_back(rule: str, observation: Observation, cost: int) -> SentBack | None:
    """Once a game, and never where the cost would leave no submission affordable."""
    used = any(isinstance(turn.action, SentBack) for turn in observation.turns)
    if used or observation.budget - cost < observation.settings.submission_cost:
        return None
    found = objection(rule, observation)
    return SentBack(rule, *found, cost) if found else None
