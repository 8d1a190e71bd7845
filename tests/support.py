"""What several test files share."""

import contextlib
import io
import json
import os
import random
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from zendo_rl.cli.main import main
from zendo_rl.core.trajectory import Reply
from zendo_rl.data.curriculum import Curriculum
from zendo_rl.eval.gamesets import evaluation_games
from zendo_rl.game.dialects import DIALECTS
from zendo_rl.game.prior import benchmark
from zendo_rl.players.scripted import ScriptedPlayer
from zendo_rl.players.strategies import STRATEGIES
from zendo_rl.rollout.collector import play

ROOT = Path(__file__).parent.parent
SMALL_RECIPE = ROOT / "tests" / "small.yaml"
BIN = Path(sys.executable).parent

_SMALL = {
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_key_value_heads": 1,
    "initializer_range": 0.15,
}
SHAPES = {
    "llama": _SMALL,
    "qwen3": _SMALL | {"model_type": "qwen3", "chat_template": "qwen3"},
    "qwen3.5": _SMALL
    | {
        "model_type": "qwen3_5_text",
        "chat_template": "qwen3_5_think",
        "layer_types": ["linear_attention", "full_attention"],
        "linear_num_key_heads": 1,
        "linear_num_value_heads": 2,
        "linear_key_head_dim": 32,
        "linear_value_head_dim": 32,
        "head_dim": 64,
        "tie_word_embeddings": True,
    },
}


NOISE = {"support:noise": 1}


def noise(trajectory, beliefs):
    """A reward that tells games apart even where none is won."""
    return sum(sum(turn.reply.text.encode()) for turn in trajectory.turns) % 10 / 10


def reference(name):
    path = ROOT.parent / "shared" / "reference" / name
    if not path.exists():
        pytest.skip(f"{name} is other people's data, kept outside the project in ../shared/reference")
    return json.loads(path.read_text())


def cli(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        main([str(argument) for argument in arguments])
    return output.getvalue()


def cli_json(*arguments):
    return json.loads(cli(*arguments, "--json"))


def cli_error(*arguments):
    with pytest.raises(SystemExit) as exit:
        cli(*arguments)
    message = exit.value.code
    assert message.startswith("error: ") and "\n" not in message
    return message


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def write_lines(path, records):
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))


def imports(code):
    found = subprocess.run(
        [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"],
        capture_output=True,
        text=True,
        check=True,
    )
    return set(found.stdout.split())


def rendered(path, address=""):
    """The page as headless Chromium leaves it, without its scripts."""
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("Chromium is not installed")
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync --user-data-dir=browser "
        "--virtual-time-budget=60000 --dump-dom"
    )
    sandbox = ["--no-sandbox"] if os.geteuid() == 0 else []
    command = [browser, *sandbox, *flags.split(), Path(path).resolve().as_uri() + address]
    page = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    return re.sub(r"<script.*?</script>", "", page, flags=re.DOTALL)


@cache
def dev_games(*tiers):
    return list(evaluation_games("dev", tiers=tiers).games())


def training_games(count, *tiers):
    games = Curriculum(dict.fromkeys(tiers or ("T2", "T3", "T4"), 1.0)).games("tests")
    return [games[number] for number in range(count)]


def scripted(strategy, dialect="compact", explains=False):
    return ScriptedPlayer(STRATEGIES.get(strategy, strategy), benchmark(), DIALECTS[dialect], explains)


def played(strategy, games, **options):
    return list(play(games, scripted(strategy, **options)))


def beliefs_of(trajectory):
    return benchmark().beliefs(trajectory)


class Talker:
    """Replies with `say(observation, rng)`, read as a model's text would be."""

    capacity = 1

    def __init__(self, say, dialect="compact"):
        self.say, self.dialect, self.rng = say, DIALECTS[dialect], random.Random(0)

    def ask(self, play_id, observation):
        text = self.say(observation, self.rng)
        self.answer = play_id, Reply(self.dialect.read(text, observation.world), text)

    def answers(self):
        return [self.answer]

    def leave(self, play_id):
        pass


def random_adapter(base, folder):
    """A LoRA adapter that is far from zero."""
    import torch
    from peft import LoraConfig, get_peft_model

    from zendo_rl.models.checkpoint import BASE_FILE, Checkpoint
    from zendo_rl.models.torch_model import load_torch_model

    torch.manual_seed(0)
    config = LoraConfig(
        r=4, lora_alpha=8, target_modules="all-linear", init_lora_weights=False, task_type="CAUSAL_LM"
    )
    get_peft_model(load_torch_model(Checkpoint(base)), config).save_pretrained(folder)
    (Path(folder) / BASE_FILE).write_text(Checkpoint(base).digest)
    return Path(folder)
