"""How a run file records the prior that judges its play."""

from typing import Any

from zendo_rl.game.prior import Prior, benchmark
from zendo_rl.game.public_families import with_public_families
from zendo_rl.game.rules import RuleClass
from zendo_rl.rollout.runfile import RunFile


def prior_to_json(prior: Prior) -> dict[str, Any]:
    classes = [[cls.rule, cls.tier, cls.family, weight] for cls, weight in zip(prior.classes, prior.weights)]
    return {"name": prior.name, "classes": classes}


def run_prior(run: RunFile) -> Prior:
    """The belief that a run's games are judged by."""
    if "prior" not in run.header:
        return benchmark()
    return training_source(run) or with_public_families(_recorded(run, split=""))


def training_source(run: RunFile) -> Prior | None:
    """The classes that its training games were dealt from, unless those were the benchmark's."""
    return _recorded(run, split="train") if {"prior", "excluded"} <= run.header.keys() else None


def _recorded(run: RunFile, split: str) -> Prior:
    name, listed = run.header["prior"]["name"], run.header["prior"]["classes"]
    classes = [RuleClass(rule, run.worlds[tier], tier, family, split) for rule, tier, family, _ in listed]
    return Prior(name, classes, [weight for *_, weight in listed])
