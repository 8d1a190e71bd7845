"""Strategies with a known flaw: one to teach recovery, and two to test the diagnosis."""

from functools import lru_cache

import numpy as np

from zendo_rl.core.seeding import stream
from zendo_rl.game.belief import Belief, Catalogue
from zendo_rl.game.episode import Action, Example, Experiment, Observation, Submit
from zendo_rl.game.rules import rule_words
from zendo_rl.players.scientist import Scientist
from zendo_rl.players.scripted import Reasoner, must_submit, random_scene


class Misnamer(Scientist):
    """Gathers the scientist's evidence, then names a rule that is nearly right."""

    def __call__(self, observation: Observation) -> Action:
        action = super().__call__(observation)
        if isinstance(action, Submit) and self.slips(observation):
            classes = self.prior.catalogue(observation.world).classes
            others = [
                cls.rule
                for cls in self.rng.sample(classes, min(len(classes), 300))
                if cls.rule != action.rule
            ]
            return Submit(
                min(others, key=lambda rule: len(_words(rule) ^ _words(action.rule)), default="true")
            )
        return action

    def slips(self, observation: Observation) -> bool:
        return True


class Fallible(Misnamer):
    """Slips on its first submission, and garbles a reply now and then, so its traces show recovery."""

    CHANCE_TO_GARBLE = {"experiment": 0.03, "submit": 0.25}  # noqa: RUF012

    def __call__(self, observation: Observation) -> Action:
        action = super().__call__(observation)
        prices = observation.settings
        can_afford = observation.budget - prices.malformed_cost >= 4 * prices.submission_cost
        if observation.forced or not can_afford or self.rng.random() >= self.CHANCE_TO_GARBLE[action.kind]:
            return action
        if isinstance(action, Submit):
            words = action.rule.split()
            del words[
                self.rng.choice([i for i, word in enumerate(words) if "(" in word or ")" in word] or [0])
            ]
            return Submit(" ".join(words))
        return Experiment(
            self.rng.choice(observation.evidence).scene
            + observation.seeds[0].scene[:1] * observation.world.max_pieces
        )

    def slips(self, observation: Observation) -> bool:
        return not observation.has_submitted and observation.has_second_chance


@lru_cache(maxsize=4096)
def _words(rule: str) -> frozenset[str]:
    return frozenset(rule_words(rule))


class DecisionTree(Reasoner):
    """One fixed decision tree, blind to the seeds. A student can learn it only by heart."""

    def __call__(self, observation: Observation) -> Action:
        path = tuple(turn.example for turn in observation.turns if turn.example)
        experiment = _branch(self.prior.catalogue(observation.world), path)
        if experiment and not must_submit(observation):
            return experiment
        if observation.forced == "experiment":
            return Experiment(observation.seeds[0].scene)
        return self.best_guess(self.belief(observation))


@lru_cache(maxsize=1 << 14)
def _branch(catalogue: Catalogue, path: tuple[Example, ...]) -> Experiment | None:
    belief = catalogue.belief(path) if path else Belief(catalogue, np.arange(len(catalogue.classes)))
    if len(belief) <= 1:
        return None
    rng, space = stream("tree", path), catalogue.space
    candidates = [space.index(random_scene(space.world, rng)) for _ in range(200)]
    return Reasoner.most_informative(belief, candidates, rng)
