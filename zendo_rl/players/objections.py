"""What can be said against a submission, from the player's own evidence."""

import re

from zendo_rl.core.trajectory import Reply
from zendo_rl.errors import UserError
from zendo_rl.game.dialects.compact import read_scene, write_example
from zendo_rl.game.episode import Example, Observation, Submit
from zendo_rl.game.prior import Prior
from zendo_rl.game.rules import RuleError
from zendo_rl.game.space import space_of


def objection(rule: str, observation: Observation) -> tuple[str, str] | None:
    """The name of a check that finds the rule almost certainly wrong, and its message to the player."""
    try:
        contradicted = space_of(observation.world).contradicted(rule, observation.evidence)
    except RuleError as error:
        return "unreadable", str(error)
    if contradicted:
        # A refuted rule always contradicts its own counterexample, so this finds those too.
        again = any(turn.action == Submit(rule) for turn in observation.turns)
        example = write_example(Example(*contradicted), observation.world)
        return "refuted" if again else "contradiction", example
    if not observation.experiments:
        return "no-experiment", "run an experiment first"
    return None


def hand_off_note(reply: Reply, observation: Observation, prior: Prior) -> str:
    """Doubts too weak to send back, for a person who reviews the game."""
    alive = len(prior.belief(observation))
    doubts = [] if alive == 1 else [f"{alive} classes of the public prior fit the evidence"]
    doubts += [
        f"the reasoning cites a label for a scene never shown: {s}"
        for s in _unseen_citations(reply, observation)
    ]
    return "; ".join(doubts)


def _unseen_citations(reply: Reply, observation: Observation) -> list[str]:
    """Finds scenes written as in the compact dialect, next to a label."""
    world, space = observation.world, space_of(observation.world)
    piece = r"(?:(?:{0}) ){{3}}(?:{0})(?: x\d)?".format("|".join(world.vocabulary))
    scene, label = f"{piece}(?:, {piece})*", r"(?:yes|no|true|false|positive|negative)"
    citation = rf"\b{label}: ({scene})|({scene}) (?:is|was|gave|->) {label}\b"
    known = {space.index(example.scene) for example in observation.evidence}
    unseen = []
    for found in re.finditer(citation, reply.reasoning, re.IGNORECASE):
        try:
            if space.index(read_scene(found[1] or found[2], world)) not in known:
                unseen.append(found[1] or found[2])
        except UserError:
            continue
    return unseen
