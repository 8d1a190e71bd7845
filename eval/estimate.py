"""What a run at an endpoint would cost, from a few of its games."""

import heapq
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from zendo_rl.core.records import Record
from zendo_rl.core.seeding import digest
from zendo_rl.core.usage import TOKENS, Usage, dollars
from zendo_rl.errors import UserError
from zendo_rl.eval.calls import duration, game_calls
from zendo_rl.eval.collect import journaled_play, run_header
from zendo_rl.eval.gamesets import GameSet
from zendo_rl.players.loader import PlayerLoader
from zendo_rl.rollout.runfile import RunFile, check_run_file, recorded_header, refuse_other_run

GAMES_A_TIER = 2


def estimate_run(
    loader: PlayerLoader,
    games: GameSet,
    path: Path,
    seed: int = 0,
    shard: tuple[int, int] = (1, 1),
    overwrite: bool = False,
) -> dict[str, str]:
    """Only the journal is written, so that the run itself doesn't pay for these games again."""
    header, by_tier = run_header(loader, games, seed, shard), defaultdict(list)
    for game in games.part(shard):
        by_tier[game.tier if games.env else game.hidden.tier].append(game)
    chosen = {
        game.id: game
        for own in by_tier.values()
        for game in heapq.nsmallest(GAMES_A_TIER, own, key=lambda game: digest(game.id))
    }
    check_run_file(path)
    continues, records = bool(recorded_header(path)) and not overwrite, list[Record]()
    if continues:
        refuse_other_run(path, header)
        records = [r for r in RunFile(path).records() if r["id"] in chosen and r["outcome"] != "unfinished"]
    finished = {record["id"] for record in records}
    left = [game for id, game in chosen.items() if id not in finished]
    with journaled_play(loader, games, path, header, continues, finished) as play:
        records += play(left, len(chosen), len(finished))
    if errors := [record["error"] for record in records if record["outcome"] == "unfinished"]:
        raise UserError(f"{len(errors)} of the {len(chosen)} games for the estimate failed: {errors[-1]}")
    sampled = defaultdict(list)
    for record in records:
        sampled[record["tier"]].append(Usage().add(map(loader.spending.priced, game_calls(record))).totals)
    return _scaled(sampled, {tier: len(own) for tier, own in by_tier.items()}, loader.concurrency)


def _scaled(
    sampled: dict[str, list[dict[str, float]]], counts: dict[str, int], concurrency: int
) -> dict[str, str]:
    def total(name: str) -> float:
        return sum(counts[tier] * fmean(game.get(name, 0) for game in own) for tier, own in sampled.items())

    every, count = [game for own in sampled.values() for game in own], sum(counts.values())
    cells = {"games": f"{count:,}, from {len(every)}"}
    cells |= {
        f"{name} tokens": f"{total(name):,.0f}" for name in TOKENS if any(name in game for game in every)
    }
    cells["time"] = f"{duration(total('seconds') / min(concurrency, count))} at concurrency {concurrency}"
    if not any("cost" in game for game in every):
        return cells | {"cost": "not reported: give prices"}
    costs = [game.get("cost", 0) for game in every]
    return cells | {
        "cost": dollars(total("cost")),
        "if all were the cheapest, the dearest": ", ".join(dollars(count * end(costs)) for end in (min, max)),
        "spent on these": dollars(sum(costs)),
    }
