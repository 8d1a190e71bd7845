"""Grammar-constrained answers, through llguidance."""

from functools import cache
from typing import Any

import numpy as np

from zendo_rl.errors import require_extra
from zendo_rl.game.episode import Choice
from zendo_rl.game.rules import MAX_QUANTIFIER_DEPTH
from zendo_rl.game.world import ATTRIBUTES, World
from zendo_rl.rollout.dialects.base import Dialect


@cache
def answer_grammar(dialect: Dialect, world: World, forced: Choice | None) -> str:
    """Lark for the legal answers. It can't count tests, so an overlong rule is still malformed."""
    choices = {choice: rules for choice, rules in dialect.grammar(world).items() if forced in (None, choice)}
    terminals = [
        f"{name.upper()}: " + " | ".join(f'"{value}"' for value in values)
        for name, values in zip(ATTRIBUTES, world.values)
    ]
    rules = [_rule_grammar(world, bound) for bound in range(MAX_QUANTIFIER_DEPTH + 1)]
    return "\n".join([f"start: {' | '.join(choices)}", *choices.values(), *terminals, *rules])


def _rule_grammar(world: World, bound: int) -> str:
    """`ruleN` is a rule inside N quantifiers, whose variables are x0 and up."""
    rule, number = f"rule{bound}", f"number{bound}"
    variable = "(" + " | ".join(f'"x{level}"' for level in range(bound)) + ")"
    forms = [
        '"true" | "false"',
        f'"(not " {rule} ")"',
        f'("(and " | "(or ") {rule} (" " {rule})+ ")"',
        f'"(implies " {rule} " " {rule} ")"',
        f'("(= " | "(< " | "(<= " | "(> " | "(>= ") {number} " " {number} ")"',
        f'("(even " | "(odd ") {number} ")"',
    ]
    numbers = ["/[0-9]/"]
    if bound < MAX_QUANTIFIER_DEPTH:
        forms.append(f'("(exists " | "(forall ") "x{bound} " rule{bound + 1} ")"')
        numbers.append(f'"(count " "x{bound} " rule{bound + 1} ")"')
    if bound:
        relations = ["bigger", "distinct", *(["left_of", "adjacent"] if world.ordered else [])]
        forms += [f'"({relation} " {variable} " " {variable} ")"' for relation in relations]
        for name in ATTRIBUTES:
            of_piece = f'"({name} " {variable} ")"'
            forms.append(f'"(= " {of_piece} " " ({name.upper()} | {of_piece}) ")"')
    return f"{rule}: {' | '.join(forms)}\n{number}: {' | '.join(numbers)}"


class Grammars:
    """Starts constraints for one tokenizer."""

    def __init__(self, tokenizer: Any, end_of_turn: int) -> None:
        require_extra("llguidance", "grammar")
        import llguidance

        self._tokenizer = llguidance.LLTokenizer(tokenizer.backend_tokenizer.to_str(), eos_token=end_of_turn)
        self._matcher = cache(lambda lark: llguidance.LLMatcher(self._tokenizer, lark, log_level=0))

    def start(self, lark: str) -> Constraint:
        return Constraint(self._matcher(lark).deep_copy())


class Constraint:
    def __init__(self, matcher: Any) -> None:
        self._matcher = matcher

    def allowed(self) -> list[int]:
        mask = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        if self._matcher.is_error():
            raise RuntimeError(f"the grammar failed: {self._matcher.get_error()}")
        return np.flatnonzero(np.unpackbits(mask, bitorder="little")).tolist()

    def advance(self, token: int) -> None:
        self._matcher.consume_token(token)
