"""Training rollouts through TRL's vLLM generation, colocated or on a server."""

from typing import Any

from accelerate.utils import gather_object

from zendo_rl.errors import UserError
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.models.sampling import Sampling
from zendo_rl.rollout.collector import PlayId
from zendo_rl.rollout.samplers.base import Request
from zendo_rl.rollout.samplers.vllm_sampler import check_vllm_sampling


def check_vllm_training(start: Checkpoint | None, sampling: Sampling) -> None:
    if start:
        start.check_text_only()
        if start.adapter and (start.adapter["peft_type"] != "LORA" or start.adapter.get("lora_bias")):
            raise UserError(f"TRL sends vLLM only LoRA adapters without biases, which {start.name} is not")
        if start.quantised_by:
            raise UserError(f"{start.name} is quantised, so TRL can't send its weights to vLLM")
    check_vllm_sampling(sampling)


class TrlVllmSampler:
    """Plays in rounds, with vLLM's prefix cache sparing the history.

    TRL's `generate` is a collective call with one set of parameters, so all processes make the same
    calls, and one whose games are over goes on calling with no prompts.
    """

    def __init__(self, generation: Any, context_length: int, capacity: int) -> None:
        self.generation, self.context_length, self.capacity = generation, context_length, capacity
        self._waiting: list[Request] = []

    def submit(self, request: Request) -> None:
        self._waiting.append(request)

    def finished(self) -> list[Request]:
        requests, self._waiting = self._waiting, []
        self._round(requests)
        return requests

    def release(self, play_id: PlayId) -> None:
        pass

    def wait_for_other_processes(self) -> None:
        while self._round([]):
            pass

    def _round(self, requests: list[Request]) -> bool:
        kinds = sorted(set(gather_object(list({_kind(request) for request in requests}))))
        for kind in kinds:
            batch = [request for request in requests if _kind(request) == kind]
            self.generation.max_completion_length, stop_ids = kind
            self.generation.generation_kwargs["stop_token_ids"] = list(stop_ids)
            _, ids, logprobs, *_ = self.generation.generate([request.prompt for request in batch], None, 1)
            for request, sampled, per_token in zip(batch, ids, logprobs, strict=True):
                request.sampled = list(sampled)
                # vLLM gives None for NaN, which TRL's correction then passes over.
                request.logprobs = [float("nan") if top[0] is None else top[0] for top in per_token]
        return bool(kinds)


def _kind(request: Request) -> tuple[int, tuple[int, ...]]:
    return request.max_tokens, tuple(sorted(request.stop_ids))
