"""A Hugging Face folder, with full weights or a PEFT adapter. Imports no backend."""

import hashlib
import json
import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from zendo_rl.core.chat import ChatFormat
from zendo_rl.errors import UserError, located
from zendo_rl.files import read_text
from zendo_rl.models.card import CARD_FILE, Card

ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
BASE_FILE = "base_weights.txt"  # the digest of the weights that an adapter was trained on
SHIPPED = {"inducer": Path(__file__).resolve().parent / "inducer"}  # checkpoints in the package
_SMALL_WEIGHTS = 100_000_000  # bytes
# Values of init_lora_weights. Any other takes the adapter's first value out of the base's weights.
_KEEPS_BASE = (True, False, "gaussian", "eva", "orthogonal", "mica", "nora")


def read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise UserError(f"{path}: {error}") from None


def rope_settings(config: dict[str, Any]) -> dict[str, Any]:
    """The rotary settings, under their old names or new."""
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    return {"rope_type": rope.get("type", "default")} | rope


def context_length(config: dict[str, Any]) -> int:
    """LongRoPE turns every position anew once a text passes its first length, which no cache can follow."""
    rope, first = rope_settings(config), "original_max_position_embeddings"
    switch = (config.get(first) or rope.get(first)) if rope["rope_type"] == "longrope" else None
    if not (length := switch or config.get("max_position_embeddings") or config.get("n_positions")):
        raise UserError(f"this {config['model_type']} model's config gives no max_position_embeddings")
    return length


def read_card(folder: Path) -> Card:
    if not (folder / CARD_FILE).exists():
        return Card()
    with located(folder / CARD_FILE):
        return Card.parse(read_json(folder / CARD_FILE))


