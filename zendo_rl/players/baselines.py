"""Strategies to measure others against."""

from zendo_rl.game.episode import Action, Experiment, Observation, Submit
from zendo_rl.game.space import space_of
from zendo_rl.players.scientist import Scientist
from zendo_rl.players.scripted import Reasoner, must_submit, one_step_edits, random_scene


class Bayes(Reasoner):
    """The most informative of some random scenes and edits, until one class is left."""

    RANDOM_CANDIDATES = 200

    def __call__(self, observation: Observation) -> Action:
        belief, space = self.belief(observation), space_of(observation.world)
        if observation.forced != "experiment" and (len(belief) <= 1 or must_submit(observation)):
            return self.best_guess(belief)
        if len(belief) <= 1:
            return Experiment(random_scene(space.world, self.rng))
        latest = {label: scene for scene, label in observation.evidence}
        edits = [
            space.index(edit) for scene in latest.values() for edit in one_step_edits(scene, space.world)
        ]
        sizes = self.rng.choices(list(zip(space.starts, space.starts[1:])), k=self.RANDOM_CANDIDATES)
        drawn = [start + int(self.rng.random() * (end - start)) for start, end in sizes]
        return self.most_informative(belief, edits + drawn, self.rng)


class Hasty(Scientist):
    """Starts as the scientist does, and mostly commits to its best guess after two experiments.

    Now and then it goes on, even to the end, so that its student has longer games for RL to find.
    """

    USUAL_EXPERIMENTS, USUAL_CHANCE, OTHER_CHANCE = 2, 0.7, 0.1

    def __call__(self, observation: Observation) -> Action:
        guessing = observation.has_submitted
        chance = self.USUAL_CHANCE if len(observation.turns) == self.USUAL_EXPERIMENTS else self.OTHER_CHANCE
        tempted = bool(observation.turns) and self.rng.random() < chance
        if (guessing or tempted) and observation.forced != "experiment":
            return self.best_guess(self.belief(observation))
        return super().__call__(observation)


class Dawdling(Scientist):
    """Where the scientist would submit, it mostly repeats its last experiment, until the budget's last call.

    Now and then it submits sooner, so that its student has shorter games for RL to find.
    """

    CHANCE_TO_SUBMIT = 0.04  # at each such turn

    def __call__(self, observation: Observation) -> Action:
        action = super().__call__(observation)
        last = observation.turns[-1].action if observation.turns else None
        may_wait = isinstance(last, Experiment) and not (observation.forced or observation.is_last_call)
        if isinstance(action, Submit) and may_wait and self.rng.random() >= self.CHANCE_TO_SUBMIT:
            return observation.turns[-1].action
        return action


class Random(Reasoner):
    """Random scenes for as long as every submission stays affordable, then random rules."""

    def __call__(self, observation: Observation) -> Action:
        spare = not observation.is_last_call
        if observation.forced == "experiment" or (spare and observation.forced != "submit"):
            return Experiment(random_scene(observation.world, self.rng))
        classes = self.prior.catalogue(observation.world).classes
        return Submit(self.rng.choice(classes).rule if classes else "true")


class SeedOnly(Reasoner):
    """One guess from the seeds alone. Any later submission is `false`, which never wins."""

    def __call__(self, observation: Observation) -> Action:
        if observation.forced == "experiment":
            return Experiment(observation.seeds[0].scene)
        if observation.has_submitted:
            return Submit("false")
        return self.best_guess(self.prior.catalogue(observation.world).belief(observation.seeds))
