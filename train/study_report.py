"""A study's one report. Its intervals count the variation between training seeds as well as between rules."""

import json
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean, variance
from typing import Any

from zendo_rl.eval.compare import NO_DIFFERENCE, Difference, class_differences, paired_estimate
from zendo_rl.eval.evaluation import RESULTS_FILE, UNSEEN
from zendo_rl.eval.intervals import Estimate, satterthwaite, t_interval
from zendo_rl.eval.score import MAX_UNFINISHED, Result, tiers_name
from zendo_rl.eval.tables import percent
from zendo_rl.files import read_text
from zendo_rl.game.seeding import digest
from zendo_rl.models.card import Card
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.rollout.runfile import RunFile
from zendo_rl.train.study_plan import Plan

_ARM_COLUMNS = (
    "Arm",
    "Wins, %",
    "By seed",
    "Experiments",
    "Alive at stop",
    "Seen less unseen",
    "FLOPs",
    "Training games",
)
_CROSSOVER = ("own", "ideal", "scientist", "shuffled", "bayes", "seeds", "seed_only")


def evaluation_folder(plan: Plan, out: Path, seed: int, arm: str) -> Path:
    """Named by its settings, so that an amended evaluation leaves the earlier one whole."""
    settings = digest(plan.tiers, plan.games_per_class, plan.priors, plan.classes_per_prior)
    return out / f"seed-{seed}" / f"eval-{settings[:6]}" / arm


def across_seeds(by_seed: Sequence[Sequence[Difference]]) -> Estimate:
    """The variance between classes of the mean over seeds, plus the variance between the seeds' means.

    The interaction of the two is counted twice, so the interval errs on the wide side.
    """
    averaged = [
        same[0]._replace(value=sum(d.value for d in same) / len(same)) for same in zip(*by_seed, strict=True)
    ]
    estimate, se, df = paired_estimate(averaged)
    between_seeds = variance(paired_estimate(seed).estimate for seed in by_seed) / len(by_seed)
    return satterthwaite(estimate, [(se**2, df or math.inf), (between_seeds, len(by_seed) - 1)])


