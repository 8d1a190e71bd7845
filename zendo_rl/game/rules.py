"""The rule language: text in, a checked syntax tree out."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from zendo_rl.errors import UserError
from zendo_rl.game.world import ATTRIBUTES, World

MAX_QUANTIFIER_DEPTH = 4
MAX_TESTS = 48
MAX_BRACKET_DEPTH = 128
MAX_CHARACTERS = 20_000

COMPARISONS = ("=", "<", "<=", ">", ">=")
RELATIONS = ("bigger", "distinct", "left_of", "adjacent")
OPERATORS = ("not", "and", "or", "implies", "exists", "forall", "count", "even", "odd")
KEYWORDS = (*OPERATORS, *COMPARISONS, *RELATIONS, *ATTRIBUTES, "true", "false")

_TOKEN = re.compile(r"\w+|[<>]=|\S", re.ASCII)
_Form = str | list["_Form"]


class RuleError(UserError):
    pass


class Node(NamedTuple):
    """One operator. A variable is the nesting level of its quantifier, so names don't matter."""

    op: str
    args: tuple[Any, ...]
    free: tuple[int, ...] = ()


class Rule(NamedTuple):
    tree: Node
    tests: int  # the rule's size
    depth: int  # how deep its quantifiers nest
    steps: int  # its tests and counts, once for each way to give their variables a slot


@lru_cache(maxsize=8192)
def parse_rule(text: str, world: World) -> Rule:
    parser = _Parser(world)
    return Rule(parser.rule(_read_form(text), ()), parser.tests, parser.depth, parser.steps)


def rule_words(text: str) -> list[str]:
    return _TOKEN.findall(" ".join(text.lower().split()))


def _read_form(text: str) -> _Form:
    if len(text) > MAX_CHARACTERS:
        raise RuleError(f"a rule has at most {MAX_CHARACTERS} characters")
    stack: list[list[_Form]] = [[]]
    for token in rule_words(text):
        if token == "(":
            if len(stack) > MAX_BRACKET_DEPTH:
                raise RuleError(f"brackets nest at most {MAX_BRACKET_DEPTH} deep")
            stack.append([])
        elif token == ")":
            if len(stack) == 1:
                raise RuleError("too many closing brackets")
            closed = stack.pop()
            stack[-1].append(closed)
        else:
            stack[-1].append(token)
    if len(stack) > 1:
        raise RuleError("a closing bracket is missing")
    if len(stack[0]) != 1:
        raise RuleError("expected exactly one rule")
    return stack[0][0]


def _name(form: _Form) -> str:
    """A short, harmless mention of the form, since errors are shown to the player."""
    if isinstance(form, str):
        return ascii(form[:24])
    return f"({_name(form[0])} ...)" if form and isinstance(form[0], str) else "a bracket"


def _joined(op: str, parts: list[Node], *first: Any) -> Node:
    return Node(op, (*first, *parts), tuple(sorted({level for part in parts for level in part.free})))


class _Parser:
    def __init__(self, world: World) -> None:
        self.world = world
        self.tests = self.depth = self.steps = 0

    def rule(self, form: _Form, scope: tuple[str, ...]) -> Node:
        match form:
            case ["not", inner]:
                node = self.rule(inner, scope)
                return node.args[0] if node.op == "not" else _joined("not", [node])
            case ["and" | "or" as op, _, _, *_] | ["implies" as op, _, _]:
                return _joined(op, [self.rule(part, scope) for part in form[1:]])
            case ["exists" | "forall" as op, variable, body]:
                return self.quantifier(op, variable, body, scope)
        self.tests += 1
        self.steps += self.world.max_pieces ** len(scope)
        if self.tests > MAX_TESTS:
            raise RuleError(f"a rule holds at most {MAX_TESTS} tests")
        return self.test(form, scope)

    def test(self, form: _Form, scope: tuple[str, ...]) -> Node:
        match form:
            case "true" | "false":
                return Node("constant", (form == "true",))
            case ["=", left, right] if not self.is_number(left):
                return self.equality(left, right, scope)
            case [str(op), left, right] if op in COMPARISONS:
                return _joined("compare", [self.number(left, scope), self.number(right, scope)], op)
            case ["even" | "odd" as op, number]:
                return _joined(op, [self.number(number, scope)])
            case [str(op), left, right] if op in RELATIONS:
                if op in ("left_of", "adjacent") and not self.world.ordered:
                    raise RuleError(f"{op} needs a world where order matters")
                levels = (self.variable(left, scope), self.variable(right, scope))
                return Node(op, levels, tuple(sorted(set(levels))))
            case [str(op), *_] if op in KEYWORDS and op not in (*ATTRIBUTES, "count", "true", "false"):
                raise RuleError(f"{op} has the wrong number of arguments")
        raise RuleError(f"{_name(form)} is not a rule")

    def quantifier(self, op: str, variable: _Form, body: _Form, scope: tuple[str, ...]) -> Node:
        if (
            not isinstance(variable, str)
            or not variable.isidentifier()
            or variable in KEYWORDS
            or variable.upper() in self.world.vocabulary
        ):
            raise RuleError(f"{_name(variable)} can't name a variable")
        if len(scope) == MAX_QUANTIFIER_DEPTH:
            raise RuleError(f"quantifiers nest at most {MAX_QUANTIFIER_DEPTH} deep")
        self.depth = max(self.depth, len(scope) + 1)
        node = self.rule(body, (*scope, variable))
        return Node(op, (node,), tuple(level for level in node.free if level < len(scope)))

    def variable(self, form: _Form, scope: tuple[str, ...]) -> int:
        if form not in scope:
            raise RuleError(f"{_name(form)} is not a bound variable")
        return max(level for level, name in enumerate(scope) if name == form)

    @staticmethod
    def is_number(form: _Form) -> bool:
        return form.isascii() and form.isdigit() if isinstance(form, str) else form[:1] == ["count"]

    def number(self, form: _Form, scope: tuple[str, ...]) -> Node:
        match form:
            case ["count", variable, body]:
                self.steps += self.world.max_pieces ** (len(scope) + 2)
                return self.quantifier("count", variable, body, scope)
            case str() if self.is_number(form) and len(form) <= 100:
                return Node("number", (int(form),))
        raise RuleError(f"{_name(form)} is not a number")

    def equality(self, left: _Form, right: _Form, scope: tuple[str, ...]) -> Node:
        (attribute, first), (other, second) = self.value(left, scope), self.value(right, scope)
        if attribute != other:
            raise RuleError(f"a {ATTRIBUTES[attribute]} can't equal a {ATTRIBUTES[other]}")
        return _joined("equal", [first, second], attribute)

    def value(self, form: _Form, scope: tuple[str, ...]) -> tuple[int, Node]:
        match form:
            case [str(name), variable] if name in ATTRIBUTES:
                level = self.variable(variable, scope)
                return ATTRIBUTES.index(name), Node("attribute", (level,), (level,))
            case str() if form.upper() in self.world.vocabulary:
                attribute, value = self.world.vocabulary[form.upper()]
                return attribute, Node("value", (value,))
        raise RuleError(f"{_name(form)} is not a value")


@dataclass(frozen=True, slots=True)
class RuleClass:
    """All the rules that label a world's scenes alike, named by one of them."""

    rule: str
    world: World
    tier: str
    family: str
    split: str  # train, dev, sealed or held-out
