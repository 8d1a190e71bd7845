"""A prior as a weighted grammar: symbols that stand for parts of rules, and families made of them."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import combinations, product

from pydantic import Field

from zendo_rl.core.seeding import stream
from zendo_rl.errors import UserError, located
from zendo_rl.game.world import ATTRIBUTES, World
from zendo_rl.settings import Settings

MAX_EXPANSIONS = 300_000  # of one symbol or family, before sampling
_SYMBOL = re.compile(r"<(?:([1-9]) )?([a-z][\w-]*)>")


class Family(Settings):
    weight: float = Field(default=1, gt=0)  # shared equally by its classes
    rules: list[str] = Field(min_length=1)
    sample: int | None = Field(default=None, ge=1)  # only so many of its rules
    ordered: bool = False  # it is left out of a world in which order doesn't matter


class Grammar(Settings):
    """`<name>` stands for each expansion of a symbol, and `<2 name>` for each two different ones."""

    symbols: dict[str, list[str]] = Field(default_factory=dict)  # each may use those above it
    families: dict[str, Family] = Field(min_length=1)

    def rules(self, world: World) -> list[tuple[str, str]]:
        """Each rule with its family. The short ones come first, so that they name their classes."""
        known: dict[str, Sequence[str]] = dict(zip(ATTRIBUTES, world.values))
        for name, templates in self.symbols.items():
            with located(f"symbol {name}"):
                known[name] = _expansions(templates, known)
        found = []
        for name, family in self.families.items():
            if world.ordered or not family.ordered:
                with located(f"family {name}"):
                    rules = _expansions(family.rules, known)
                kept = stream("grammar", name).sample(
                    range(len(rules)), min(len(rules), family.sample or len(rules))
                )
                found += [(rules[index], name) for index in sorted(kept)]
        return sorted(found, key=lambda entry: entry[0].count("("))


def _expansions(templates: Sequence[str], known: dict[str, Sequence[str]]) -> list[str]:
    if sum(_size(template, known) for template in templates) > MAX_EXPANSIONS:
        raise UserError(f"it has over {MAX_EXPANSIONS:,} expansions")
    return [rule for template in templates for rule in _expand(template, known)]


def _size(template: str, known: dict[str, Sequence[str]]) -> int:
    slots = _SYMBOL.findall(template)
    if unknown := [name for _, name in slots if name not in known]:
        raise UserError(f"<{unknown[0]}> is not an attribute, or a symbol given above")
    return math.prod(math.comb(len(known[name]), int(count or 1)) for count, name in slots)


def _expand(template: str, known: dict[str, Sequence[str]]) -> Iterator[str]:
    texts = _SYMBOL.split(template)[::3]
    slots = [
        map(" ".join, combinations(known[name], int(count or 1))) for count, name in _SYMBOL.findall(template)
    ]
    for chosen in product(*slots):
        yield "".join(text + filling for text, filling in zip(texts, (*chosen, "")))
