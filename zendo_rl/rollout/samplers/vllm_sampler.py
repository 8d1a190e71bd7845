"""vLLM for evaluation. Its prefix cache spares it from reading a game's history again."""

from collections.abc import Sequence
from typing import Any

from zendo_rl.errors import UserError, require_extra
from zendo_rl.models.probe import ROUNDED, Probe
from zendo_rl.models.sampling import Sampling
from zendo_rl.rollout.collector import PlayId
from zendo_rl.rollout.samplers.base import Branches, Request, by_stem

_MOST_LOGPROBS = 20  # that vLLM gives by default


def check_vllm_sampling(sampling: Sampling) -> None:
    require_extra("vllm", "vllm")
    if sampling.grammar:
        raise UserError("a grammar needs the torch or mlx backend")


class VllmSampler:
    """Plays in rounds: every waiting game gets one reply."""

    def __init__(self, model: str, adapter: str | None, rank: int, sampling: Sampling, capacity: int) -> None:
        from vllm import LLM
        from vllm.lora.request import LoRARequest

        lora = {"enable_lora": True, "max_lora_rank": max(8, 1 << (rank - 1).bit_length())} if adapter else {}
        self._llm = LLM(model=model, enable_prefix_caching=True, generation_config="vllm", **lora)
        self._adapter = LoRARequest("adapter", 1, adapter) if adapter else None
        self.sampling, self.capacity = sampling, capacity
        self.context_length: int = self._llm.llm_engine.model_config.max_model_len
        self._waiting: list[Request] = []

    def close(self) -> None:
        """An engine takes most of the GPU, and another can't start beside it."""
        self._llm.llm_engine.engine_core.shutdown()

    def check(self, probe: Probe, who: str) -> None:
        from vllm import SamplingParams

        outputs = self._llm.generate(
            [{"prompt_token_ids": probe.ids[: position + 1]} for position in probe.positions],
            SamplingParams(max_tokens=1, logprobs=_MOST_LOGPROBS, detokenize=False),
            lora_request=self._adapter,
            use_tqdm=False,
        )
        found = []
        for tokens, output in zip(probe.tokens, outputs, strict=True):
            likeliest = {token: entry.logprob for token, entry in output.outputs[0].logprobs[0].items()}
            # A token that is not listed is at most as likely as the last that is.
            found.append([likeliest.get(token, min(likeliest.values())) for token in tokens])
        probe.check_logprobs(found, ROUNDED, who)

    def likeliest_next(self, prompts: Sequence[Branches]) -> list[list[int]]:
        from vllm import SamplingParams

        outputs = self._llm.generate(
            [{"prompt_token_ids": stem + ending} for stem, endings in prompts for ending in endings],
            SamplingParams(temperature=0, max_tokens=1, detokenize=False),
            lora_request=self._adapter,
            use_tqdm=False,
        )
        return by_stem([output.outputs[0].token_ids[0] for output in outputs], prompts)

    def submit(self, request: Request) -> None:
        self._waiting.append(request)

    def finished(self) -> list[Request]:
        requests, self._waiting = self._waiting, []
        outputs = self._llm.generate(
            [{"prompt_token_ids": request.prompt} for request in requests],
            [self._parameters(request) for request in requests],
            lora_request=self._adapter,
            use_tqdm=False,
        )
        for request, output in zip(requests, outputs, strict=True):
            request.sampled = list(output.outputs[0].token_ids)
        return requests

    def _parameters(self, request: Request) -> Any:
        from vllm import SamplingParams

        return SamplingParams(
            **self.sampling.model_dump(include={"top_p", "top_k", "min_p", "presence_penalty"}),
            temperature=request.temperature_under(self.sampling),
            max_tokens=request.max_tokens,
            stop_token_ids=sorted(request.stop_ids),
            seed=request.rng.getrandbits(31),
            detokenize=False,
        )

    def release(self, play_id: PlayId) -> None:
        pass
