"""Priors from files: a list of rules, or a YAML selection from the public families."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import Field

from zendo_rl.errors import UserError, located
from zendo_rl.files import CONFIGS, find_file, read_text, read_yaml
from zendo_rl.game.overlap import ClassSet, class_key
from zendo_rl.game.prior import TIER_WORLDS, Prior, benchmark
from zendo_rl.game.rule_grammar import Grammar
from zendo_rl.game.rules import RuleClass, parse_rule, rule_words
from zendo_rl.game.space import check_enumerable
from zendo_rl.game.world import BASE_WORLD, World
from zendo_rl.settings import Settings

MAX_RULES = 200_000
MAX_STEPS = 30_000_000  # of all its rules together, which bounds both the time to read it and its circuit

_Listed = tuple[str, str, str | None]  # a rule, its family, and where it stands if that is known


class PriorFile(Settings):
    world: str | dict[str, Any] | None = None  # a tier's name, a world file, or the world itself
    families: list[str] | dict[str, Annotated[float, Field(gt=0)]] = Field(default_factory=list)
    mentions: list[list[str]] = Field(default_factory=list)  # public classes that name all these values
    rules: list[str] | dict[str, list[str]] = Field(default_factory=list)  # by family, if grouped
    grammar: Grammar | None = None


def load_world(path: Path) -> World:
    spec = read_yaml(path)
    with located(path):
        return World.from_json(spec)


def given_world(given: str | dict[str, Any], folder: Path) -> World:
    """A tier's name, a world file, or the world itself."""
    if isinstance(given, str):
        return TIER_WORLDS.get(given.strip().upper()) or load_world(folder / given)
    return World.from_json(given)


def load_excluded(names: Iterable[str]) -> list[Prior]:
    """Priors to keep out of training, which must take their sealed classes with them."""
    return [load_prior(name, with_sealed=True) for name in names]


def load_prior(name: str, world: World | None = None, with_sealed: bool = False) -> Prior:
    """Selections and shipped lists leave out sealed classes, unless wanted for exclusion from training."""
    if name == "benchmark":
        return benchmark()
    path = find_file(name, CONFIGS / "priors", "prior")
    weights: dict[RuleClass, float] = {}
    listed: list[_Listed]
    grammar = None
    if path.suffix.lower() in (".yaml", ".yml"):
        content = read_yaml(path)
        with located(path):
            spec = PriorFile.parse(content)
            world = world or _world_of(spec, path)
            weights = {cls: w for cls, w in _selected(spec).items() if with_sealed or cls.split != "sealed"}
        groups = spec.rules if isinstance(spec.rules, dict) else {path.stem: spec.rules}
        listed = [(rule, family, None) for family, rules in groups.items() for rule in rules]
        grammar = spec.grammar
    else:
        lines = [line.partition("#")[0].strip() for line in read_text(path).splitlines()]
        listed = [(line, path.stem, f"line {number}") for number, line in enumerate(lines, 1) if line]
    world = world or BASE_WORLD
    if sum(map(bool, (weights, listed, grammar))) > 1:
        raise UserError(f"{path}: give either rules, or a grammar, or families and mentions")
    keeps_sealed = with_sealed or path.parent != CONFIGS / "priors"
    own = (
        _derived(grammar.model_dump_json(), world, path)
        if grammar
        else dict.fromkeys(_listed_classes(listed, world, path), 1.0)
    )
    weights |= {cls: weight for cls, weight in own.items() if keeps_sealed or cls.split != "sealed"}
    if not weights:
        raise UserError(f"{path} holds no rule")
    return Prior(path.stem, weights, list(weights.values()))


def _world_of(spec: PriorFile, path: Path) -> World | None:
    if spec.world is not None and not (spec.rules or spec.grammar):
        raise UserError("`world` goes with `rules`: families and mentions select from the benchmark's worlds")
    return None if spec.world is None else given_world(spec.world, path.parent)


def _line_of(rule: str, path: Path) -> int:
    """In a YAML file. It reads the whole file, so it is only for the rule that an error names."""
    scalars = (e for e in yaml.parse(read_text(path)) if isinstance(e, yaml.ScalarEvent))
    return next((e.start_mark.line + 1 for e in scalars if e.value == rule and e.start_mark), 1)


