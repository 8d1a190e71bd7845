"""Continuous batching in passes where every row reads as many tokens, sampled or sent by the environment.

Rows with fewer tokens waiting are filled up with drafts. Linear attention can't take a token back, so there
a pass is as wide as the row with fewest.
"""

from itertools import count
from typing import Any, NamedTuple

from zendo_rl.rollout.collector import PlayId
from zendo_rl.rollout.samplers.base import Request
from zendo_rl.rollout.samplers.drafts import Drafter
from zendo_rl.rollout.samplers.row_sampler import FIRST_GAME_SLOT, CacheRow, Game, RowSampler

_LONG_PROMPT = 48  # more unread tokens than this are read in passes of their own
_PASS_COST = 3  # in steps; such a pass has to gather its rows of the cache
_WAVE = 4  # games waiting, for each one still playing
_PASS_WIDTH, _PASS_TOKENS = 512, 8192


class _Drawing(NamedTuple):
    game: Game
    first_logits: int
    draft: list[int]


def _width_to_read_ahead(backlogs: list[int]) -> int:
    """For a pass over only the rows that are behind, or 0 if stepping all rows together is quicker."""
    longest = max(backlogs, default=0)
    if longest >= _LONG_PROMPT:
        return min(_PASS_WIDTH, *(backlog for backlog in backlogs if backlog >= _LONG_PROMPT))
    if longest < _PASS_COST:
        return 0
    tokens, width = max((rows * width, width) for rows, width in enumerate(sorted(backlogs, reverse=True), 1))
    return width if tokens >= _PASS_COST * len(backlogs) else 0


class SteppingSampler(RowSampler):
    def _set_up(self, has_states: bool, pass_cost: float, in_waves: bool) -> None:
        """`pass_cost` is what a pass takes whatever its size, in tokens.

        A CPU pays for the longest row of each span, so it takes new games `in_waves` of like length.
        """
        self._drafter = None if has_states else Drafter(pass_cost)
        self._in_waves = in_waves

    def release(self, play_id: PlayId) -> None:
        super().release(play_id)
        if self._drafter:
            self._drafter.forget(play_id)
        if not self._games:  # a trainer's backward pass may be next, and needs the memory
            self._rows = []
            self._cache.slots_in_use = self._cache.slots_expected = FIRST_GAME_SLOT
            with self._running():
                self._trim()

    def _trim(self) -> None:
        self._cache.trim(max([0, *map(len, self._prefixes), *(row.length for row in self._rows)]))

    def finished(self) -> list[Request]:
        with self._running():
            self._close_gaps()
            admitting = not self._in_waves or len(self._joining) >= _WAVE * len(self._rows)
            self._cache.slots_expected = (
                FIRST_GAME_SLOT + len(self._games) - (0 if admitting else len(self._joining))
            )
            self._trim()
            if admitting:
                self._admit_new_games()
            self._read_ahead()
            done: list[Request] = []
            while self._rows and not done:
                done = self._step()
            return done

    def _read_ahead(self) -> None:
        while width := _width_to_read_ahead([row.unread - 1 for row in self._rows]):
            rows = self._parted([row for row in self._rows if row.unread > width], width)
            for start in range(0, len(rows), _PASS_TOKENS // width):
                part = rows[start : start + _PASS_TOKENS // width]
                self._read([], part, [row.games[0].ids[row.length : row.length + width] for row in part])

    def _read(self, wanted: list[int], rows: list[CacheRow], tokens: list[list[int]]) -> Any:
        logits = self._forward(wanted, [row.slot for row in rows], [row.length for row in rows], tokens)
        for row in rows:
            row.length += len(tokens[0])
        return logits

    def _step_width(self) -> int:
        unread = [row.unread for row in self._rows]
        if not self._drafter:
            return min(unread)
        room = self.context_length - max([row.length for row in self._rows])
        return max(min(unread), min(room, self._drafter.width(unread)))

    def _step(self) -> list[Request]:
        width = self._step_width()
        rows = self._parted(list(self._rows), width)
        tokens: list[list[int]] = []
        wanted: list[int] = []
        drawing: list[_Drawing] = []
        for row in rows:
            known = row.games[0].ids[row.length : row.length + width]
            draft = self._draft(row.games[0], width - len(known))
            if ready := [game for game in row.games if len(game.ids) == row.length + len(known)]:
                drawing += [_Drawing(game, len(wanted), draft) for game in ready]
                last = len(tokens) * width + len(known) - 1
                wanted += range(last, last + len(draft) + 1)
            tokens.append(known + draft + [0] * (width - len(known) - len(draft)))
        done = self._draw(self._read(wanted, rows, tokens), drawing)
        for row in rows:  # wrong drafts and padding will be overwritten
            row.length += min(0, row.unread - 1)
        return done

    def _draft(self, game: Game, most: int) -> list[int]:
        return self._drafter.draft(game.request.play_id, game.ids, most) if self._drafter and most else []

    def _draw(self, logits: Any, drawing: list[_Drawing]) -> list[Request]:
        """Each game draws tokens for as long as they are those of its draft."""
        done: list[Game] = []
        right = tried = 0
        for depth in count():
            if not drawing:
                break
            self._extend([game for game, _, _ in drawing], logits, [at + depth for _, at, _ in drawing])
            going_on = []
            for entry in drawing:
                game, _, draft = entry
                tried += depth < len(draft)
                if game.request.done:
                    done.append(game)
                elif depth < len(draft) and draft[depth] == game.ids[-1]:
                    going_on.append(entry)
            drawing = going_on
            right += len(drawing)
        if self._drafter:
            self._drafter.right += right
            self._drafter.wrong += tried - right
            for game in done:
                self._drafter.note_reply(game.ids, len(game.request.sampled))
        return [game.request for game in done]
