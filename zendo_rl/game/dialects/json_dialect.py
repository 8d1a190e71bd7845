"""ZendoBench's style: each decision is a fresh system prompt and one JSON observation."""

import json
import re
from typing import Any

from zendo_rl.errors import UserError
from zendo_rl.game.dialects.base import MAX_ANSWER_CHARACTERS, TOO_LONG, game_rules
from zendo_rl.game.dialects.marks import unmarked
from zendo_rl.game.episode import (
    Action,
    Choice,
    Experiment,
    Malformed,
    Observation,
    SentBack,
    Submit,
)
from zendo_rl.game.settings import STANDARD, GameSettings
from zendo_rl.game.world import ATTRIBUTES, BASE_WORLD, Scene, World

_ACTIONS = {"experiment": "BUILD_EXPERIMENT", "submit": "SUBMIT_FOR_REVIEW"}
_CHOICES = {word.lower(): choice for choice, name in _ACTIONS.items() for word in (choice, name)}
_ACTION_KEY = re.compile(r'"action"\s*:\s*"', re.IGNORECASE)
_OBJECT_START = re.compile(r'\{\s*"')
_TRAILING_COMMA = re.compile(r",(?=\s*[]}])")
_MAX_OBJECTS_TRIED = 500


def _dumps(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def _tidied(answer: str) -> str:
    """Without marks or trailing commas. All else keeps its position."""
    return _TRAILING_COMMA.sub(" ", unmarked(answer))


def _last_action(answer: str) -> tuple[dict[str, Any], int] | None:
    """The last JSON object with an `action`, and where it starts."""
    for start in reversed([match.start() for match in _OBJECT_START.finditer(answer)][-_MAX_OBJECTS_TRIED:]):
        try:
            found, _ = json.JSONDecoder(strict=False).raw_decode(answer, start)
        except ValueError, RecursionError:
            continue
        fields = {key.lower(): value for key, value in found.items()}
        if "action" in fields:
            return fields, start
    return None


class JsonDialect:
    name = "json"
    append_only = False

    def instructions(self, world: World, settings: GameSettings = STANDARD) -> str:
        experiment = self.write(Experiment((0,)), world)
        submission = self.write(Submit(f"(exists x0 (= (color x0) {world.values[0][0]}))"), world)
        rules = game_rules(world, settings)
        return f"{rules}\nReply with one JSON object, like one of these:\n{experiment}\n{submission}"

    def prompt(self, observation: Observation) -> str:
        world = observation.world
        allowed = {f"allowed_{name}s": names for name, names in zip(ATTRIBUTES, world.values)}
        state: dict[str, Any] = {
            "constraints": {**allowed, "max_pieces": world.max_pieces, "ordered": world.ordered},
            "costs": {
                _ACTIONS["experiment"]: observation.settings.experiment_cost,
                _ACTIONS["submit"]: observation.settings.submission_cost,
            },
            "evidence": self._evidence(observation),
            "rejected_rules": [
                turn.action.rule for turn in observation.turns if isinstance(turn.action, Submit)
            ],
            "budget_remaining": observation.budget,
            "submissions_remaining": observation.submissions_left,
            "available_actions": [
                name for choice, name in _ACTIONS.items() if observation.forced in (None, choice)
            ],
        }
        match observation.turns[-1].action if observation.turns else None:
            case Malformed(reason):
                state["error"] = reason
            case SentBack(rule, _, reason):
                state["sent_back"] = {"rule": rule, "reason": reason}
        if observation.notice:
            state["notice"] = observation.notice
        return _dumps(state)

    def _evidence(self, observation: Observation) -> list[dict[str, Any]]:
        """One entry a scene, with every source that showed it."""
        world = observation.world
        shown = [(seed, "seed") for seed in observation.seeds] + [
            (turn.example, "counterexample" if isinstance(turn.action, Submit) else "experiment")
            for turn in observation.turns
            if turn.example
        ]
        entries: dict[Scene, dict[str, Any]] = {}
        for (scene, label), source in shown:
            entry = {"scene": world.scene_to_json(scene), "label": label, "sources": []}
            entries.setdefault(scene, entry)["sources"].append({"type": source})
        return list(entries.values())

    def write(self, action: Action, world: World) -> str:
        match action:
            case Experiment(scene):
                return _dumps({"action": "experiment", "scene": world.scene_to_json(scene)})
            case Submit(rule) | SentBack(rule):
                return _dumps({"action": "submit", "rule": rule})
        return ""

    def read(self, answer: str, world: World) -> Action:
        return self.read_plain(answer if len(answer) > MAX_ANSWER_CHARACTERS else _tidied(answer), world)

    def read_plain(self, answer: str, world: World) -> Action:
        if len(answer) > MAX_ANSWER_CHARACTERS:
            return Malformed(TOO_LONG)
        found = _last_action(answer)
        if found is None:
            return Malformed("reply with one JSON object that has an action")
        fields, _ = found
        choice = _CHOICES.get(fields["action"].strip().lower()) if isinstance(fields["action"], str) else None
        if choice == "submit":
            rule = fields.get("rule")
            # JSON escapes can spell half a character, which no file could hold.
            return Submit(
                " ".join(rule.encode(errors="replace").decode().split()) if isinstance(rule, str) else ""
            )
        if choice is None:
            return Malformed("the action must be experiment or submit")
        try:
            return Experiment(world.scene_from_json(fields.get("scene")))
        except UserError as error:
            return Malformed(str(error))

    def opening(self, choice: Choice) -> str:
        return f'{{"action":"{choice}'

    def choice_offset(self, answer: str, world: World = BASE_WORLD) -> int | None:
        answer = _tidied(answer)
        found = _last_action(answer)
        key = _ACTION_KEY.search(answer, found[1]) if found else None
        return key.end() if key else None

    def grammar(self, world: World) -> dict[Choice, str]:
        def text(literal: str) -> str:
            return json.dumps(literal)

        openers = ['{"', *['","'] * (len(ATTRIBUTES) - 1)]
        fields = " ".join(
            text(f'{opener}{name}":"') + f" {name.upper()}" for opener, name in zip(openers, ATTRIBUTES)
        )
        more = ' ("," piece)?' * (world.max_pieces - 1)
        scene = text('{"action":"experiment","scene":[')
        rule, close = text('{"action":"submit","rule":"'), text('"}')
        return {
            "experiment": f'experiment: {scene} piece{more} "]}}"\npiece: {fields} {close}',
            "submit": f"submit: {rule} rule0 {close}",
        }
