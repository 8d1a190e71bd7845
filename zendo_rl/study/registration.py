"""The log of a plan as first recorded, and of each later change to it."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from zendo_rl.core.seeding import digest
from zendo_rl.files import EXPONENT_FORM, read_json_lines
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.outputs import append_line
from zendo_rl.pipeline.run import input_digests
from zendo_rl.privacy import map_texts, public
from zendo_rl.study.plan import Plan
from zendo_rl.train.stage_settings import TINY

PLAN_LOG = "plan.jsonl"


def register(plan: Plan, out: Path) -> list[dict[str, Any]]:
    """Log the plan before anything runs. Returns every version so far: the first, then amendments."""
    path, content = out / PLAN_LOG, plan.model_dump(mode="json") | {"digests": _digests(plan)}
    versions = map_texts(_as_read_today, read_json_lines(path)) if path.exists() else []
    if not versions or versions[-1]["plan"] != content:
        versions.append(
            {
                "time": datetime.now(UTC).isoformat(timespec="seconds"),
                "digest": digest(json.dumps(content, sort_keys=True)),
                "detectable": plan.detectable,
                "changes": list(changes(versions[-1]["plan"], content)) if versions else [],
                "plan": content,
            }
        )
        append_line(path, json.dumps(versions[-1]))
    return versions


def _as_read_today(text: str) -> str | float:
    """Version 0.1 logged 1e-5 as text, and whole URLs. Neither makes an amendment."""
    return float(text) if EXPONENT_FORM.match(text) else public(text)


def _digests(plan: Plan) -> dict[str, Any]:
    """Of every file that the plan names."""
    stages = {}
    for name, stage in plan.recipe_for(0).stages.items():
        stages[name] = input_digests(stage)
        if not stage.start and stage.model != TINY:
            stages[name][stage.model] = Checkpoint(stage.model).digest
    return {"priors": plan.prior_digests, "stages": stages}


def primary_design(version: dict[str, Any]) -> tuple[Any, ...]:
    """All of a logged plan that bears on the primary result."""
    content = dict(version["plan"])
    digests, plan = content.pop("digests")["stages"], Plan.parse(content)
    used = {name for arm in plan.primary for name in plan.lineage(arm)}
    recipe = plan.recipe | {"stages": [stage for stage in plan.recipe["stages"] if stage["name"] in used]}
    training = recipe, {name: digests[name] for name in used}, plan.flops, used & set(plan.arms)
    return plan.primary, training, plan.seeds_of(*plan.primary), plan.tiers, plan.games_per_class


def changes(old: Any, new: Any, path: str = "") -> Iterator[str]:
    """Every difference between two plans, in full. Stages are matched by name."""
    if old == new:
        return
    if path == "recipe.stages":
        old, new = ({stage["name"]: stage for stage in stages} for stages in (old, new))
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from changes(old.get(key), new.get(key), f"{path}.{key}".lstrip("."))
    elif old is None:
        yield f"`{path}` is new: `{json.dumps(new)}`"
    elif isinstance(old, list) and isinstance(new, list) and new[: len(old)] == old:
        yield f"`{path}` gains `{json.dumps(new[len(old) :])}`"
    else:
        yield f"`{path}` was `{json.dumps(old)}`, now `{json.dumps(new)}`"
