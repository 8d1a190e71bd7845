"""Zendo: worlds, rules, priors, beliefs, play and dialects."""