def _table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [columns, ["---"] * len(columns), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


class _Findings:
    def __init__(self, plan: Plan, out: Path) -> None:
        self.plan, self.out = plan, out

    def sets(self, arm: str, seed: int) -> dict[str, Any]:
        return json.loads(read_text(evaluation_folder(self.plan, self.out, seed, arm) / RESULTS_FILE))[
            "players"
        ][0]["sets"]

    def results(self, arm: str, seed: int) -> dict[str, Result]:
        run = RunFile(evaluation_folder(self.plan, self.out, seed, arm) / self.sets(arm, seed)["dev"]["file"])
        return {record["id"]: Result.of_record(record) for record in run.records()}

    def estimate(self, first: str | None, second: str) -> Estimate | None:
        """The second arm less the first, or less nothing, on the games that every run finished."""
        arms = [arm for arm in (first, second) if arm]
        runs = {(arm, seed): self.results(arm, seed) for arm in arms for seed in self.plan.seeds_of(*arms)}
        ids = [
            id for id in next(iter(runs.values())) if all(run[id].value is not None for run in runs.values())
        ]
        if len(ids) < (1 - MAX_UNFINISHED) * self.plan.games:
            return None
        by_seed = []
        for seed in self.plan.seeds_of(*arms):
            after = runs[second, seed]
            pairs = [
                (runs[first, seed][id] if first else after[id]._replace(value=0.0), after[id]) for id in ids
            ]
            by_seed.append(class_differences(pairs, self.plan.tiers))
        return across_seeds(by_seed)

    def arm_row(self, arm: str) -> list[object]:
        seeds, found = self.plan.seeds_of(arm), self.estimate(None, arm)
        played = [self.sets(arm, seed)["dev"] for seed in seeds]
        interval = found and t_interval(found)
        wins = percent(
            {
                "estimate": found and found.estimate,
                "ci": interval and [min(1, max(0, end)) for end in interval],
            }
        )
        each = ", ".join(_points([one["score"]["headline"]["estimate"]]) for one in played)
        measures = [
            _mean([one["behaviour"][name] for one in played]) for name in ("experiments", "alive_at_stop")
        ]
        gap = _points([one["gap"] and one["gap"]["estimate"] for one in played])
        flops, games = map(fmean, zip(*(self._spent(arm, seed) for seed in seeds)))
        return [arm, wins, each, *measures, gap, f"{flops:.2e}", f"{games:,.0f}"]

    def _spent(self, arm: str, seed: int) -> tuple[float, int]:
        """The FLOPs and games of the arm's own stage."""
        start, folder = self.plan.recipe_for(seed).stages[arm].start, self.out / f"seed-{seed}"
        before, after = Checkpoint(folder / start).card if start else Card(), Checkpoint(folder / arm).card
        return after.flops - before.flops, after.games - before.games

    def comparison_row(self, first: str, second: str, label: str) -> list[object]:
        found = self.estimate(first, second)
        interval = found and t_interval(found)
        verdict = NO_DIFFERENCE if found else "withheld: too many games are unfinished"
        if interval and not interval[0] <= 0 <= interval[1]:
            verdict = f"{second if interval[0] > 0 else first} is better"
        difference = percent({"estimate": found and found.estimate, "ci": interval}, signed=True)
        return [label, f"{second} - {first}", len(self.plan.seeds_of(first, second)), difference, verdict]

    def crossover_rows(self, arm: str) -> Iterable[list[object]]:
        by_seed = [self.sets(arm, seed) for seed in self.plan.seeds_of(arm)]
        for name in by_seed[0]:
            parts = [sets[name]["parts"][UNSEEN] for sets in by_seed if UNSEEN in sets[name]["parts"]]
            if parts:
                rates = [_points([part["conditions"][c]["estimate"] for part in parts]) for c in _CROSSOVER]
                agreed = [
                    finding for finding in parts[0]["reading"] if all(finding in p["reading"] for p in parts)
                ]
                held_out = " (held out)" if all(sets[name]["held_out"] for sets in by_seed) else ""
                yield [arm, name + held_out, *rates, "; ".join(agreed) or "the seeds disagree"]


def _mean(values: list[Any]) -> str:
    return "-" if None in values else f"{fmean(values):.1f}"


def _points(values: list[Any]) -> str:
    return _mean([None if value is None else 100 * value for value in values])


def write_study_report(plan: Plan, versions: list[dict[str, Any]], out: Path) -> Path:
    findings, (registered, *amendments) = _Findings(plan, out), versions
    as_planned = list(plan.primary) == registered["plan"]["primary"]
    comparisons = [
        findings.comparison_row(*plan.primary, "**primary**" if as_planned else "primary, as amended")
    ]
    comparisons += [findings.comparison_row(*pair, "exploratory") for pair in plan.exploratory]
    parts = [
        f"# Study: {out.name}",
        f"Plan `{registered['digest']}` was recorded at {registered['time']}, expecting to detect "
        f"{100 * registered['detectable']:.1f} points in its primary comparison. Each arm played "
        f"{plan.games:,} dev "
        f"games of {tiers_name(plan.tiers)} for each seed. Intervals are 95%, over seeds and classes.",
        *(
            "\n- ".join([f"**Amendment** `{a['digest']}`, at {a['time']}:\n", *a["changes"]])
            for a in amendments
        ),
        "## Comparisons",
        "Exploratory intervals are not corrected for their number.",
        _table(["", "Arms", "Seeds", "Difference, points", "Verdict"], comparisons),
        "## Arms",
        "Equal FLOPs are not equal games: GRPO skips a group with no signal, so a sparse reward buys more.",
        _table(_ARM_COLUMNS, map(findings.arm_row, plan.arms)),
        "## Crossover",
        "Wins in %, as the mean over seeds, on classes never trained on. A reading is given where "
        "every seed has it.",
        _table(
            ["Arm", "Games", *_CROSSOVER, "Reading"],
            (row for arm in plan.arms for row in findings.crossover_rows(arm)),
        ),
    ]
    (out / "report.md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")
    return out / "report.md"
