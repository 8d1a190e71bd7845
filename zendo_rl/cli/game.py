"""Commands about the game itself."""

import json
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from zendo_rl.errors import UserError, located, printable
from zendo_rl.files import read_text
from zendo_rl.game.evaluate import label_scenes
from zendo_rl.game.prior_files import load_prior, load_world
from zendo_rl.game.rules import parse_rule
from zendo_rl.game.world import ROW_WORLD

_ANY_TIER_WORLD = replace(ROW_WORLD, max_pieces=16)


def run_rules(arguments: Namespace) -> None:
    for cls in load_prior(arguments.prior, arguments.world and load_world(arguments.world)).classes:
        if arguments.json:
            print(json.dumps({"rule": cls.rule, "tier": cls.tier, "family": cls.family, "split": cls.split}))
        else:
            print(printable(f"{cls.tier:<3} {cls.family:<17} {cls.split:<8} {cls.rule}"))


def run_label(arguments: Namespace) -> None:
    world = load_world(arguments.world) if arguments.world else _ANY_TIER_WORLD
    with located("the rule"):
        rule = parse_rule(arguments.rule, world)
    path = Path("/dev/stdin") if str(arguments.scenes) == "-" else arguments.scenes
    scenes = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        try:
            if line.strip():
                scenes.append(world.scene_from_json(json.loads(line)))
        except ValueError, RecursionError:
            raise UserError(f"{path}, line {number}: not valid JSON") from None
        except UserError as error:
            raise UserError(f"{path}, line {number}: {error}") from None
    for label in label_scenes(rule, world, scenes):
        print("true" if label else "false")
