"""Finding the rules that a reply's free text quotes."""

import html
import re
from collections.abc import Iterator

from zendo_rl.game.episode import Submit, Turn
from zendo_rl.game.rules import KEYWORDS, MAX_BRACKET_DEPTH, RuleError, parse_rule, rule_words
from zendo_rl.game.world import World

_UNICODE_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})")
# What JSON and Markdown put inside a rule: escaped spaces, quote marks at a line's start, and emphasis.
_MARKUP = re.compile(r"\\[nrt]|^[ \t]*(?:>[ \t])+|[\\`*\"'#]", re.MULTILINE)


def may_quote(turn: Turn) -> bool:
    """A quick test. Most replies have no bracket, or only those of the rule that they submit."""
    text, submitted = turn.reply.text, _submitted(turn)
    return "(" in turn.reply.reasoning or "(" in text.replace(submitted, "", 1)


def quoted_rules(turn: Turn, world: World) -> set[str]:
    """Those in its reasoning or its answer that can be read in this world, but for the one it submits."""
    if not may_quote(turn):
        return set()
    found = {rule for text in (turn.reply.reasoning, turn.reply.text) for rule in _rules_in(text, world)}
    return found - {" ".join(rule_words(_submitted(turn)))}


def _submitted(turn: Turn) -> str:
    return turn.action.rule if isinstance(turn.action, Submit) else ""


def _rules_in(text: str, world: World) -> Iterator[str]:
    """Whole rules only: a part of one is no more stated than it is in a submission."""
    unescaped = _UNICODE_ESCAPE.sub(lambda code: chr(int(code[1], 16)), html.unescape(text))
    words, start = rule_words(_MARKUP.sub(" ", unescaped)), 0
    while start < len(words) - 1:
        if words[start] == "(" and words[start + 1] in KEYWORDS:
            end, unclosed = _extent(words, start, world)
            rule = " ".join(words[start:end] + [")"] * unclosed)
            try:
                parse_rule(rule, world)
            except RuleError:
                pass
            else:
                yield rule
                start = end
                continue
        start += 1


def _extent(words: list[str], start: int, world: World) -> tuple[int, int]:
    """Where the bracket closes or prose resumes, and how many brackets are then still open."""
    depth = 0
    for position in range(start, len(words)):
        word = words[position]
        continues = word in ("(", ")", "true", "false") or word.isdigit() or word.upper() in world.vocabulary
        if depth and words[position - 1] == ")" and not continues:
            return position, depth
        depth += (word == "(") - (word == ")")
        if not 0 < depth <= MAX_BRACKET_DEPTH:
            return position + 1, depth
    return len(words), depth
