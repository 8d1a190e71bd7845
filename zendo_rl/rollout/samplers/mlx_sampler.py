"""Many games at once on MLX, with each game's cache kept between turns."""

import copy
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import batched
from typing import Any

import mlx.core as mx
from mlx_lm.generate import BatchGenerator, StopSequences
from mlx_lm.models.cache import make_prompt_cache

from zendo_rl.core.trees import padded
from zendo_rl.models.sampling import Sampling
from zendo_rl.rollout.collector import PlayId
from zendo_rl.rollout.samplers.base import Branches, Request, by_stem
from zendo_rl.rollout.samplers.mlx_tokens import Chooser

_PREFIXES = 3  # system prompts, one for each world in play


def _cache_after(model: Any, prefix: tuple[int, ...]) -> Any:
    cache = make_prompt_cache(model)
    model(mx.array([prefix]), cache=cache)
    mx.eval([layer.state for layer in cache])
    return cache


class MlxSampler:
    """For evaluation: it reports no log-probabilities."""

    def __init__(self, model: Any, context_length: int, sampling: Sampling, capacity: int) -> None:
        self.sampling, self.capacity, self.context_length = sampling, capacity, context_length
        self._model = model
        self._generator = BatchGenerator(model, completion_batch_size=capacity, prefill_batch_size=capacity)
        self._requests: dict[int, Request] = {}
        self._caches: dict[PlayId, tuple[list[int], Any]] = {}
        self._cache_after = lru_cache(_PREFIXES)(partial(_cache_after, model))
        self._chooser = Chooser(sampling)

    def likeliest_next(self, prompts: Sequence[Branches]) -> list[list[int]]:
        tokens: list[int] = []
        for batch in batched(
            (stem + ending for stem, endings in prompts for ending in endings), self.capacity
        ):
            # Padded on the right, where a causal model can't see it.
            logits = self._model(mx.array(padded(batch).clip(min=0)))
            tokens += (
                logits[mx.arange(len(batch)), mx.array([len(ids) - 1 for ids in batch])].argmax(-1).tolist()
            )
        return by_stem(tokens, prompts)

    def submit(self, request: Request) -> None:
        read, cache = self._caches.pop(request.play_id, ([], None))
        if not 0 < len(read) < len(request.prompt) or request.prompt[: len(read)] != read:
            read = request.prompt[: request.shared]
            cache = copy.deepcopy(self._cache_after(tuple(read))) if read else None
        temperature = request.temperature_under(self.sampling)
        plain = not (temperature or self.sampling.presence_penalty or request.constraint)
        (uid,) = self._generator.insert(
            [request.prompt[len(read) :]],
            max_tokens=[request.max_tokens],
            caches=[cache],
            samplers=[None if plain else self._chooser],
            logits_processors=[[] if plain else [self._chooser.row_for(request)]],
            stop_sequences=[StopSequences([[token] for token in request.stop_ids])],
        )
        self._requests[uid] = request

    def finished(self) -> list[Request]:
        done: list[Request] = []
        while self._requests and not done:
            for response in self._generator.next_generated():
                request = self._requests[response.uid]
                request.sampled.append(response.token)
                if response.finish_reason:
                    self._caches[request.play_id] = (request.prompt + request.sampled, response.prompt_cache)
                    done.append(self._requests.pop(response.uid))
        return done

    def release(self, play_id: PlayId) -> None:
        self._caches.pop(play_id, None)