class Checkpoint:
    def __init__(self, name: str | Path, weights: bool = True) -> None:
        """With `weights` off, a hub model's weights are not downloaded."""
        local = Path(name).is_dir()
        shipped = None if local else SHIPPED.get(str(name))
        self.folder = shipped or (Path(name).resolve() if local else _download(str(name), weights))
        self.name = str(self.folder) if local or shipped else str(name)
        self.label = "/".join(self.folder.parts[-2:]) if local else str(name)
        self.card = read_card(self.folder)
        self.adapter: dict[str, Any] | None = None
        self.base = self
        if (self.folder / ADAPTER_CONFIG).exists():
            self.adapter = read_json(self.folder / ADAPTER_CONFIG)
            with located(f"the base of the adapter {name}"):
                base = self.adapter["base_model_name_or_path"]
                self.base = self._moved_base(Path(base)) or Checkpoint(base, weights)
            recorded = self.folder / BASE_FILE
            if weights and recorded.exists() and read_text(recorded).strip() != self.base.digest:
                raise UserError(
                    f"the adapter {name} was trained on other weights than those in {self.base.name}"
                )
        elif not (self.folder / "config.json").exists():
            raise UserError(f"{name} is not a checkpoint: it has no config.json or {ADAPTER_CONFIG}")
        if weights and not self.weight_files:
            raise UserError(f"{name} has no .safetensors weights")

    def _moved_base(self, recorded: Path) -> Checkpoint | None:
        """An adapter names its base by an absolute path, but a moved or copied run brings that base along."""
        if not recorded.is_absolute() or not (self.folder / BASE_FILE).exists():
            return None
        wanted = read_text(self.folder / BASE_FILE).strip()
        for parent in (self.folder, *self.folder.parents[:3]):  # as far as the run of a step's checkpoint
            for near in (parent / recorded.name, parent / recorded.parent.name / recorded.name):
                if near == recorded:
                    return None
                is_model = (near / "config.json").exists() and any(near.glob("*.safetensors"))
                if is_model and near != self.folder and (base := Checkpoint(near)).digest == wanted:
                    return base
        return None

    @property
    def weight_files(self) -> list[Path]:
        return sorted(self.folder.glob("*.safetensors"))

    @cached_property
    def digest(self) -> str:
        total = hashlib.sha256(self.base.digest.encode() if self.adapter else b"")
        for path in self.weight_files:
            with path.open("rb") as file:
                total.update(hashlib.file_digest(file, "sha256").digest())
        return total.hexdigest()[:16]

    @cached_property
    def config(self) -> dict[str, Any]:
        return read_json(self.base.folder / "config.json")

    @property
    def text_config(self) -> dict[str, Any]:
        return self.config.get("text_config", self.config)

    @property
    def rope(self) -> dict[str, Any]:
        return rope_settings(self.text_config)

    @property
    def architecture(self) -> str:
        """For a refusal: the settings that backends most often read differently."""
        share = self.rope.get("partial_rotary_factor") or 1
        partial = f", partial_rotary_factor {share}" if share != 1 else ""
        return f"{self.text_config['model_type']}, rope_type {self.rope['rope_type']}{partial}"

    @property
    def context_length(self) -> int:
        return context_length(self.text_config)

    @property
    def is_mlx_export(self) -> bool:
        return "quantization" in self.config or bool(self.config.get("mlx_layout"))

    @property
    def quantised_by(self) -> str | None:
        quantisation = self.config.get("quantization_config")
        return quantisation.get("quant_method", "bitsandbytes") if quantisation else None

    @property
    def base_changed_by(self) -> str | None:
        """The initialisation, such as PiSSA, of an adapter that was trained beside changed base weights."""
        start = (self.adapter or {}).get("init_lora_weights", True)
        return None if start in _KEEPS_BASE else start

    def check_plain_adapter(self, backend: str, unsupported: Iterable[str] = ()) -> None:
        """For a backend that adds two matrices' product to the base's weights as they are stored."""
        if not self.adapter:
            return
        found = [option for option in unsupported if self.adapter.get(option)]
        found += [f"init_lora_weights {self.base_changed_by}"] if self.base_changed_by else []
        found += [f"peft_type {kind}"] if (kind := self.adapter["peft_type"]) != "LORA" else []
        if found:
            raise UserError(
                f"{backend} takes plain LoRA adapters, and {self.name} has {found[0]}: "
                "merge it with `zendo-rl export` first"
            )

    @cached_property
    def tokenizer(self) -> Any:
        # AutoTokenizer imports torch, and beside some configs it silently changes a tokenizer's ids.
        from transformers import PreTrainedTokenizerFast

        folder = self.folder if (self.folder / "tokenizer.json").exists() else self.base.folder
        if not (folder / "tokenizer.json").exists():
            raise UserError(f"{self.name} has no tokenizer.json")
        return PreTrainedTokenizerFast.from_pretrained(folder)

    def chat(self, thinking: bool) -> ChatFormat:
        generation = self.base.folder / "generation_config.json"
        declared = [
            c.get("eos_token_id")
            for c in (self.text_config, read_json(generation) if generation.exists() else {})
        ]
        eos_ids = [
            id for ids in declared if ids is not None for id in (ids if isinstance(ids, list) else [ids])
        ]
        return ChatFormat(self.tokenizer, thinking, tuple(eos_ids))

    def check_text_only(self) -> None:
        """vLLM would load the vision model, and look for our tensors under other names."""
        if "text_config" in self.config:
            raise UserError(f"vLLM needs a text-only model: make one from {self.name} with `zendo-rl export`")

    @property
    def default_capacity(self) -> int:
        """How many games to play at once."""
        return 256 if sum(path.stat().st_size for path in self.base.weight_files) < _SMALL_WEIGHTS else 32


def _download(name: str, weights: bool) -> Path:
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) or name.startswith("runs/") or Path(name).parent.is_dir():
        raise UserError(f"no such checkpoint: {name}")
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

    patterns = ["*.json", "*.jinja", "*.txt", *(["*.safetensors"] if weights else [])]
    try:
        return Path(snapshot_download(name, allow_patterns=patterns, ignore_patterns=["*/*"]))
    except (HfHubHTTPError, LocalEntryNotFoundError, ValueError) as error:
        raise UserError(
            f"{name} is not a folder, and the hub doesn't serve it ({type(error).__name__})"
        ) from None
