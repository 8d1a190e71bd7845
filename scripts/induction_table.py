"""The tests of rule induction in docs/results.md, as a Markdown table with a column for each player.

    python scripts/induction_table.py inducer runs/quickstart/sft --out runs/induction

Each plays with its own sampling settings, at seed 0. The same command goes on after an interruption.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

from zendo_rl.core.seeding import digest
from zendo_rl.eval.collect import collect_run, run_header
from zendo_rl.eval.crossover import OneSubmission, given_evidence
from zendo_rl.eval.diagnose import diagnose
from zendo_rl.eval.exposure import TRAINED, exposures
from zendo_rl.eval.gamesets import GameSet, evaluation_games
from zendo_rl.eval.score import CATALOGUE_TIERS, HEADLINE_TIERS, Result, Summary, combined_rate, rate
from zendo_rl.game.prior_files import load_prior
from zendo_rl.outputs import write_whole
from zendo_rl.players.loader import PlayerLoader, PlayerSpec
from zendo_rl.rollout.collector import collect, play_id_for
from zendo_rl.rollout.runfile import RunFile

WITHHELD = "withheld-fresh"


def percent(summary: Summary) -> str:
    low, high = summary["ci"]
    return f"{100 * summary['estimate']:.1f} [{100 * low:.1f}, {100 * high:.1f}]"


def played(loader: PlayerLoader, games: GameSet, path: Path) -> list[Result]:
    collect_run(loader, games, path)
    return list(map(Result.of_record, RunFile(path).records()))


def own_games(loader: PlayerLoader, folder: Path) -> dict[str, str]:
    easy, hard = (evaluation_games("dev", tiers=tiers) for tiers in (CATALOGUE_TIERS, ("T1", "T5", "T6")))
    dev = played(loader, easy, folder / "T2-T4.jsonl") + played(loader, hard, folder / "T1-T5-T6.jsonl")
    withheld = {cls.family for cls in load_prior(WITHHELD).classes}
    others = [result for result in dev if result.family not in withheld]
    behaviour = diagnose(RunFile(folder / "T2-T4.jsonl"))["all"]
    fits = behaviour.get("second_fits")
    return {
        "Dev T2-T4": percent(combined_rate(dev, {}, CATALOGUE_TIERS)),
        f"Dev T2-T4, without `{WITHHELD}`'s families": percent(combined_rate(others, {}, CATALOGUE_TIERS)),
        "Dev T1": percent(combined_rate(dev, {}, ["T1"])),
        "Dev T2-T6": percent(combined_rate(dev, {}, HEADLINE_TIERS)),
        "Second submissions that fit the counterexample": "none" if fits is None else f"{100 * fits:.1f}",
        "Experiments a game": f"{behaviour['experiments']:.1f}",
    }


def given_games(loader: PlayerLoader, _: Path) -> dict[str, str]:
    dev, cells = evaluation_games("dev", tiers=CATALOGUE_TIERS), {}
    given = given_evidence(list(dev.games()), dev.prior)
    for source in ("shuffled", "bayes"):
        envs = ((play_id_for(game, 0), OneSubmission(game, given[source][game.id])) for game in dev.games())
        games = list(collect(envs, loader.player(dev.prior)))
        cell = percent(combined_rate(list(map(Result.of_trajectory, games)), {}, CATALOGUE_TIERS))
        malformed = sum(game.turns[-1].action.kind == "malformed" for game in games) / len(games)
        cells[f"Naming from `{source}` evidence"] = cell + (
            f", {malformed:.0%} malformed" if malformed else ""
        )
    return cells


def other_priors(loader: PlayerLoader, folder: Path) -> dict[str, str]:
    """Over the classes that it didn't train on."""
    assert loader.checkpoint
    cells = {}
    for name in ("compositions", "literature", WITHHELD):
        games = evaluation_games(None, load_prior(name))
        exposure = exposures(games.classes, loader.checkpoint.card)
        results = played(loader, games, folder / f"{name}.jsonl")
        unseen = rate([result for result in results if exposure[result.rule] != TRAINED])
        cells[f"`{name}`"] = f"{percent(unseen)}, {unseen['classes']} classes"
    return cells


PARTS: dict[str, Callable[[PlayerLoader, Path], dict[str, str]]] = {
    "own": own_games,
    "given": given_games,
    "priors": other_priors,
}


def column(player: str, parts: list[str], out: Path) -> dict[str, str]:
    loader = PlayerLoader(PlayerSpec(player=player))
    cells: dict[str, str] = {}
    # Other weights or settings get another folder.
    folder = out / digest(run_header(loader, evaluation_games("dev")))[:8]
    folder.mkdir(parents=True, exist_ok=True)
    for part in parts:
        path = folder / f"{part}.json"
        if not path.exists():
            write_whole(path, json.dumps(PARTS[part](loader, folder)))
        cells |= json.loads(path.read_text())
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("players", nargs="+", help="checkpoints")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--out", type=Path, default=Path("runs/induction"))
    arguments = parser.parse_args()
    columns = [column(player, arguments.parts, arguments.out) for player in arguments.players]
    print("| Test | " + " | ".join(arguments.players) + " |\n" + "|---" * (len(columns) + 1) + "|")
    for test in columns[0]:
        print(f"| {test} | " + " | ".join(cells[test] for cells in columns) + " |")


if __name__ == "__main__":
    main()
