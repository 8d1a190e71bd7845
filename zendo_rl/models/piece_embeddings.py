"""Keeping each piece's embedding the sum of its attributes', in weights that stay an ordinary table."""

from typing import Any

import torch
from transformers import TrainerCallback

from zendo_rl.game.dialects.terse import write_pieces
from zendo_rl.game.world import BASE_WORLD


class PieceEmbeddings(TrainerCallback):
    """What is learned of RED then holds for every red piece, and for the word in a rule."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        world, pieces = BASE_WORLD, range(BASE_WORLD.piece_count)
        words = ["piece", *world.vocabulary]
        self._words = [tokenizer.encode(f" {word}", add_special_tokens=False)[0] for word in words]
        self._pieces = tokenizer.convert_tokens_to_ids([write_pieces((piece,), world) for piece in pieces])
        has = [[word in ("piece", *world.words(piece)) for word in words] for piece in pieces]
        self._parts_PW = 0.5 * torch.tensor(has, dtype=torch.float32, device=model.device)
        self._tables = list({model.get_input_embeddings().weight, model.get_output_embeddings().weight})
        self.on_optimizer_step()

    @staticmethod
    def applies(model: Any, tokenizer: Any) -> bool:
        has_pieces = write_pieces((0,), BASE_WORLD) in tokenizer.get_added_vocab()
        return has_pieces and model.get_input_embeddings().weight.requires_grad

    def on_pre_optimizer_step(self, *_: Any, **__: Any) -> None:
        for table in self._tables:
            if table.grad is not None:
                table.grad[self._words] += self._parts_PW.T @ table.grad[self._pieces]

    @torch.no_grad()
    def on_optimizer_step(self, *_: Any, **__: Any) -> None:
        for table in self._tables:
            table[self._pieces] = self._parts_PW @ table[self._words]
