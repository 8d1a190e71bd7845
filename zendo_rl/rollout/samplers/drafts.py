"""Guessing a reply's next tokens, so that one pass of the model can confirm several.

A draft changes no game: each token is drawn as it would be, and a draft holds only while it equals the draws.
"""

import numpy as np

from zendo_rl.rollout.collector import PlayId

_KEPT_TOKENS, _LEAD_IN = 4000, 8  # of recent replies, and from before each
_WIDTHS = np.arange(1, 17)
_ROW_COST = 3  # of reading a row's cache, in tokens
_USUAL_CHANCE, _USUAL_WEIGHT = 0.6, 32  # that a drafted token is right, and as of how many tokens
_FADING = 0.9  # of the tally at each pass, so that drafts are tried again after they have failed


def _text(ids: list[int]) -> str:
    """A character for each token, as strings are quick to search."""
    return "".join(map(chr, ids))


class Drafter:
    """Copies what followed the same few tokens last time: in the game, or else in any game's reply."""

    def __init__(self, pass_cost: float) -> None:
        self._pass_cost = pass_cost
        self._games: dict[PlayId, str] = {}
        self._replies = ""
        self.right = self.wrong = 0.0

    def width(self, unread: list[int]) -> int:
        """For the next pass over rows that have so many tokens waiting: the most tokens for the time."""
        self.right, self.wrong = _FADING * self.right, _FADING * self.wrong
        chance = (self.right + _USUAL_CHANCE * _USUAL_WEIGHT) / (self.right + self.wrong + _USUAL_WEIGHT)
        rows_by_unread = np.bincount(np.minimum(unread, len(_WIDTHS)), minlength=len(_WIDTHS) + 1)[1:]
        gains_W = (chance ** np.maximum(_WIDTHS[:, None] - _WIDTHS, 0) @ rows_by_unread).cumsum()
        return int(_WIDTHS[(gains_W / (self._pass_cost + len(unread) * (_ROW_COST + _WIDTHS))).argmax()])

    def draft(self, play_id: PlayId, ids: list[int], most: int) -> list[int]:
        game = self._games.get(play_id, "")
        game = self._games[play_id] = game + _text(ids[len(game) :])
        for source, size in (game, 3), (self._replies, 4), (game, 1), (self._replies, 1):
            if (start := source.rfind(game[-size:], 0, -1)) >= 0:
                return list(map(ord, source[start + size : start + size + most]))
        return []

    def note_reply(self, ids: list[int], sampled: int) -> None:
        self._replies = self._replies[-_KEPT_TOKENS:] + _text(ids[-sampled - _LEAD_IN :])

    def forget(self, play_id: PlayId) -> None:
        self._games.pop(play_id, None)
