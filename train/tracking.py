"""Metrics: always to a local file and a progress bar, and to wandb if wanted."""

import html
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tqdm import tqdm
from transformers import TrainerCallback

from zendo_rl.errors import note
from zendo_rl.models.card import METRICS_FILE
from zendo_rl.outputs import append_line, write_whole
from zendo_rl.privacy import public
from zendo_rl.train.ledger import Ledger

_ON_THE_BAR = ("loss", "win_rate", "experiments", "alive_at_first")

PlayDev = Callable[[], tuple[dict[str, float], str]]  # metrics, and a sample game


class Tracker(TrainerCallback):
    def __init__(self, folder: Path, ledger: Ledger, wandb_config: dict[str, Any] | None) -> None:
        self.folder, self.ledger = folder, ledger
        self._wandb_config = wandb_config
        self._wandb: Any = None
        self.sample_game: Callable[[], str] | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        path = self.folder / METRICS_FILE
        # Steps after the checkpoint that a run resumes from are about to be logged again.
        lines = path.read_text().splitlines(keepends=True) if path.exists() else []
        write_whole(
            path,
            "".join(
                line
                for line in lines
                if line.endswith("\n") and json.loads(line)["step"] <= state.global_step
            ),
        )
        self._bar = tqdm(
            desc=self.folder.name,
            total=state.max_steps,
            initial=state.global_step,
            unit="step",
            mininterval=2,
            disable=args.disable_tqdm,
        )
        if self._wandb_config is not None:
            self._wandb = _start_wandb(self.folder, self._wandb_config, args.run_name, state.global_step > 0)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar.update()

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **_: Any) -> None:
        shown = {name: f"{logs[name]:.3g}" for name in _ON_THE_BAR if logs.get(name) is not None}
        self._bar.set_postfix(shown, refresh=False)
        self.record(state.global_step, logs, self.sample_game() if self._wandb and self.sample_game else "")

    def record(self, step: int, metrics: dict[str, Any], game: str = "") -> None:
        card = self.ledger.card
        line = {"step": step, "games": card.games, "flops": card.flops}
        line |= {name: value for name, value in metrics.items() if value is not None and value == value}
        append_line(self.folder / METRICS_FILE, json.dumps(line))
        if self._wandb:
            import wandb

            # A table would be staged outside the run's folder.
            page = f"<pre>{html.escape(game)}</pre>"
            self._wandb.log(line | ({"sample_game": wandb.Html(page, data_is_not_path=True)} if game else {}))

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar.close()
        if self._wandb:
            self._wandb.finish()


class DevGames(TrainerCallback):
    """Every process plays its share. Only the main one has a tracker."""

    def __init__(self, every: int, play: PlayDev, tracker: Tracker | None) -> None:
        self._every, self._play, self._tracker = every, play, tracker

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step % self._every == 0:
            metrics, game = self._play()
            if self._tracker:
                self._tracker.record(state.global_step, metrics, game)


def _start_wandb(folder: Path, config: dict[str, Any], name: str | None, resumed: bool) -> Any:
    """Offline without a key, since wandb would otherwise prompt for one."""
    import wandb
    from requests.utils import get_netrc_auth

    has_key = os.environ.get("WANDB_API_KEY") or get_netrc_auth(
        os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")
    )
    mode = os.environ.get("WANDB_MODE", "online")
    if mode == "online" and not has_key:
        mode = "offline"
        note(
            f"wandb has no key, so it logs offline: after `wandb login`, `wandb sync` uploads {folder}/wandb"
        )
    id_file = folder / "wandb" / "run-id"
    run = wandb.init(
        id=id_file.read_text() if resumed and id_file.exists() else None,
        resume="allow" if mode == "online" else None,
        project=os.environ.get("WANDB_PROJECT", "zendo-rl"),
        name=name or "/".join(folder.resolve().parts[-2:]),
        dir=folder,
        config=public(config),
        mode=mode,
        # Its metadata holds the command line and git's remote, and either may hold a key.
        settings=wandb.Settings(console="off", silent=True, x_disable_meta=True, disable_git=True),
    )
    id_file.parent.mkdir(exist_ok=True)
    write_whole(id_file, run.id)
    run.define_metric("*", step_metric="step")
    return run
