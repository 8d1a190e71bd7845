"""A pretrained model with the tiny model's tokenizer, in which a game is several times shorter."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoConfig, GenerationConfig

from zendo_rl.errors import UserError
from zendo_rl.game.dialects.terse import write_pieces
from zendo_rl.game.world import BASE_WORLD
from zendo_rl.models.card import CARD_FILE
from zendo_rl.models.checkpoint import Checkpoint
from zendo_rl.models.tiny import special_ids, tiny_tokenizer
from zendo_rl.models.torch_model import load_torch_model
from zendo_rl.outputs import write_whole


def save_with_game_tokens(source: Checkpoint, folder: Path, weights: bool = True) -> None:
    """Its layers are kept. Each new token's embedding is made of the old ones that spell it."""
    if source.adapter or source.quantised_by:
        raise UserError(f"game_tokens needs plain weights: copy {source.name} with `zendo-rl export` first")
    if source.text_config.get("hidden_size_per_layer_input"):
        raise UserError(f"game_tokens can't replace the embeddings that {source.name} has in each layer")
    tokenizer = tiny_tokenizer(piece_tokens=True)
    ids = special_ids(tokenizer)
    tokenizer.save_pretrained(folder)
    write_whole(folder / CARD_FILE, source.card.model_dump_json())
    if not weights:
        config = AutoConfig.from_pretrained(source.folder).get_text_config()
        config.update(ids | {"vocab_size": len(tokenizer)})
        config.save_pretrained(folder)
        return
    model, spellings = load_torch_model(source), _spellings(tokenizer, source)
    layers = model.get_input_embeddings, model.get_output_embeddings
    tables = [_composed(layer().weight.detach(), spellings) for layer in layers]
    model.get_input_embeddings().padding_idx = None  # it may lie outside the new table
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    for layer, table in zip(layers, tables):
        layer().weight.data.copy_(table)
    model.config.update(ids)
    model.generation_config = GenerationConfig(**ids)
    model.save_pretrained(folder, save_original_format=False)


def _spellings(tokenizer: Any, source: Checkpoint) -> list[list[int]]:
    """For each new token, the old ones. Values are in lower case, which most tokenizers keep whole."""
    world = BASE_WORLD
    texts = {
        f"{space}{value}": f"{space}{value.lower()}" for value in world.vocabulary for space in ("", " ")
    }
    for piece in range(world.piece_count):
        texts[write_pieces((piece,), world)] = "".join(f" {value.lower()}" for value in world.words(piece))
    words = (tokenizer.decode([id]) for id in range(len(tokenizer)))
    spellings = [source.tokenizer.encode(texts.get(word, word), add_special_tokens=False) for word in words]
    spellings[tokenizer.eos_token_id] = [source.chat(thinking=False).end_of_turn]
    return spellings


def _composed(table_VD: Tensor, spellings: list[list[int]]) -> Tensor:
    """Scaled to lie as far from the table's centre as its own rows do, which a mean would not."""
    centre_D = table_VD.mean(0)
    return centre_D + torch.stack(
        [(table_VD[ids] - centre_D).sum(0) / max(1, len(ids)) ** 0.5 for ids in spellings]
    )
