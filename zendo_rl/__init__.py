"""Teach small language models to find a hidden Zendo rule by experiment."""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from zendo_rl.adaptors.verifiers import ChatHarness, ZendoEnv, ZendoTaskset
    from zendo_rl.api.game import LiveGame as LiveGame
    from zendo_rl.api.game import new_game as new_game
    from zendo_rl.api.playing import play as play
    from zendo_rl.api.run import Run as Run
    from zendo_rl.api.run import load_run as load_run
    from zendo_rl.errors import UserError as UserError
    from zendo_rl.rewards.base import Decisions as Decisions

__version__ = "0.1.0"
# verifiers looks for a task set among the exports of a top-level package. They load only when it asks.
__all__ = ["ChatHarness", "ZendoEnv", "ZendoTaskset"]
_MODULES = dict.fromkeys(__all__, "adaptors.verifiers") | {
    "LiveGame": "api.game",
    "new_game": "api.game",
    "play": "api.playing",
    "Run": "api.run",
    "load_run": "api.run",
    "UserError": "errors",
    "Decisions": "rewards.base",
}

# Libraries report their use and their errors unless told not to. Every entry point comes through here before
# it starts a thread, and changing the environment while one reads it can crash the process.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
# On some CPUs, importing bitsandbytes fetches an optional kernel from the Hub, and peft always imports it.
os.environ.setdefault("LOCAL_KERNELS", f"kernels-community/quantization-bitsandbytes={os.devnull}")
# torch's threads wait for each other by spinning, a hundred times as long by default. Beside any other busy
# process, they would spin while the one that they wait for has no core. Read once, as torch is imported.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")
# The hub reads its variable once, which a program that imported it first has already done.
if (_hub := sys.modules.get("huggingface_hub.constants")) and os.environ["HF_HUB_DISABLE_TELEMETRY"] == "1":
    vars(_hub)["HF_HUB_DISABLE_TELEMETRY"] = True


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"zendo_rl.{_MODULES[name]}"), name)
