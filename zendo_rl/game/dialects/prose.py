"""Finding a compact action in a reply that says more than the action."""

import re
from itertools import takewhile

from zendo_rl.game.dialects.marks import unmarked
from zendo_rl.game.world import World

_KEYWORD = re.compile(r"\b(test|submit)\b[\s:]*", re.IGNORECASE)
_BULLET = r"(?:[\s>#•+-]|\d{1,2}[.)]\s)*"
# What may stand before an action on its line. After a label, as in "Final answer: submit …", it is the line.
_LINE_START = re.compile(
    rf"{_BULLET}(?:(?!(?:if|then|else|otherwise)\b)[\w' ]{{1,30}}\s*:\s*)?\"?", re.IGNORECASE
)
# Within a sentence it must be set off or announced, since a sentence may only mention it.
_SET_OFF = re.compile(r"(?:[\t:\"]|\b(?:i(?:['’]ll| will)?|let(?: me|['’]s))(?: now)?)\s*$", re.IGNORECASE)
_HEDGE = re.compile(r"\b(?:if|not|could|might|would|later|before|until|otherwise)\b|n['’]t", re.IGNORECASE)
_ASIDE = r"[.!\"—–#]|- |//|(?:,\s*)?\b(?:because|since|to|which|so|as|and (?:see|check)|is|next|now)\b"
_AFTER_SCENE = re.compile(rf"(?<=\w)\s*(?:{_ASIDE}|\()", re.IGNORECASE)
_AFTER_RULE = re.compile(
    rf" *\t\s*(?!(?:and|or|implies)\b)\w|\s*(?:{_ASIDE}|\([a-z]+ [a-z ]{{12}})", re.IGNORECASE
)
_RULE_START = re.compile(r"\(\s*(?:not|and|or|implies|exists|forall|even|odd|[=<>])|(?:true|false)\b", re.I)
_NEARBY = 200  # characters
_MAX_KEYWORDS_TRIED = 200


def find_action(answer: str, world: World) -> tuple[int, str] | None:
    """Where the last action begins, and the action as one plain line. One that opens its line comes first."""
    text, within_sentence = unmarked(answer), None
    for keyword in reversed(list(_KEYWORD.finditer(text))[-_MAX_KEYWORDS_TRIED:]):
        rest = text[keyword.end() :]
        said = _rule(rest) if keyword[1].lower() == "submit" else _scene(rest, "\n" in keyword[0], world)
        if not said:
            continue
        found = keyword.start(), f"{keyword[1]} {said}"
        before = text[max(0, keyword.start() - _NEARBY) : keyword.start()].rpartition("\n")[2]
        if _LINE_START.fullmatch(before):
            return found
        if _SET_OFF.search(before) and not _HEDGE.search(re.split(r"[.!?;]\s", before)[-1]):
            within_sentence = within_sentence or found
    return within_sentence


def _rule(text: str) -> str:
    """It may run over several lines. What follows it on its last line stays, unless that is plainly prose."""
    text = text.removeprefix('"')
    if not (start := _RULE_START.match(text)):
        return ""
    end, depth = start.end(), 0
    for bracket in re.finditer(r"[()]", text) if text[0] == "(" else ():
        end, depth = bracket.end(), depth + (1 if bracket[0] == "(" else -1)
        if not depth:
            break
    after = text[end:].partition("\n")[0]
    return " ".join((text[:end] + ("" if _AFTER_RULE.match(after) else after)).split())


def _scene(text: str, is_list: bool, world: World) -> str:
    """Its pieces may be listed, one a line."""

    def starts_with_piece(line: str) -> bool:
        return sum(word in world.vocabulary for word in re.findall(r"\w+", line.upper())[:3]) >= 2

    lines = (line[re.match(_BULLET, line).end() :].strip() for line in text.split("\n", 20)[:20])  # type: ignore[union-attr]
    listed = list(takewhile(starts_with_piece, lines))
    runs_on = sum(1 for _ in takewhile(lambda line: line.endswith(","), listed))
    pieces = []
    for line in listed if is_list else listed[: runs_on + 1]:
        line = re.sub(r"\((x\d+)\)", r"\1", line.removeprefix('"'))
        pieces.append(_before_any_aside(line, world).rstrip(", \t"))
    return " ".join(re.sub(r",?(?<!\s)\s+and\s|;", ", ", ", ".join(pieces)).split())


def _before_any_aside(line: str, world: World) -> str:
    """More pieces are never dropped as an aside: that would play another scene than the one written."""
    for aside in _AFTER_SCENE.finditer(line):
        following = re.findall(r"\w+", line[aside.start() : aside.start() + _NEARBY].upper())[:4]
        if sum(word in world.vocabulary for word in following) < 3:
            return line[: aside.start()]
    return line
