"""What a model's own forward pass predicts on a short text. Whatever plays or trains it must agree.

Imports no backend, so a probe stored with a checkpoint serves where torch is not installed.
"""

import json
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from zendo_rl.core.seeding import digest
from zendo_rl.errors import UserError, located
from zendo_rl.models.checkpoint import Checkpoint, read_json
from zendo_rl.outputs import write_whole
from zendo_rl.settings import Settings

PROBE_FILE = "probe.json"
# The mean error that arithmetic alone may cause in a log-probability, in nats.
EXACT, TF32, ROUNDED = 1e-3, 0.03, 0.3

_TEXT = """\
Find the hidden rule. A scene has one to three pieces, and each piece is small, medium or large.
yes: red small, blue large, green medium
no: blue small, green large
test red large, red small
yes
test green small
no
submit (exists x0 (and (= (color x0) red) (not (= (size x0) medium))))"""
_LONGEST, _STRIDE, _SINGLE_STEPS, _LIKELIEST = 96, 8, 4, 4


def tolerance_for(float32: bool, on_cpu: bool) -> float:
    """An accelerator may multiply float32 with fewer bits."""
    return ROUNDED if not float32 else EXACT if on_cpu else TF32


def probe_ids(checkpoint: Checkpoint) -> list[int]:
    ids = checkpoint.tokenizer.backend_tokenizer.encode(_TEXT).ids
    return ids[: min(_LONGEST, checkpoint.context_length - 1)]


def probe_positions(ids: list[int]) -> list[int]:
    """Apart and then side by side, so that a cache is tried on prompts and on single tokens."""
    every = range(len(ids))
    return sorted({*every[_STRIDE::_STRIDE], *every[-_SINGLE_STEPS:]})


def check_error(error: float, tolerance: float, who: str) -> None:
    if not np.isfinite(error):
        raise UserError(f"{who} gives logits that are not finite numbers")
    if error > tolerance:
        raise UserError(
            f"{who} disagrees with the model's own forward pass: "
            f"log-probabilities are off by {error:.2g} nats, and rounding explains {tolerance:g}"
        )


class Probe(Settings):
    format: Literal[1] = 1
    model: str = ""  # once stored: the fingerprint of what it was taken from
    tolerance: float
    ids: list[int]
    positions: list[int]
    tokens: list[list[int]]  # the likeliest after each position
    logprobs: list[list[float]]

    @classmethod
    def of(cls, ids: list[int], logits_PV: ArrayLike, tolerance: float) -> Probe:
        logprobs_PV = _log_softmax(logits_PV)
        tokens_PK = np.argsort(-logprobs_PV)[:, :_LIKELIEST]
        return cls(
            tolerance=tolerance,
            ids=ids,
            positions=probe_positions(ids),
            tokens=tokens_PK.tolist(),
            logprobs=np.take_along_axis(logprobs_PV, tokens_PK, 1).tolist(),
        )

    @classmethod
    def stored(cls, checkpoint: Checkpoint) -> Probe | None:
        """None also if the weights or configs have changed since, as it then describes another model."""
        path = checkpoint.folder / PROBE_FILE
        if not path.exists():
            return None
        content = read_json(path)
        with located(path):
            probe = cls.parse(content)
        return probe if probe.model == _fingerprint(checkpoint) else None

    def store(self, folder: Path) -> None:
        stamped = self.model_copy(update={"model": _fingerprint(Checkpoint(folder))})
        write_whole(folder / PROBE_FILE, stamped.model_dump_json())

    def check(self, logits_PV: ArrayLike, tolerance: float, who: str) -> None:
        self.check_logprobs(
            np.take_along_axis(_log_softmax(logits_PV), np.array(self.tokens), 1), tolerance, who
        )

    def check_logprobs(self, logprobs_PK: ArrayLike, tolerance: float, who: str) -> None:
        error = np.abs(np.asarray(logprobs_PK) - np.asarray(self.logprobs)).mean()
        check_error(error, max(tolerance, self.tolerance), who)


def _log_softmax(logits_PV: ArrayLike) -> NDArray[np.float64]:
    logits = np.asarray(logits_PV, np.float64)
    shifted = logits - logits.max(1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))


def _fingerprint(checkpoint: Checkpoint) -> str:
    """Without the base's path, which changes when an adapter moves to another machine."""
    adapter = (checkpoint.adapter or {}) | {"base_model_name_or_path": None}
    return digest(checkpoint.digest, json.dumps([checkpoint.config, adapter], sort_keys=True))
