"""Exclusions that a checkpoint or a run file passes on. They add up, and none is ever lifted."""

from collections.abc import Iterable

from zendo_rl.errors import UserError, located
from zendo_rl.game.prior import Prior
from zendo_rl.game.prior_files import load_excluded
from zendo_rl.game.rules import RuleClass
from zendo_rl.models.card import CARD_FILE, RuleList, listed_rules
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.rollout.runfile import RunFile


def _as_priors(lists: Iterable[RuleList]) -> list[Prior]:
    classes = [RuleClass(rule, world, "", "", "held-out") for rule, world in listed_rules(lists)]
    return [Prior("excluded", classes)] if classes else []


def recorded_exclusions(run: RunFile) -> list[Prior]:
    lists = run.header.get("excluded", [])
    with located(f"{run.path}, its header's `excluded`"):
        return _as_priors(map(RuleList.parse, lists if isinstance(lists, list) else [lists]))


def inherited_exclusions(checkpoint: Checkpoint) -> list[Prior]:
    card = checkpoint.card
    try:
        named = load_excluded(card.excluded_names)
    except UserError as error:
        raise UserError(
            f"{checkpoint.folder / CARD_FILE} names an exclusion that can't be read, so restore it or "
            f"correct its name there: {error}"
        ) from None
    return [*_as_priors(card.excluded), *named]
