"""A prior as a weighted grammar: symbols that stand for parts of rules, and families made of them."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import combinations, product
from typing import Annotated, NamedTuple

from pydantic import Field

from zendo_rl.core.seeding import stream
from zendo_rl.errors import UserError, located
from zendo_rl.game.rules import MAX_CHARACTERS
from zendo_rl.game.world import ATTRIBUTES, World
from zendo_rl.settings import Settings

MAX_EXPANSIONS = 300_000  # of one symbol or family, before sampling
MAX_TEXT = 500_000_000  # characters of all expansions together
_SYMBOL = re.compile(r"<(?:([1-9]) )?([a-z][\w-]*)>")
_STRAY = re.compile(r"<\s*\w[\w\s-]*>")  # a comparison never has this form

_Templates = Annotated[list[str], Field(min_length=1)]


class Family(Settings):
    weight: float = Field(default=1, gt=0)  # shared equally by its classes
    rules: _Templates
    sample: int | None = Field(default=None, ge=1)  # only so many of its rules
    ordered: bool = False  # it is left out of a world in which order doesn't matter

    def kept_of(self, rules: int) -> int:
        return min(rules, self.sample or rules)


class Grammar(Settings):
    """`<name>` stands for each expansion of a symbol, and `<2 name>` for each two different ones."""

    symbols: dict[str, _Templates] = Field(default_factory=dict)  # each may use those above it
    families: dict[str, Family] = Field(min_length=1)

    def rules(self, world: World, limit: int) -> list[tuple[str, str]]:
        """Each rule with its family. The short ones come first, so that they name their classes."""
        families = {name: f for name, f in self.families.items() if world.ordered or not f.ordered}
        self._check_size(families, world, limit)
        known: dict[str, Sequence[str]] = dict(zip(ATTRIBUTES, world.values))
        for name, templates in self.symbols.items():
            known[name] = _expansions(templates, known)
        found = []
        for name, family in families.items():
            rules = _expansions(family.rules, known)
            kept = stream("grammar", name).sample(range(len(rules)), family.kept_of(len(rules)))
            found += [(rules[index], name) for index in sorted(kept)]
        return sorted(found, key=lambda entry: entry[0].count("("))

    def _check_size(self, families: dict[str, Family], world: World, limit: int) -> None:
        """By counting, before anything is expanded."""
        sizes = {name: _Size(len(own), max(map(len, own))) for name, own in zip(ATTRIBUTES, world.values)}
        for name, templates in self.symbols.items():
            with located(f"symbol {name}"):
                if name in sizes or not _SYMBOL.fullmatch(f"<{name}>"):
                    raise UserError("a name is a lower-case word, and not an attribute's")
                sizes[name] = _size(templates, sizes)
        expanded, rules = list(sizes.values()), 0
        for name, family in families.items():
            with located(f"family {name}"):
                expanded.append(_size(family.rules, sizes))
            rules += family.kept_of(expanded[-1].texts)
        if rules > limit:
            raise UserError(f"its families have {rules:,} rules, and the limit is {limit:,}: set `sample`")
        if sum(size.texts * size.longest for size in expanded) > MAX_TEXT:
            raise UserError(f"its expansions may take over {MAX_TEXT:,} characters in all")


class _Size(NamedTuple):
    texts: int
    longest: int  # in characters, at most


def _size(templates: Sequence[str], known: dict[str, _Size]) -> _Size:
    texts = longest = 0
    for template in templates:
        slots = [(int(count or 1), name) for count, name in _SYMBOL.findall(template)]
        if unknown := [name for _, name in slots if name not in known]:
            raise UserError(f"<{unknown[0]}> is not an attribute, or a symbol given above")
        if stray := _STRAY.search(_SYMBOL.sub("_", template)):
            raise UserError(f"{stray[0][:40]} is not a symbol: write <name> or <2 name>, in lower case")
        texts += math.prod(math.comb(known[name].texts, count) for count, name in slots)
        longest = max(longest, len(template) + sum(n * (known[name].longest + 1) for n, name in slots))
    if texts > MAX_EXPANSIONS:
        raise UserError(f"it has over {MAX_EXPANSIONS:,} expansions")
    if longest > MAX_CHARACTERS:
        raise UserError(f"its expansions grow to over {MAX_CHARACTERS:,} characters")
    return _Size(texts, longest)


def _expansions(templates: Sequence[str], known: dict[str, Sequence[str]]) -> list[str]:
    return [rule for template in templates for rule in _expand(template, known)]


def _expand(template: str, known: dict[str, Sequence[str]]) -> Iterator[str]:
    texts = _SYMBOL.split(template)[::3]
    choices = [(known[name], int(count or 1)) for count, name in _SYMBOL.findall(template)]
    if any(len(options) < count for options, count in choices):
        return  # `product` would first read the other slots, which no limit has bounded
    slots = [map(" ".join, combinations(options, count)) for options, count in choices]
    for chosen in product(*slots):
        yield "".join(text + filling for text, filling in zip(texts, (*chosen, "")))
