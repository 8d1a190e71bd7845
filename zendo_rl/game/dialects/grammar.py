"""The grammar of legal answers."""

from functools import cache

from zendo_rl.game.dialects.base import Dialect
from zendo_rl.game.episode import Choice
from zendo_rl.game.rules import MAX_QUANTIFIER_DEPTH
from zendo_rl.game.world import ATTRIBUTES, World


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
