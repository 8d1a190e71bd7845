"""The training dialect: a few words a turn, and one growing conversation a game."""

import re
from functools import lru_cache
from itertools import groupby

from zendo_rl.errors import UserError
from zendo_rl.game.dialects.base import MAX_ANSWER_CHARACTERS, TOO_LONG, game_rules, news
from zendo_rl.game.dialects.prose import find_action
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
from zendo_rl.game.settings import STANDARD, GameSettings
from zendo_rl.game.world import ATTRIBUTES, BASE_WORLD, Scene, World

_OPENINGS = {"experiment": "test", "submit": "submit"}
_ACTION_LINE = re.compile(r"^[ \t>*`-]*(test|submit)\b[*:]*", re.IGNORECASE | re.MULTILINE)


@lru_cache(maxsize=1 << 16)
def write_scene(scene: Scene, world: World) -> str:
    runs = [(" ".join(world.words(piece)), len(list(copies))) for piece, copies in groupby(scene)]
    return ", ".join(words if copies == 1 else f"{words} x{copies}" for words, copies in runs)


def read_scene(text: str, world: World) -> Scene:
    """Pieces are separated by commas. A piece's four words may come in any order."""
    scene: Scene = ()
    for part in text.upper().split(","):
        words, copies = part.split(), 1
        if words and re.fullmatch(r"X[0-9]{1,3}", words[-1]):
            copies = int(words.pop()[1:])
            world.check_size(copies)
        if len(words) != len(ATTRIBUTES):
            raise UserError("a piece is a color, shape, size and orientation")
        given = {world.vocabulary[word][0]: word for word in words if word in world.vocabulary}
        scene += (world.piece([given.get(attribute) for attribute in range(len(ATTRIBUTES))]),) * copies
        world.check_size(len(scene))
    return scene


def write_example(example: Example, world: World) -> str:
    return f"{'yes' if example.label else 'no'}: {write_scene(example.scene, world)}"


def _last_action_line(answer: str) -> re.Match[str] | None:
    return next(reversed(list(_ACTION_LINE.finditer(answer))), None)


def _read(answer: str, world: World) -> Action:
    found = find_action(answer, world) if len(answer) <= MAX_ANSWER_CHARACTERS else None
    return _read_plain(found[1] if found else answer, world)


def _read_plain(answer: str, world: World) -> Action:
    if len(answer) > MAX_ANSWER_CHARACTERS:
        return Malformed(TOO_LONG)
    line = _last_action_line(answer)
    if line is None:
        return Malformed("start with test or submit")
    rest = answer[line.end() :].strip(" \t\r\n`*")
    if line[1].lower() == "submit":
        return Submit(_leading_rule(rest))
    try:
        return Experiment(read_scene(rest.partition("\n")[0].strip(" \r`*."), world))
    except UserError as error:
        return Malformed(str(error))


def _leading_rule(text: str) -> str:
    """A rule may run over several lines. It ends with the line on which its brackets close."""
    lines, depth = [], 0
    for line in text.splitlines():
        lines.append(line)
        depth += line.count("(") - line.count(")")
        if depth <= 0:
            break
    return " ".join(" ".join(lines).strip(" `*.").split())


_read_short = lru_cache(maxsize=1 << 14)(_read)


class CompactDialect:
    name = "compact"
    append_only = True

    def instructions(self, world: World, settings: GameSettings = STANDARD) -> str:
        first, last = world.words(0), world.words(world.piece_count - 1)
        scene = write_scene((0, 0, world.piece_count - 1)[-world.max_pieces :], world)
        return (
            f"{game_rules(world, settings)}\n"
            "Reply with one line, like one of these (x2 means two such pieces):\n"
            f"test {scene}\nsubmit (exists x0 (and (= (color x0) {first[0]}) (= (shape x0) {last[1]})))"
        )

    def prompt(self, observation: Observation) -> str:
        lines = [news(observation, write_example, with_faults=True), observation.notice]
        return "\n".join(filter(None, lines))

    def write(self, action: Action, world: World) -> str:
        match action:
            case Experiment(scene):
                return f"test {write_scene(scene, world)}"
            case Submit(rule) | SentBack(rule):
                return f"submit {rule}"
        return ""

    def read(self, answer: str, world: World) -> Action:
        return _read_short(answer, world) if len(answer) < 200 else _read(answer, world)

    def read_plain(self, answer: str, world: World) -> Action:
        return _read_plain(answer, world)

    def opening(self, choice: Choice) -> str:
        return _OPENINGS[choice]

    def choice_offset(self, answer: str, world: World = BASE_WORLD) -> int | None:
        if found := find_action(answer, world):
            return found[0]
        line = _last_action_line(answer)
        return line.start(1) if line else None

    def grammar(self, world: World) -> dict[Choice, str]:
        piece = ' " " '.join(attribute.upper() for attribute in ATTRIBUTES)
        return {
            "experiment": f"""experiment: "test " scene{world.max_pieces}
piece: {piece}
{_scene_grammar(world.max_pieces)}""",
            "submit": 'submit: "submit " rule0',
        }


def _scene_grammar(max_pieces: int) -> str:
    """`sceneN` is a scene of at most N pieces."""
    lines = []
    for room in range(1, max_pieces + 1):
        runs = [
            "piece"
            + (f' " x{copies}"' if copies > 1 else "")
            + (f' (", " scene{room - copies})?' if copies < room else "")
            for copies in range(1, room + 1)
        ]
        lines.append(f"scene{room}: {' | '.join(runs)}")
    return "\n".join(lines)
