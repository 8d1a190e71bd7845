"""How far a checkpoint's training reached the classes that it is evaluated on."""

from collections.abc import Sequence

from zendo_rl.game.rules import KEYWORDS, RuleClass, rule_words
from zendo_rl.models.card import Card

TRAINED, UNSEEN, NEW_WORDS = "trained on", "never trained on", "needs new words"
NOT_ON_RECORD = "not on record, history unknown"
NO_RECORD = "no training record"
EXPOSURES = (UNSEEN, NEW_WORDS, NOT_ON_RECORD, TRAINED, NO_RECORD)


def exposures(classes: Sequence[RuleClass], card: Card) -> dict[str, str]:
    """By rule. A record with gaps can show that a class was trained on, but not that it never was."""
    trained, known = card.trained_classes(), card.trained_words()

    def exposure(cls: RuleClass) -> str:
        if trained.holds(cls.rule, cls.world):
            return TRAINED
        if card.unknown_history:
            return NOT_ON_RECORD if card.trained else NO_RECORD
        words = {word for word in rule_words(cls.rule) if word in KEYWORDS or word.isdigit()}
        words |= {value.lower() for value in cls.world.vocabulary}
        return NEW_WORDS if words - known else UNSEEN

    return {cls.rule: exposure(cls) for cls in classes}


def is_held_out(classes: Sequence[RuleClass], card: Card) -> bool:
    return set(exposures(classes, card).values()) <= {UNSEEN, NEW_WORDS}
