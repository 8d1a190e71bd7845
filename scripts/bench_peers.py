"""The stock ways to sample, behind our Sampler protocol, so that both sides play through one collector."""

from typing import Any

import torch
from transformers import ContinuousBatchingConfig, GenerationConfig

from zendo_rl.rollout.collector import PlayId
from zendo_rl.rollout.samplers.base import Request


class Stateless:
    """Keeps nothing for a game: each request is its whole history."""

    context_length = 8192

    def __init__(self, model: Any, capacity: int) -> None:
        self.model, self.capacity = model, capacity
        self.waiting: list[Request] = []

    def submit(self, request: Request) -> None:
        self.waiting.append(request)

    def release(self, play_id: PlayId) -> None:
        pass


class LockStep(Stateless):
    """One padded `generate` call a turn, as in TRL's multi-turn loop."""

    def __init__(self, model: Any, capacity: int, temperature: float = 0.0) -> None:
        super().__init__(model, capacity)
        self.temperature = temperature

    def finished(self) -> list[Request]:
        requests, self.waiting = self.waiting, []
        width, first = max(len(request.prompt) for request in requests), requests[0]
        ids = torch.tensor(
            [[0] * (width - len(r.prompt)) + r.prompt for r in requests], device=self.model.device
        )
        mask = torch.tensor(
            [[0] * (width - len(r.prompt)) + [1] * len(r.prompt) for r in requests], device=ids.device
        )
        sampling = (
            {"do_sample": True, "temperature": self.temperature, "top_k": 0} if self.temperature else {}
        )
        config = GenerationConfig(
            max_new_tokens=first.max_tokens,
            eos_token_id=list(first.stop_ids),
            pad_token_id=0,
            use_cache=True,
            **sampling,
        )
        outputs = self.model.generate(ids, attention_mask=mask, generation_config=config)[:, width:].tolist()
        for request, output in zip(requests, outputs):
            end = next((i + 1 for i, token in enumerate(output) if token in request.stop_ids), len(output))
            request.sampled = output[:end]
        return requests


class Continuous(Stateless):
    """transformers' continuous batching. Small pages let it share most of each game's history."""

    def __init__(
        self, model: Any, capacity: int, page_size: int, max_batch_tokens: int, cache_tokens: int
    ) -> None:
        super().__init__(model, capacity)
        config = ContinuousBatchingConfig(
            page_size=page_size,
            num_blocks=cache_tokens // page_size,
            max_batch_tokens=max_batch_tokens,
            auto_switch_to_flash=False,
        )
        self.manager = model.init_continuous_batching(
            GenerationConfig(do_sample=False, eos_token_id=-1), config
        )
        self.manager.start()
        self.open: dict[str, Request] = {}

    def submit(self, request: Request) -> None:
        id = self.manager.add_request(
            request.prompt, max_new_tokens=request.max_tokens, eos_token_id=list(request.stop_ids)
        )
        self.open[id] = request

    def finished(self) -> list[Request]:
        result = self.manager.get_result(timeout=600)
        if result is None or result.error:
            raise RuntimeError(f"continuous batching failed: {result and result.error}")
        request = self.open.pop(result.request_id)
        request.sampled = list(result.generated_tokens)
        return [request]

    def close(self) -> None:
        self.manager.stop()


class MlxOneByOne(Stateless):
    """`mlx_lm.generate`'s own loop, once a decision."""

    def finished(self) -> list[Request]:
        import mlx.core as mx
        from mlx_lm.generate import generate_step

        request = self.waiting.pop(0)
        for token, _ in generate_step(mx.array(request.prompt), self.model, max_tokens=request.max_tokens):
            request.sampled.append(token)
            if request.done:
                break
        return [request]
