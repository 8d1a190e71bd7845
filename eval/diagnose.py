"""How a player experiments, commits and uses its evidence."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean, median
from typing import Any

import numpy as np

from zendo_rl.core.samples import Samples, pooled
from zendo_rl.eval.priors import run_prior
from zendo_rl.eval.score import Summary, score
from zendo_rl.game.belief import Belief
from zendo_rl.game.env import ZendoTrajectory
from zendo_rl.game.episode import Experiment, Malformed, Submit
from zendo_rl.game.rules import parse_rule
from zendo_rl.game.space import space_of
from zendo_rl.rollout.runfile import RunFile

W0_BANDS = ("w0 = 0", "0 < w0 < 0.5", "w0 >= 0.5")

# Each measure's meaning, and how its samples are summarised.
MEASURES: dict[str, tuple[str, Callable[[Sequence[float]], float]]] = {
    "win_rate": ("wins, per game", fmean),
    "seed_only": ("seed-only baseline", fmean),
    "alive_after_seeds": ("classes alive after the seeds (median)", median),
    "top_after_seeds": ("largest posterior then", fmean),
    "experiments": ("experiments a game", fmean),
    "bits_gained": ("bits gained per experiment", fmean),
    "expected_bits": ("expected bits per experiment", fmean),
    "zero_information": ("share of experiments with no information", fmean),
    "repeats": ("share that repeat a known scene", fmean),
    "alive_at_first": ("classes alive at the first submission (median)", median),
    "alive_at_stop": ("the same, with no submission as unsettled", median),
    "p_first": ("largest posterior then (p_first)", fmean),
    "settled": ("share of games submitted once settled", fmean),
    "experiments_past_settled": ("experiments after it settled (median)", median),
    "never_submit": ("share of games with no submission", fmean),
    "submit_at_once": ("share that submit with no experiment", fmean),
    "submissions": ("submissions a game", fmean),
    "wrong_when_settled": ("wrong submissions with one class alive, in all", sum),
    "contradicts": ("share of submissions that contradict the evidence", fmean),
    "second_fits": ("second submissions that fit the counterexample", fmean),
    "rule_size": ("rule size over the truth's", fmean),
    "malformed": ("share of replies that are malformed", fmean),
    "cut": ("share of replies cut at a token limit", fmean),
    "empty_belief": ("games whose belief ran empty", sum),
}


def choice_samples(trajectory: ZendoTrajectory, beliefs: Sequence[Belief]) -> Samples:
    """The measures that are cheap enough to log at every training step."""
    turns, first = trajectory.turns, trajectory.first_submission
    ran = np.cumsum([0, *(isinstance(turn.action, Experiment) for turn in turns)]).tolist()
    at_first = [] if first is None else [beliefs[first]]
    settled_at = next((turn for turn, belief in enumerate(beliefs) if belief.settled), None)
    timed = (
        [] if first is None or settled_at is None or settled_at > first else [(ran[settled_at], ran[first])]
    )
    return {
        "win_rate": [trajectory.won],
        "experiments": [ran[-1]],
        "alive_at_first": [len(belief) for belief in at_first if len(belief)],
        "alive_at_stop": [len(at_first[0]) if at_first and len(at_first[0]) else max(2, len(beliefs[0]))],
        "p_first": [belief.top for belief in at_first],
        "settled": [any(belief.settled for belief in at_first)],
        "settle_time": [settle for settle, _ in timed],
        "stop_time": [stop for _, stop in timed],
        "experiments_past_settled": [stop - settle for settle, stop in timed],
        "never_submit": [first is None],
        "submit_at_once": [first is not None and ran[first] == 0],
        "malformed": [isinstance(turn.action, Malformed) for turn in turns],
        "cut": [turn.reply.cut for turn in turns],
        "empty_belief": [not len(beliefs[-1])],
    }


def _evidence_samples(trajectory: ZendoTrajectory, beliefs: Sequence[Belief]) -> Samples:
    hidden = trajectory.game.hidden
    samples: Samples = defaultdict(list)
    space, w0 = space_of(hidden.world), beliefs[0].chance_of_naming(hidden)
    samples.update(seed_only=[w0], alive_after_seeds=[len(beliefs[0])], top_after_seeds=[beliefs[0].top])
    samples[W0_BANDS[(w0 > 0) + (w0 >= 0.5)]] = [trajectory.won]
    evidence, refutation = list(trajectory.game.seeds), None
    for turn, before, after in zip(trajectory.turns, beliefs, beliefs[1:]):
        match turn.action:
            case Experiment(scene):
                samples["repeats"].append(space.index(scene) in {space.index(known) for known, _ in evidence})
                if len(after):
                    expected = float(before.expected_bits([space.index(scene)])[0])
                    samples["bits_gained"].append(before.entropy - after.entropy)
                    samples["expected_bits"].append(expected)
                    samples["zero_information"].append(expected == 0)
            case Submit(rule):
                samples["wrong_when_settled"].append(before.settled and not turn.won)
                samples["contradicts"].append(space.contradicted(rule, evidence) is not None)
                samples["rule_size"].append(
                    parse_rule(rule, hidden.world).tests / parse_rule(hidden.rule, hidden.world).tests
                )
                if refutation:
                    samples["second_fits"].append(space.contradicted(rule, [refutation]) is None)
                refutation = turn.example
        evidence += [turn.example] if turn.example else []
    return samples | {"submissions": [len(samples["contradicts"])]}


def behaviour(samples: Samples) -> Summary:
    summary: Summary = {
        name: float(summarise(samples[name])) if samples[name] else None
        for name, (_, summarise) in MEASURES.items()
        if name in samples
    }
    times = samples.get("settle_time", []), samples.get("stop_time", [])
    varies = all(len(set(values)) > 1 for values in times)
    summary["stop_follows_settling"] = float(np.corrcoef(*times)[0, 1]) if varies else None
    summary["conversion"] = (
        sum(samples["win_rate"]) / sum(samples["p_first"]) if any(samples.get("p_first", [])) else None
    )
    return summary


LABELS = {name: label for name, (label, _) in MEASURES.items()} | {
    "stop_follows_settling": "correlation of stopping with settling",
    "conversion": "conversion: wins over summed p_first",
}


def diagnose(run: RunFile) -> dict[str, Any]:
    prior, by_tier = run_prior(run), defaultdict(list)
    for trajectory in run.trajectories():
        if trajectory.outcome != "unfinished":
            beliefs = prior.beliefs(trajectory)
            by_tier[trajectory.game.hidden.tier].append(
                choice_samples(trajectory, beliefs) | _evidence_samples(trajectory, beliefs)
            )

    def summary(games: list[Samples], rates: Iterable[Summary]) -> Summary:
        samples = pooled(games)
        if any("withheld" in rate for rate in rates):
            of_wins: Summary = {"win_rate": None, "conversion": None, "w0_bands": {}}
            return {"games": len(games), **behaviour(samples), **of_wins}
        bands = {
            band: {"games": len(wins), "win_rate": fmean(wins)}
            for band in W0_BANDS
            if (wins := samples.get(band))
        }
        return {"games": len(games), **behaviour(samples), "w0_bands": bands}

    every = [game for games in by_tier.values() for game in games]
    rates = score(run)["tiers"]
    tiers = {tier: summary(by_tier[tier], [rates[tier]]) for tier in sorted(by_tier)}
    return {"all": summary(every, rates.values()), "tiers": tiers}
