"""The scripted players, by name."""

from zendo_rl.players.baselines import Bayes, Dawdling, Hasty, Random, SeedOnly
from zendo_rl.players.flawed import DecisionTree, Fallible, Misnamer
from zendo_rl.players.padded import PaddedScientist
from zendo_rl.players.scientist import Scientist
from zendo_rl.players.scripted import StrategyFactory

STRATEGIES: dict[str, StrategyFactory] = {
    "scientist": Scientist,
    "padded": PaddedScientist,
    "bayes": Bayes,
    "hasty": Hasty,
    "dawdling": Dawdling,
    "random": Random,
    "seed-only": SeedOnly,
    "fallible": Fallible,
    "misnamer": Misnamer,
    "tree": DecisionTree,
}
