"""What each of a study's stages achieved, with intervals over training seeds as well as over rules."""

import json
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from zendo_rl.core.seeding import digest
from zendo_rl.eval.compare import Difference
from zendo_rl.eval.folder import RESULTS_FILE
from zendo_rl.eval.intervals import Estimate, satterthwaite
from zendo_rl.eval.score import Result, Summary
from zendo_rl.eval.seeds import between_seeds, paired_by_seed
from zendo_rl.files import read_text
from zendo_rl.game.episode import Experiment
from zendo_rl.models.card import Card
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.rollout.runfile import RunFile
from zendo_rl.study.plan import Plan


class StageResult(NamedTuple):
    """Of one stage, for one seed."""

    sets: dict[str, Any]  # as in results.json
    by_game: dict[str, Result]  # on dev
    flops: float  # this and `games` leave out the stages before it
    games: int
    experiments: dict[str, int]  # by game, on dev


def evaluation_folder(plan: Plan, checkpoint: Checkpoint) -> Path:
    """Named by all that it depends on, so that a change neither reuses nor harms an earlier one."""
    player = digest(checkpoint.digest, checkpoint.card.model_dump_json())
    games = plan.tiers, plan.games_per_class, plan.prior_digests, plan.classes_per_prior
    name = digest(player, *games, *plan.game_settings.changes.items())
    return checkpoint.folder.parent / "eval" / f"{checkpoint.folder.name}-{name[:8]}"


def read_stage_result(plan: Plan, out: Path, name: str, seed: int) -> StageResult:
    folders, start = plan.pipeline(out, seed).folder, plan.start_of(name)
    checkpoint = Checkpoint(folders(name))
    evaluation = evaluation_folder(plan, checkpoint)
    sets = json.loads(read_text(evaluation / RESULTS_FILE))["players"][0]["sets"]
    by_game, experiments = {}, {}
    for game in RunFile(evaluation / sets["dev"]["file"]).records():
        by_game[game["id"]] = Result.of_record(game)
        experiments[game["id"]] = sum(turn["action"] == Experiment.kind for turn in game["turns"])
    before, after = Checkpoint(folders(start)).card if start else Card(), checkpoint.card
    return StageResult(sets, by_game, after.flops - before.flops, after.games - before.games, experiments)


def counting_experiments(result: StageResult) -> StageResult:
    """With each finished game's experiments in place of its win."""
    by_game = {
        id: game if game.value is None else game._replace(value=result.experiments[id])
        for id, game in result.by_game.items()
    }
    return result._replace(by_game=by_game)


def differences_by_seed(
    plan: Plan, first: Sequence[StageResult] | None, second: Sequence[StageResult]
) -> list[list[Difference]] | None:
    """The second stage less the first, or less nothing, on the games that every run finished."""
    results = [*(first or ()), *second]
    if any(o.sets["dev"]["score"]["tiers"][tier]["estimate"] is None for o in results for tier in plan.tiers):
        return None
    before = [result.by_game for result in first or ()]
    return paired_by_seed(before, [result.by_game for result in second], plan.tiers)


def gap_across_seeds(gaps: Sequence[Summary | None]) -> Estimate | None:
    """Seeds share their classes, so more seeds are not taken to narrow the part that is due to those."""
    known = [gap for gap in gaps if gap and gap["ci"]]
    if len(known) < len(gaps):
        return None
    means = [gap["estimate"] for gap in known]
    by_class = fmean(((gap["ci"][1] - gap["ci"][0]) / 2 / 1.96) ** 2 for gap in known)
    df = known[0]["unseen"]["classes"] - 1
    return satterthwaite(fmean(means), [(by_class, df), between_seeds(means)])
