"""Arguments only. A command's code is imported once it is chosen, so that --help answers at once."""

import argparse
import importlib
import json
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any, NoReturn

from zendo_rl import __version__
from zendo_rl.errors import errors_as_one_line, one_line
from zendo_rl.game.settings import STANDARD

PLAYERS = "inducer, a scripted player such as scientist or bayes, a checkpoint folder, a hub id, or a URL"
_TAKE_ANY_KEY = ("pipeline", "sweep", "credit")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {one_line(message)} (see {self.prog} --help)\n")


class _AddTiers(argparse.Action):
    """Repeats add up."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option: Any = None) -> None:
        earlier = namespace.tiers or ()
        namespace.tiers = list(dict.fromkeys([*earlier, *values]))


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def count(text: str) -> int:
    return 0 if text == "0" else positive(text)


def seeds(text: str) -> list[int]:
    return list(dict.fromkeys(count(seed.strip()) for seed in text.split(",")))


def tiers(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    return list(dict.fromkeys(name.upper() if len(name) == 2 else name for name in names))


def shard(text: str) -> tuple[int, int]:
    part, parts = map(positive, text.split("/"))
    if part > parts:
        raise ValueError(text)
    return part, parts


def prices(text: str) -> dict[str, float]:
    amounts = list(map(float, text.split(",")))
    if len(amounts) not in (2, 3):
        raise ValueError(text)
    return dict(zip(("input", "output", "cached"), amounts))


def json_object(text: str) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(fields := json.loads(text), dict):
            return fields
    raise argparse.ArgumentTypeError("not a JSON object")  # without the text, which may hold a key


def _player_options(parser: argparse.ArgumentParser) -> None:
    option = parser.add_argument_group("player").add_argument
    option("--backend", choices=["torch", "mlx", "vllm"], help="default: mlx on Apple silicon, else torch")
    option(
        "--dialect",
        choices=["compact", "json", "terse"],
        help="default: a checkpoint's own; json for an endpoint",
    )
    option(
        "--check",
        action="append",
        default=[],
        help="send-back[=COST], gate[=TRIES], force=N, show or remind[=N]",
    )
    option("--explain", action="store_true", help="a scripted player gives its reasons")
    option("--concurrency", type=positive, help="games in play, or calls in flight at an endpoint")
    option("--seed", type=int, default=0)
    option = parser.add_argument_group("endpoint").add_argument
    option("--model", help="the model's name there")
    option("--key-variable", metavar="NAME", help="the variable that holds its key (default: ZENDO_API_KEY)")
    option("--max-cost", type=float, metavar="DOLLARS", help="for the whole run, earlier commands included")
    option(
        "--prices",
        type=prices,
        metavar="IN,OUT[,CACHED]",
        help="dollars a million tokens, if it reports no cost",
    )
    option("--timeout", type=float, default=600, help="seconds of silence after which a call has failed")
    option("--retries", type=int, default=5, help="of a failed call")
    option("--reasoning-effort", metavar="LEVEL", help="such as low, medium or high")
    option(
        "--thinking-switch", metavar="FIELD", help="the field that carries --thinking (default: by its host)"
    )
    option("--seeded", action="store_true", default=None, help="send each call a seed drawn from --seed")
    option("--extra-body", type=json_object, metavar="JSON", help="more fields for every request")
    option = parser.add_argument_group("sampling (default: the checkpoint's or provider's own)").add_argument
    option("--temperature", type=float)
    option("--top-p", type=float)
    option("--top-k", type=int)
    option("--min-p", type=float)
    option("--presence-penalty", type=float)
    option("--max-answer-tokens", type=positive)
    option("--thinking", action=argparse.BooleanOptionalAction)
    option("--thinking-budget", type=positive)
    option("--guesses", type=int, help="rules to draw and check itself before it submits; 0 for none")
    option("--guess-temperature", type=float, help="of the last and largest round of guesses")
    option("--grammar", action=argparse.BooleanOptionalAction, help="allow only legal answers")


def _game_options(parser: argparse.ArgumentParser) -> None:
    option = parser.add_argument_group("game settings").add_argument
    for key, default in STANDARD._asdict().items():
        option(f"--{key.replace('_', '-')}", type=int, metavar="N", help=f"default: {default}")


def _recipe_options(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "--key value sets a key in every stage, and --STAGE.key value in one."
    parser.add_argument("--config", help="a file, or a shipped recipe's name (default: quickstart)")
    parser.add_argument("--overwrite", action="store_true", help="retrain the stages that have changed")
    parser.add_argument(
        "--extend", action="store_true", help="train on where max_steps or flops has been raised"
    )


def _parser() -> argparse.ArgumentParser:
    root = _Parser(
        prog="zendo-rl", description="Teach small models to find a hidden Zendo rule by experiment."
    )
    root.add_argument("--version", action="version", version=__version__)
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, module: str, help: str, *switches: str) -> argparse.ArgumentParser:
        parser = commands.add_parser(name, help=help, description=help, allow_abbrev=False)
        parser.set_defaults(module=module)
        meanings = {
            "--json": "print JSON",
            "--overwrite": "replace an earlier result",
            "--dry-run": "show what would run",
        }
        for switch in switches:
            parser.add_argument(switch, action="store_true", help=meanings[switch])
        return parser

    parser = command("pipeline", "training", "train a recipe's stages and score each on dev", "--dry-run")
    _recipe_options(parser)
    parser.add_argument("--out", type=Path, help="default: runs/<the config's name>")

    parser = command(
        "sweep", "training", "train a recipe for each setting and seed, and compare", "--dry-run"
    )
    _recipe_options(parser)
    parser.add_argument(
        "--vary", action="append", default=[], metavar="KEY=A,B", help="values of a key; repeat it for a grid"
    )
    parser.add_argument("--seeds", type=seeds, default=[0], metavar="0,1", help="of training (default: 0)")
    parser.add_argument("--stage", help="the one to compare (default: the last)")
    parser.add_argument("--out", type=Path, help="default: runs/<the config's name>-sweep")

    parser = command(
        "credit", "credit", "each turn's rewards and each token's advantage, with no training", "--json"
    )
    parser.epilog = "--key value sets a key of the stage, such as --rewards '{win: 1, mine.py:reward: 0.5}'."
    parser.add_argument(
        "--runs",
        type=Path,
        nargs="+",
        default=[],
        metavar="FILE",
        help="run files of the same games, each a copy in the group (default: the stage's start plays)",
    )
    parser.add_argument("--game", help="a part of its id; without --runs, a training game's number")
    parser.add_argument("--config", help="a file, or a shipped recipe's name (default: quickstart)")
    parser.add_argument("--stage", help="default: the last GRPO stage")
    parser.add_argument("--out", help="the folder of the recipe's run (default: runs/<the config's name>)")

    parser = command("rules", "game", "list a prior's classes", "--json")
    parser.add_argument("--prior", default="benchmark", help="a shipped prior's name, or a file")
    parser.add_argument("--world", type=Path, help="the world of a prior's rules")

    parser = command("label", "game", "print true or false for each scene")
    parser.add_argument("rule")
    parser.add_argument("scenes", type=Path, help="one JSON scene a line; - reads standard input")
    parser.add_argument("--world", type=Path, help="default: the standard pieces, in a row of up to 16")

    parser = command("play", "play", "play a game yourself, or watch a player")
    parser.add_argument("--player", help=PLAYERS)
    parser.add_argument("--rule", help="your own, such as 'exists and RED not FLAT'; default: one of --tiers")
    parser.add_argument("--world", type=Path, help="of that rule: a file, or a tier's name")
    parser.add_argument("--tiers", type=tiers, action=_AddTiers, help="default: T1 to T4")
    _player_options(parser)
    parser.set_defaults(seed=None)  # a new game each time
    _game_options(parser)

    parser = command("collect", "playing", "play games into a run file, or finish one", "--overwrite")
    parser.add_argument("--player", required=True, help=PLAYERS)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--env", metavar="FILE.py:FACTORY", help="play your own game, in place of Zendo")
    parser.add_argument("--name", help="the player's name in tables")
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="play two games a tier at an endpoint, and estimate the cost of all",
    )
    parser.add_argument("--games", choices=["dev", "sealed", "train"], help="default: dev, or all of --prior")
    parser.add_argument("--tiers", type=tiers, action=_AddTiers, help="such as T2,T3")
    parser.add_argument("--first", type=positive, help="games of each tier (for train, default: 500)")
    parser.add_argument("--prior", help="a shipped prior's name, or a file")
    parser.add_argument("--world", type=Path, help="the world of that prior's rules")
    parser.add_argument(
        "--exclude", nargs="+", action="extend", default=[], help="priors to keep out of training games"
    )
    parser.add_argument(
        "--shard", type=shard, default=(1, 1), metavar="I/N", help="play one part, for `merge`"
    )
    _game_options(parser)
    _player_options(parser)

    parser = command(
        "eval", "playing", "collect, score, cross over, compare and report", "--json", "--overwrite"
    )
    parser.add_argument("players", nargs="+", metavar="CHECKPOINT", help=PLAYERS)
    parser.add_argument(
        "--out", type=Path, help="default: a folder under runs/eval, named after players and settings"
    )
    parser.add_argument("--games", choices=["dev", "sealed"], default="dev")
    parser.add_argument("--tiers", type=tiers, action=_AddTiers)
    parser.add_argument("--first", type=positive, help="games of each tier")
    parser.add_argument(
        "--priors",
        nargs="*",
        action="extend",
        help="default: the shipped held-out ones that aren't for a final figure",
    )
    parser.add_argument("--world", type=Path, help="the world of those priors' rules")
    parser.add_argument("--classes", type=positive, default=60, help="at most so many of each prior")
    _game_options(parser)
    _player_options(parser)

    parser = command("score", "runs", "win rates with their intervals", "--json")
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE")
    parser.add_argument("--verify", action="store_true", help="first replay every game against the engine")
    parser.add_argument("--env", metavar="FILE.py:FACTORY", help="for --verify: the env that the run played")

    parser = command("diagnose", "runs", "how the player experiments, commits and uses evidence", "--json")
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE")
    parser.add_argument(
        "--check", action="append", default=[], help="count what this check would have stopped"
    )

    parser = command("compare", "runs", "paired differences between runs on the same games", "--json")
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE")
    parser.add_argument("--tiers", type=tiers, action=_AddTiers, help="default: the headline's")

    parser = command("show", "runs", "one stored game, with the rules still alive after each turn")
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.add_argument("game", nargs="?", metavar="ID", help="or a part of it; default: the first that fits")
    parser.add_argument("--tiers", type=tiers, action=_AddTiers)
    parser.add_argument("--outcome", help="win, loss, unfinished, or a cause of loss such as misnamed")
    parser.add_argument(
        "--rules", type=count, default=3, help="how many of the likeliest to list (default: 3)"
    )
    parser.add_argument("--reasoning", action="store_true", help="print it too")

    parser = command("report", "reports", "one HTML page, or one table or figure", "--overwrite")
    parser.add_argument(
        "sources",
        type=Path,
        nargs="+",
        metavar="SOURCE",
        help="run files, or the folder of an evaluation, a sweep, a pipeline or a stage",
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("report.html"),
        help="a page (.html), a table (.csv, .md, .tex) or a figure (.png, .svg, .pdf)",
    )
    parser.add_argument(
        "--table", help="wins (the default), differences, skills, losses, behaviour, transfer, ..."
    )
    parser.add_argument("--figure", help="wins (the default), differences, losses, transfer or curves")

    parser = command("merge", "runs", "join the shards of a run", "--overwrite")
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE")
    parser.add_argument("--out", type=Path, required=True)

    parser = command("dataset", "runs", "turn run files of training games into a `datasets` dataset")
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--dialect", choices=["compact", "json", "terse"], default="compact")
    parser.add_argument("--won", action="store_true", help="only wins")
    parser.add_argument("--settled", action="store_true", help="only games submitted with one class alive")
    parser.add_argument("--tiers", type=tiers, action=_AddTiers)
    parser.add_argument("--max-turns", type=positive)
    parser.add_argument("--reasoning", action="store_true", help="keep it")
    parser.add_argument("--teacher", help="take this scripted player's move in each state")
    parser.add_argument(
        "--exclude",
        nargs="+",
        action="extend",
        default=[],
        help="held-out priors, beside those the files record",
    )

    parser = command("export", "training", "write merged weights, checked against the source")
    parser.add_argument("checkpoint")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--format", choices=["hf", "mlx"], default="hf")
    parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16"], default="float32")
    parser.add_argument("--quantize", type=int, choices=[2, 3, 4, 6, 8], metavar="BITS", help="for mlx")

    parser = command("study", "training", "run a planned experiment, or finish it")
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="show what would run; hosted players play two games a tier, for an estimate",
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="redo the stages or players that the plan has changed"
    )
    parser.add_argument("plan", help="a file, or a shipped plan's name")
    parser.add_argument("--out", type=Path, help="default: runs/<the plan's name>")
    parser.add_argument(
        "--workers", type=positive, help="processes at once (default: one a core; one on a GPU)"
    )
    return root


def main(argv: Sequence[str] | None = None) -> None:
    parser = _parser()
    arguments, arguments_left = parser.parse_known_args(argv)
    if arguments_left and arguments.command not in _TAKE_ANY_KEY:
        parser.error(f"unrecognized arguments: {' '.join(arguments_left)}")
    arguments.keys = arguments_left
    with errors_as_one_line():
        with redirect_stdout(sys.stderr):  # transformers prints as it loads, which would spoil --json
            module = importlib.import_module(f"zendo_rl.cli.{arguments.module}")
        getattr(module, f"run_{arguments.command}")(arguments)