def _selected(spec: PriorFile) -> dict[RuleClass, float]:
    named = spec.families if isinstance(spec.families, dict) else dict.fromkeys(spec.families, 1.0)
    families = {family.strip().lower(): weight for family, weight in named.items()}
    if unknown := families.keys() - {cls.family for cls in benchmark().classes}:
        raise UserError(f"unknown family {min(unknown)}")
    mentions = [{value.strip().lower() for value in values} for values in spec.mentions]
    for value in set().union(*mentions):
        if value.upper() not in BASE_WORLD.vocabulary:
            raise UserError(f"unknown value {value.upper()}")
    return {
        cls: families.get(cls.family, 1.0)
        for cls in benchmark().classes
        if cls.family in families or any(values <= set(rule_words(cls.rule)) for values in mentions if values)
    }


@lru_cache(maxsize=4)  # a run reads its prior several times
def _derived(written: str, world: World, path: Path) -> dict[RuleClass, float]:
    """A grammar can't help deriving constants, so they are dropped. A family's classes share its weight."""
    grammar = Grammar.model_validate_json(written)
    with located(path):
        listed: list[_Listed] = [
            (rule, family, f"family {family}, {rule[:200]}")
            for rule, family in grammar.rules(world, MAX_RULES)
        ]
    classes = _listed_classes(listed, world, path, drops_constants=True)
    sizes = Counter(cls.family for cls in classes)
    return {cls: grammar.families[cls.family].weight / sizes[cls.family] for cls in classes}


@cache
def _benchmark_split(split: str) -> ClassSet:
    return ClassSet((cls.rule, cls.world) for cls in benchmark().classes if cls.split == split)


def _each[T](measure: Callable[[str], T], listed: list[_Listed], path: Path) -> Iterator[T]:
    for text, _, where in listed:
        try:
            yield measure(text)
        except UserError as error:
            where = where or f"line {_line_of(text, path)}"
            raise UserError(f"{path}, {where}: {error}") from None


def _check_size(listed: list[_Listed], world: World, path: Path) -> None:
    """Before any rule is evaluated."""
    with located(path):
        check_enumerable(world)
        if len(listed) > MAX_RULES:
            raise UserError(f"a prior holds at most {MAX_RULES:,} rules")
    steps = accumulate(_each(lambda text: parse_rule(text, world).steps, listed, path))
    if over := next((count for count, total in enumerate(steps, 1) if total > MAX_STEPS), None):
        raise UserError(
            f"{path}: a prior takes at most {MAX_STEPS:,} steps to evaluate, and its first {over:,} rules "
            "take more: use fewer rules, fewer nested quantifiers or fewer pieces"
        )


def _listed_classes(
    listed: list[_Listed], world: World, path: Path, drops_constants: bool = False
) -> list[RuleClass]:
    """One class for rules that are equivalent. A benchmark class keeps the benchmark's split."""
    _check_size(listed, world, path)

    def identified(text: str) -> tuple[int | None, str]:
        rule = _tidy(text, world)
        if (key := class_key(rule, world, world)) is None and not drops_constants:
            raise UserError("the rule is constant: it gives every scene the same label")
        return key, rule

    def split(rule: str) -> str:
        return next(
            (s for s in ("sealed", "dev", "train") if _benchmark_split(s).holds(rule, world)), "held-out"
        )

    tier = f"prior-{path.stem}" if path.stem in TIER_WORLDS else path.stem
    distinct: dict[int, RuleClass] = {}
    for (key, rule), (_, family, _) in zip(_each(identified, listed, path), listed):
        if key is not None and key not in distinct:
            distinct[key] = RuleClass(rule, world, tier, family, split(rule))
    return list(distinct.values())


def _tidy(rule: str, world: World) -> str:
    """One spelling, since a rule's text seeds its games."""
    words = [word.upper() if word.upper() in world.vocabulary else word for word in rule_words(rule)]
    return " ".join(words).replace("( ", "(").replace(" )", ")")
