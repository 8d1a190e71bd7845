"""Trees of tokens through a transformers decoder, in one pass, by an attention mask."""

from collections.abc import Sequence
from itertools import batched
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zendo_rl.core.trees import Tree, batch_of, packed
from zendo_rl.errors import UserError
from zendo_rl.rollout.samplers.base import Branches, by_stem

_MIN_WIDTH, _PASS_TOKENS = 48, 4096


def check_full_attention(config: Any, user: str) -> None:
    if set(getattr(config, "layer_types", None) or ()) - {"full_attention"}:
        raise UserError(f"{user} needs full attention in every layer, which {config.model_type} lacks")


def hidden_states(model: Any, batch: dict[str, Any], dtype: torch.dtype) -> Tensor:
    """For a batch of trees, flattened as its targets count tokens. `dtype` is that of attention."""
    ids_BT, positions_BT = (torch.from_numpy(batch[key]).to(model.device) for key in ("ids", "position_ids"))
    visible_BTT = torch.from_numpy(np.unpackbits(batch["visible"], axis=-1, count=ids_BT.shape[1]))
    mask_B1TT = (1 - visible_BTT[:, None].to(model.device, dtype)) * torch.finfo(dtype).min
    output = model.base_model(ids_BT, attention_mask=mask_B1TT, position_ids=positions_BT, use_cache=False)
    return output.last_hidden_state.flatten(0, 1)


@torch.inference_mode()
def likeliest_next(model: Any, prompts: Sequence[Branches]) -> list[list[int]]:
    check_full_attention(model.config, "checking guesses")
    trees, tokens = [], np.zeros(sum(len(endings) for _, endings in prompts), np.int64)
    numbered = 0
    for stem, endings in prompts:
        tree = Tree(stem)
        ends = np.array([tree.branch(len(stem), ending) + len(ending) - 1 for ending in endings])
        tree.targets["asked"].append((ends, numbered + np.arange(len(ends))))
        trees.append(tree)
        numbered += len(ends)
    width = max([_MIN_WIDTH, *(len(tree.ids) for tree in trees)])
    for rows in batched(packed(trees, width), max(1, _PASS_TOKENS // width)):
        batch = batch_of(rows, width)
        at, numbers = batch["targets"]["asked"]
        logits_AV = model.get_output_embeddings()(hidden_states(model, batch, model.dtype)[at])
        tokens[numbers] = logits_AV.argmax(-1).cpu().numpy()
    return by_stem(tokens.tolist(), prompts)
