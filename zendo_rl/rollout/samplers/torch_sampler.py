"""Continuous batching for any transformers decoder, with each game's cache kept between turns.

At each step every game feeds the model the same number of tokens, whether it sampled them or the
environment sent them. So nothing is padded, which linear attention needs. Games whose tokens are
the same so far, as in a GRPO group, share one row until they part.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from zendo_rl.errors import UserError
from zendo_rl.models.checkpoint import Checkpoint, context_length
from zendo_rl.models.probe import Probe
from zendo_rl.models.sampling import Sampling
from zendo_rl.models.torch_model import evaluating, tolerance_of
from zendo_rl.rollout.collector import PlayId
from zendo_rl.rollout.samplers.base import Branches, Request
from zendo_rl.rollout.samplers.slot_cache import ATTENTION, SlotCache
from zendo_rl.rollout.samplers.torch_tokens import choose_tokens
from zendo_rl.rollout.samplers.torch_trees import likeliest_next

_BLANK_SLOT = 0
_PREFIX_SLOTS = (1, 2, 3)  # system prompts, one for each world in play
_FIRST_GAME_SLOT = 4
_LONG_PROMPT = 48  # more unread tokens than this are read in passes of their own
_PASS_COST = 3  # in steps; such a pass has to gather its rows of the cache
_WAVE = 4  # games waiting, for each one still playing
_PASS_WIDTH, _PASS_TOKENS = 512, 8192


@dataclass(slots=True, eq=False)
class _Game:
    request: Request
    ids: list[int]  # the prompt, and what was sampled since
    row: _Row | None = None


@dataclass(slots=True, eq=False)
class _Row:
    slot: int
    length: int  # how many tokens the cache holds
    games: list[_Game]

    @property
    def unread(self) -> int:
        return min([len(game.ids) for game in self.games]) - self.length


def _width_to_read_ahead(backlogs: list[int]) -> int:
    """For a pass over only the rows that are behind, or 0 if stepping all rows together is quicker."""
    longest = max(backlogs, default=0)
    if longest >= _LONG_PROMPT:
        return min(_PASS_WIDTH, *(backlog for backlog in backlogs if backlog >= _LONG_PROMPT))
    if longest < _PASS_COST:
        return 0
    tokens, width = max((rows * width, width) for rows, width in enumerate(sorted(backlogs, reverse=True), 1))
    return width if tokens >= _PASS_COST * len(backlogs) else 0


class TorchSampler:
    def __init__(self, model: Any, sampling: Sampling, capacity: int) -> None:
        self.model = model.get_base_model() if hasattr(model, "peft_config") else model
        self.sampling, self.capacity = sampling, capacity
        config = self.model.config
        self.context_length = context_length(vars(config))
        layer_types = set(getattr(config, "layer_types", None) or ())
        capped = getattr(config, "attn_logit_softcapping", None)
        if capped or layer_types - {"full_attention", "linear_attention"}:
            raise UserError(f"the torch sampler doesn't support {config.model_type}'s attention: use vLLM")
        if window := getattr(config, "sliding_window", None):
            self.context_length = min(self.context_length, window)
        self._head = self.model.get_output_embeddings()
        self._cache = SlotCache(self.model.device, _FIRST_GAME_SLOT)
        self._games: dict[PlayId, _Game] = {}
        self._joining: list[_Game] = []
        self._rows: list[_Row] = []  # in the order of their slots, with no gaps
        self._prefixes: dict[tuple[int, ...], int] = {}

    @torch.inference_mode()
    def check(self, probe: Probe, checkpoint: Checkpoint) -> None:
        """Read the probe piece by piece through the cache. This uses the sampler up."""
        who = f"the torch sampler, on {checkpoint.name} ({checkpoint.architecture}),"
        ends = [position + 1 for position in probe.positions]
        try:
            with evaluating(self.model), self._attending():
                logits = [
                    self._forward([0], [_BLANK_SLOT], [start], [probe.ids[start:end]])
                    for start, end in pairwise([0, *ends])
                ]
        except (AttributeError, TypeError, ValueError, IndexError, RuntimeError) as error:
            raise UserError(f"{who} fails: {error}") from None
        probe.check(torch.cat(logits).cpu().numpy(), tolerance_of(self.model), who)

    def likeliest_next(self, prompts: Sequence[Branches]) -> list[list[int]]:
        return likeliest_next(self.model, prompts)

    def submit(self, request: Request) -> None:
        game = self._games.get(request.play_id)
        if game and game.row and len(request.prompt) > game.row.length:
            read = game.row.length
            if request.prompt[:read] == game.ids[:read]:
                game.request, game.ids = request, list(request.prompt)
                return
        self.release(request.play_id)
        self._games[request.play_id] = game = _Game(request, list(request.prompt))
        self._joining.append(game)

    def release(self, play_id: PlayId) -> None:
        if game := self._games.pop(play_id, None):
            (game.row.games if game.row else self._joining).remove(game)
            if not self._games:  # a trainer's backward pass may be next, and needs the memory
                self._rows = []
                self._cache.slots_in_use = self._cache.slots_expected = _FIRST_GAME_SLOT
                self._trim()

    @torch.inference_mode()
    def _trim(self) -> None:
        self._cache.trim(max([0, *map(len, self._prefixes), *(row.length for row in self._rows)]))

    @contextmanager
    def _attending(self) -> Iterator[None]:
        config = self.model.config
        usual, config._attn_implementation = config._attn_implementation, ATTENTION
        try:
            yield
        finally:
            config._attn_implementation = usual

    @torch.inference_mode()
    def finished(self) -> list[Request]:
        with self._attending():
            self._close_gaps()
            # A CPU pays for the longest row of each span, so it takes new games in waves of like length.
            admitting = self._cache.device.type != "cpu" or len(self._joining) >= _WAVE * len(self._rows)
            self._cache.slots_expected = (
                _FIRST_GAME_SLOT + len(self._games) - (0 if admitting else len(self._joining))
            )
            self._trim()
            if admitting:
                self._admit_new_games()
            self._read_ahead()
            done: list[Request] = []
            while self._rows and not done:
                done = self._step()
            return done

    def _close_gaps(self) -> None:
        """Move the last rows into the slots of finished games, so the batch stays one slice."""
        live = [row for row in self._rows if row.games]
        gaps = [row.slot for row in self._rows[: len(live)] if not row.games]
        movers = live[len(live) - len(gaps) :]
        self._cache.copy([row.slot for row in movers], gaps, max((row.length for row in movers), default=0))
        for row, slot in zip(movers, gaps):
            row.slot = slot
        self._rows = sorted(live, key=lambda row: row.slot) if gaps else live
        self._cache.slots_in_use = _FIRST_GAME_SLOT + len(live)

    def _new_row(self, length: int, games: list[_Game]) -> _Row:
        row = _Row(_FIRST_GAME_SLOT + len(self._rows), length, games)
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
            self._cache.copy([_BLANK_SLOT], [slot], 0)
            self._forward([], [slot], [0], [list(prefix)])
        return self._prefixes.get(prefix, _BLANK_SLOT)

    def _read_ahead(self) -> None:
        while width := _width_to_read_ahead([row.unread - 1 for row in self._rows]):
            rows = self._parted([row for row in self._rows if row.unread > width], width)
            for start in range(0, len(rows), _PASS_TOKENS // width):
                self._advance(rows[start : start + _PASS_TOKENS // width], width)

    def _parted(self, rows: list[_Row], width: int) -> list[_Row]:
        """These rows, and a copy for each set of their games that is about to read other tokens."""
        sources: list[int] = []
        copies: list[_Row] = []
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

    def _step(self) -> list[Request]:
        width = min([row.unread for row in self._rows])
        rows = self._parted(list(self._rows), width)
        ready = [
            (i, game)
            for i, row in enumerate(rows)
            for game in row.games
            if len(game.ids) == row.length + width
        ]
        logits_BV = self._advance(rows, width, [i for i, _ in ready])
        if not ready:
            return []
        requests = [game.request for _, game in ready]
        choose_tokens(logits_BV, requests, self.sampling)
        for _, game in ready:
            game.ids.append(game.request.sampled[-1])
        return [request for request in requests if request.done]

    def _advance(self, rows: list[_Row], width: int, wanted: Sequence[int] = ()) -> Tensor:
        tokens = [row.games[0].ids[row.length : row.length + width] for row in rows]
        logits_BV = self._forward(
            list(wanted), [row.slot for row in rows], [row.length for row in rows], tokens
        )
        for row in rows:
            row.length += width
        return logits_BV

    def _forward(
        self, wanted: list[int], slots: list[int], lengths: list[int], tokens: list[list[int]]
    ) -> Tensor:
        """The next logits of the `wanted` rows. The whole model runs, since it may scale or cap them."""
        positions, mask = self._cache.begin(slots, lengths, len(tokens[0]))
        ids = torch.tensor(tokens, device=positions.device)
        with self._head.register_forward_pre_hook(lambda _, inputs: inputs[0][wanted, -1:]):
            output = self.model(
                ids, attention_mask=mask, position_ids=positions, cache=self._cache, use_cache=True
            )
        return output.logits[:, 0].float()
