"""What the torch and MLX samplers do alike: keep each game's place in a cache between turns.

Games whose tokens are the same so far, as in a GRPO group, share one row until they part. A new row
starts as a copy of the system prompt's.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from zendo_rl.errors import UserError
from zendo_rl.models.probe import Probe
from zendo_rl.models.sampling import Sampling
from zendo_rl.rollout.collector import PlayId
from zendo_rl.rollout.samplers.base import Request
from zendo_rl.rollout.samplers.slots import Slots

BLANK_SLOT = 0
_PREFIX_SLOTS = (1, 2, 3)  # system prompts, one for each world in play
FIRST_GAME_SLOT = 4


@dataclass(slots=True, eq=False)
class Game:
    request: Request
    ids: list[int]  # the prompt, and what was sampled since
    row: CacheRow | None = None


@dataclass(slots=True, eq=False)
class CacheRow:
    slot: int
    length: int  # how many tokens the cache holds
    games: list[Game]

    @property
    def unread(self) -> int:
        return min([len(game.ids) for game in self.games]) - self.length


class RowSampler(ABC):
    _cache: Slots

    def __init__(self, sampling: Sampling, capacity: int, context_length: int) -> None:
        self.sampling, self.capacity, self.context_length = sampling, capacity, context_length
        self._games: dict[PlayId, Game] = {}
        self._joining: list[Game] = []
        self._rows: list[CacheRow] = []  # in the order of their slots, with no gaps
        self._prefixes: dict[tuple[int, ...], int] = {}

    def _check(self, probe: Probe, tolerance: float, who: str, as_numpy: Callable[[Any], Any]) -> None:
        """Read the probe piece by piece through the cache. This uses the sampler up."""
        ends = [position + 1 for position in probe.positions]
        try:
            with self._running():
                logits = [
                    self._forward([end - start - 1], [_PREFIX_SLOTS[0]], [start], [probe.ids[start:end]])
                    for start, end in pairwise([0, *ends])
                ]
        except (AttributeError, TypeError, ValueError, IndexError, RuntimeError) as error:
            raise UserError(f"{who} fails: {error}") from None
        probe.check(np.concatenate([as_numpy(part) for part in logits]), tolerance, who)

    def submit(self, request: Request) -> None:
        game = self._games.get(request.play_id)
        if game and game.row and len(request.prompt) > game.row.length:
            read = game.row.length
            if request.prompt[:read] == game.ids[:read]:
                game.request, game.ids = request, list(request.prompt)
                return
        self.release(request.play_id)
        self._games[request.play_id] = game = Game(request, list(request.prompt))
        self._joining.append(game)

    def release(self, play_id: PlayId) -> None:
        if game := self._games.pop(play_id, None):
            (game.row.games if game.row else self._joining).remove(game)

    @abstractmethod
    def finished(self) -> list[Request]: ...

    @abstractmethod
    def _forward(
        self, wanted: list[int], slots: list[int], lengths: list[int], tokens: list[list[int]]
    ) -> Any:
        """Add tokens to slots that hold so many. Returns logits after the `wanted`, counting all rows."""

    @abstractmethod
    def _choose(self, logits: Any, picks: list[int], requests: list[Request]) -> None:
        """Add a token to each request, from the logits that it picks."""

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Held around all work on the model and its cache."""
        yield

    def _close_gaps(self) -> None:
        """Move the last rows into the slots of finished games, so the batch stays one slice."""
        live = [row for row in self._rows if row.games]
        gaps = [row.slot for row in self._rows[: len(live)] if not row.games]
        movers = live[len(live) - len(gaps) :]
        self._cache.copy([row.slot for row in movers], gaps, max((row.length for row in movers), default=0))
        for row, slot in zip(movers, gaps):
            row.slot = slot
        self._rows = sorted(live, key=lambda row: row.slot) if gaps else live
        self._cache.slots_in_use = FIRST_GAME_SLOT + len(live)

    def _new_row(self, length: int, games: list[Game]) -> CacheRow:
        row = CacheRow(FIRST_GAME_SLOT + len(self._rows), length, games)
        self._rows.append(row)
        self._cache.slots_in_use = row.slot + 1
        for game in games:
            game.row = row
        return row

    def _admit_new_games(self) -> None:
        by_prefix = defaultdict(list)
        for game in self._joining:
            by_prefix[tuple(game.ids[: game.request.shared])].append(game)
        self._joining = []
        for prefix, games in by_prefix.items():
            source = self._prefix_slot(prefix)
            self._cache.copy([source], [self._new_row(len(prefix), games).slot], len(prefix))

    def _prefix_slot(self, prefix: tuple[int, ...]) -> int:
        if prefix and prefix not in self._prefixes:
            free = _PREFIX_SLOTS[len(self._prefixes) :]
            slot = self._prefixes[prefix] = (
                free[0] if free else self._prefixes.pop(next(iter(self._prefixes)))
            )
            self._cache.copy([BLANK_SLOT], [slot], 0)
            self._forward([], [slot], [0], [list(prefix)])
        return self._prefixes.get(prefix, BLANK_SLOT)

    def _parted(self, rows: list[CacheRow], width: int) -> list[CacheRow]:
        """These rows, and a copy for each set of their games that is about to read other tokens."""
        sources: list[int] = []
        copies: list[CacheRow] = []
        for row in [row for row in rows if len(row.games) > 1]:
            by_tokens = defaultdict(list)
            for game in row.games:
                by_tokens[tuple(game.ids[row.length : row.length + width])].append(game)
            row.games, *leaving = by_tokens.values()
            sources += [row.slot] * len(leaving)
            copies += [self._new_row(row.length, games) for games in leaving]
        self._cache.copy(
            sources, [row.slot for row in copies], max((row.length for row in copies), default=0)
        )
        return rows + copies

    def _extend(self, games: list[Game], logits: Any, picks: list[int]) -> None:
        self._choose(logits, picks, [game.request for game in games])
        for game in games:
            game.ids.append(game.request.sampled[-1])
