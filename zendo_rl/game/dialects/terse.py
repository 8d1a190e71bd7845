"""The shortest dialect, for a model that learns the game from nothing: a token a piece, and prefix rules."""

import re
from functools import lru_cache

from zendo_rl.errors import UserError
from zendo_rl.game.dialects.base import MAX_ANSWER_CHARACTERS, TOO_LONG, game_rules, news
from zendo_rl.game.dialects.compact import read_scene
from zendo_rl.game.episode import (
    Action,
    Choice,
    Example,
    Experiment,
    Malformed,
    Observation,
    SentBack,
    Submit,
)
from zendo_rl.game.prefix_rules import from_prefix, to_prefix
from zendo_rl.game.settings import STANDARD, GameSettings
from zendo_rl.game.world import BASE_WORLD, Scene, World

SUBMIT, CHECK = "submit", "check"
VERDICTS = ("no", "yes")
LAST_CALL = "now"  # one more experiment would make a submission unaffordable
_PIECE = re.compile(r"\[([^\[\]]*)\]")
_ACTION_LINE = re.compile(r"^[ \t>*`-]*(submit\b|\[)", re.IGNORECASE | re.MULTILINE)


@lru_cache(maxsize=1 << 16)
def write_pieces(scene: Scene, world: World) -> str:
    return "".join(f"[{' '.join(world.words(piece))}]" for piece in scene)


def _write_example(example: Example, world: World) -> str:
    return f"{write_pieces(example.scene, world)}:{'yes' if example.label else 'no'}"


def check_opening(rule: str, world: World) -> str:
    """With a scene after it, this asks how the rule labels that scene. The answer is one of VERDICTS."""
    return f"{CHECK} {to_prefix(rule, world)}:"


def _last_action_line(answer: str) -> re.Match[str] | None:
    return next(reversed(list(_ACTION_LINE.finditer(answer))), None)


def _read(answer: str, world: World) -> Action:
    if len(answer) > MAX_ANSWER_CHARACTERS:
        return Malformed(TOO_LONG)
    line = _last_action_line(answer)
    if line is None:
        return Malformed("start with a piece or submit")
    text = answer[line.start(1) :].partition("\n")[0].strip(" \r`*.")
    try:
        if line[1] != "[":
            return Submit(from_prefix(text[len(SUBMIT) :], world))
        if _PIECE.sub("", text).strip(", "):
            return Malformed("a scene is pieces in brackets")
        return Experiment(read_scene(",".join(_PIECE.findall(text)), world))
    except UserError as error:
        return Malformed(str(error), submits=line[1] != "[")


_read_short = lru_cache(maxsize=1 << 17)(_read)


class TerseDialect:
    name = "terse"
    append_only = True

    def instructions(self, world: World, settings: GameSettings = STANDARD) -> str:
        scene = write_pieces((0, world.piece_count - 1)[: world.max_pieces], world)
        return (
            f"{game_rules(world, settings)}\nA rule may leave out its brackets and variables. "
            f"`{LAST_CALL}` warns that one more experiment would cost you a submission. "
            "Reply with one line, like one of these:\n"
            f"{scene}\n{SUBMIT} exists and {world.values[0][0]} not {world.values[1][0]}"
        )

    def prompt(self, observation: Observation) -> str:
        # What was malformed would be many tokens that such a model can't read.
        latest = news(observation, _write_example, with_faults=False)
        lines = [latest, LAST_CALL if observation.is_last_call else "", observation.notice]
        return "\n".join(filter(None, lines))

    def write(self, action: Action, world: World) -> str:
        match action:
            case Experiment(scene):
                return write_pieces(scene, world)
            case Submit(rule) | SentBack(rule):
                return f"{SUBMIT} {to_prefix(rule, world)}"
        return ""

    def read(self, answer: str, world: World) -> Action:
        return _read_short(answer, world) if len(answer) < 200 else _read(answer, world)

    read_plain = read

    def opening(self, choice: Choice) -> str:
        """An experiment has no word of its own."""
        return SUBMIT if choice == "submit" else ""

    def choice_offset(self, answer: str, world: World = BASE_WORLD) -> int | None:
        line = _last_action_line(answer)
        return line.start(1) if line else None

    def grammar(self, world: World) -> dict[Choice, str]:
        more = " piece?" * (world.max_pieces - 1)
        return {
            "experiment": f'experiment: piece{more}\npiece: "[" COLOR " " SHAPE " " SIZE " " ORIENTATION "]"',
            "submit": f'submit: "{SUBMIT} " rule0',
        }
