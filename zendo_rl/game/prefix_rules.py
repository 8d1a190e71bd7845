"""Rules without brackets or variables, a word for each operator: `exists and RED not FLAT`.

A value tests the innermost piece, and a relation runs from the piece around it to that one.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from zendo_rl.game.rules import COMPARISONS, RELATIONS, Node, RuleError, parse_rule
from zendo_rl.game.world import ATTRIBUTES, World

CONVERSES = {"bigger": "smaller", "left_of": "right_of"}
_FORWARDS = {converse: relation for relation, converse in CONVERSES.items()}
_MAX_WORDS = 200
WORDS = (
    *("true", "false", "not", "and", "or", "implies", "exists", "forall", "even", "odd"),
    *(f"{op}{number}" for op in COMPARISONS for number in ("", *range(5))),
    *RELATIONS,
    *_FORWARDS,
    *(f"same_{name}" for name in ATTRIBUTES),
)


class _NoShortForm(Exception):
    pass


@lru_cache(maxsize=1 << 16)
def to_prefix(rule: str, world: World) -> str:
    """A rule that has no such form, or can't be read, is returned as it is."""
    try:
        return " ".join(_words(parse_rule(rule, world).tree, -1, world))
    except _NoShortForm, RuleError:
        return rule


def _words(node: Node, level: int, world: World) -> list[str]:
    """`level` is that of the innermost variable."""

    def inside(quantifier: Node) -> list[str]:
        return _words(quantifier.args[0], level + 1, world)

    match node.op, node.args:
        case "constant", (truth,):
            return ["true" if truth else "false"]
        case "and" | "or", (first, *rest):
            others = rest[0] if len(rest) == 1 else Node(node.op, tuple(rest))
            return [node.op, *_words(first, level, world), *_words(others, level, world)]
        case "not" | "implies", parts:
            return [node.op, *(word for part in parts for word in _words(part, level, world))]
        case "exists", (Node("and", parts),) if (hoisted := _hoisted(parts, level + 1)) is not None:
            return _words(hoisted, level, world)
        case "exists" | "forall", _:
            return [node.op, *inside(node)]
        case "even" | "odd", (Node("count") as count,):
            return [node.op, *inside(count)]
        case "compare", (op, Node("count") as count, Node("number", (number,))):
            return [f"{op}{number}", *inside(count)]
        case "compare", (op, Node("count") as left, Node("count") as right):
            return [op, *inside(left), *inside(right)]
        case "equal", (attribute, Node("attribute"), Node("value", (value,))) if node.free == (level,):
            return [world.values[attribute][value]]
        case "equal", (attribute, _, _) if node.free == (level - 1, level):
            return [f"same_{ATTRIBUTES[attribute]}"]
        case op, (first, _) if op in RELATIONS and node.free == (level - 1, level):
            return [CONVERSES.get(op, op) if first == level else op]
    raise _NoShortForm


def _hoisted(parts: tuple[Node, ...], level: int) -> Node | None:
    """`exists` over these parts, with the tests of an outer piece moved out to where it is innermost."""
    outer = [part for part in parts if part.free and level not in part.free]
    inner = [part for part in parts if part not in outer]
    if not outer or not inner or any(part.op != "equal" for part in outer):
        return None
    return Node(
        "and", (*outer, Node("exists", (inner[0] if len(inner) == 1 else Node("and", tuple(inner)),)))
    )


def from_prefix(text: str, world: World) -> str:
    """The rule in the rule language. Text with a bracket is in that language already."""
    words = text.lower().split()
    if "(" in text:
        return " ".join(text.split())
    if len(words) > _MAX_WORDS:
        raise RuleError(f"a rule has at most {_MAX_WORDS} words")
    unread = iter(words)
    rule = _read(unread, -1, world)
    if next(unread, None):
        raise RuleError("expected exactly one rule")
    return rule


def _read(words: Iterator[str], level: int, world: World) -> str:
    word, piece, outer = next(words, ""), f"x{level}", f"x{level - 1}"

    def bound(quantifier: str = "count") -> str:
        return f"({quantifier} x{level + 1} {_read(words, level + 1, world)})"

    match word:
        case "":
            raise RuleError("the rule is unfinished")
        case "true" | "false":
            return word
        case "not":
            return f"(not {_read(words, level, world)})"
        case "and" | "or" | "implies":
            first, rest = _read(words, level, world), _read(words, level, world)
            if word != "implies" and rest.startswith(f"({word} "):
                rest = rest[len(word) + 2 : -1]
            return f"({word} {first} {rest})"
        case "exists" | "forall":
            return bound(word)
        case "even" | "odd":
            return f"({word} {bound()})"
        case _ if word in COMPARISONS:
            return f"({word} {bound()} {bound()})"
        case _ if counted := re.fullmatch(r"([<>]?=|[<>])([0-9]{1,3})", word):
            return f"({counted[1]} {bound()} {counted[2]})"
        case _ if level >= 0 and word.upper() in world.vocabulary:
            return f"(= ({ATTRIBUTES[world.vocabulary[word.upper()][0]]} {piece}) {word.upper()})"
        case _ if level > 0 and word in RELATIONS:
            return f"({word} {outer} {piece})"
        case _ if level > 0 and word in _FORWARDS:
            return f"({_FORWARDS[word]} {piece} {outer})"
        case _ if level > 0 and word.startswith("same_") and (name := word[5:]) in ATTRIBUTES:
            return f"(= ({name} {outer}) ({name} {piece}))"
    raise RuleError("a word is out of place")
