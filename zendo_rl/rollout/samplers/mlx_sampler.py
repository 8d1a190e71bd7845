"""Many games at once on MLX, with each game's cache kept between turns."""

from collections.abc import Sequence
from itertools import batched
from typing import Any

import mlx.core as mx
from mlx_lm.generate import BatchGenerator, StopSequences
from mlx_lm.sample_utils import apply_top_k, apply_top_p

from zendo_rl.core.trees import padded
from zendo_rl.models.sampling import Sampling
from zendo_rl.rollout.collector import PlayId
from zendo_rl.rollout.samplers.base import Branches, Request, by_stem


class MlxSampler:
    """For evaluation: it reports no log-probabilities."""

    def __init__(self, model: Any, context_length: int, sampling: Sampling, capacity: int) -> None:
        self.sampling, self.capacity, self.context_length = sampling, capacity, context_length
        self._model = model
        self._generator = BatchGenerator(model, completion_batch_size=capacity, prefill_batch_size=capacity)
        self._requests: dict[int, Request] = {}
        self._caches: dict[PlayId, tuple[list[int], Any]] = {}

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
        if len(request.prompt) <= len(read) or request.prompt[: len(read)] != read:
            read, cache = [], None
        temperature = request.temperature_under(self.sampling)
        plain = not (temperature or self.sampling.presence_penalty or request.constraint)
        (uid,) = self._generator.insert(
            [request.prompt[len(read) :]],
            max_tokens=[request.max_tokens],
            caches=[cache],
            samplers=[None if plain else _Chooser(request, self.sampling)],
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


class _Chooser:
    """Draws as the torch sampler does, so a seed gives the same games on both."""

    def __init__(self, request: Request, sampling: Sampling) -> None:
        self.request, self.sampling = request, sampling
        self.chosen: list[int] = []

    def __call__(self, logits: Any) -> Any:
        request, sampling = self.request, self.sampling
        if len(self.chosen) >= request.max_tokens or (self.chosen and self.chosen[-1] in request.stop_ids):
            return mx.array([0], mx.uint32)  # mlx-lm samples one token ahead, and drops it
        logits = logits.astype(mx.float32)
        if sampling.presence_penalty and self.chosen:
            logits = logits.at[:, mx.array(sorted(set(self.chosen)))].subtract(sampling.presence_penalty)
        if request.constraint:
            allowed = mx.zeros(logits.shape[1]).at[mx.array(request.constraint.allowed())].add(1)
            logits = mx.where(allowed, logits, -mx.inf)
        temperature = request.temperature_under(sampling)
        token = self._draw(logits / temperature) if temperature else logits.argmax(-1)
        self.chosen.append(token.item())
        if request.constraint:
            request.constraint.advance(self.chosen[-1])
        return token

    def _draw(self, logits: Any) -> Any:
        if 0 < self.sampling.top_k < logits.shape[1]:
            logits = apply_top_k(logits, self.sampling.top_k)
        if self.sampling.top_p < 1:
            logits = apply_top_p(logits - mx.logsumexp(logits), self.sampling.top_p)
        chances = mx.softmax(logits, axis=-1)
        chances = mx.where(chances < self.sampling.min_p * chances.max(), 0, chances)
        running = chances.cumsum(-1)
        return (
            (running >= (1 - self.request.rng.random()) * running.max() * (1 - 1e-6)) & (chances > 0)
        ).argmax(-1)
