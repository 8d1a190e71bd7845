"""Having a player play."""

from os import PathLike, fspath
from pathlib import Path
from typing import Any

from zendo_rl.api.run import Run
from zendo_rl.eval.choice import GameChoice
from zendo_rl.eval.collect import collect_run
from zendo_rl.game.settings import GameSettings
from zendo_rl.players.loader import SAMPLING_KEYS, PlayerLoader, PlayerSpec


def play(
    player: str | PathLike[str], out: str | PathLike[str], *, overwrite: bool = False, **options: Any
) -> Run:
    """`zendo-rl collect`, with its flags as options. Games that are already in `out` are not played again."""

    def taken(keys: Any) -> dict[str, Any]:
        return {key: options.pop(key) for key in keys if key in options}

    choice, settings = (
        GameChoice.parse(taken(GameChoice.model_fields)),
        GameSettings.among(taken(GameSettings._fields)),
    )
    sampling = options.pop("sampling", {}) | taken(SAMPLING_KEYS)
    loader = PlayerLoader(PlayerSpec.parse(options | {"player": fspath(player), "sampling": sampling}))
    collect_run(loader, choice.game_set().under(settings), Path(out), choice.seed, overwrite=overwrite)
    return Run(out)
