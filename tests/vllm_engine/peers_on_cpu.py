"""gpu_check.py's peers, in small, where there is no GPU: python peers_on_cpu.py SHAPE SECTION...

This file is also their `vllm` command. Plain torch stands in for FlashAttention, and for TRL's kernels
for linear attention over a tree.
"""

import json
import sys
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

from on_cpu import replace_kernels

# isort: split
import async_peer
import gpu_check
import stand_in
import torch
from torch.nn.functional import scaled_dot_product_attention
from trl.kernels import tree_gated_delta_rule
from vllm.entrypoints.cli.main import main as vllm


def attend(query, key, value, cu_seqlens_q, cu_seqlens_k, softmax_scale, **_):
    chains = []
    for (start, end), (first, last) in zip(pairwise(cu_seqlens_q.tolist()), pairwise(cu_seqlens_k.tolist())):
        visible = torch.ones(end - start, last - first, dtype=torch.bool).tril(last - first - end + start)
        heads = (x.transpose(0, 1) for x in (query[start:end], key[first:last], value[first:last]))
        chains.append(scaled_dot_product_attention(*heads, visible, scale=softmax_scale, enable_gqa=True))
    return torch.cat(chains, dim=1).transpose(0, 1)


def along_paths(run, dim, tree):
    """Runs each segment of the tree afresh, behind all its ancestors."""
    paths, outputs = {-1: []}, []
    for segment, (start, end) in enumerate(pairwise(tree["tree_cu_seqlens_q"].tolist())):
        paths[segment] = [*paths[tree["tree_segment_parents"][segment].item()], *range(start, end)]
        outputs.append(run(paths[segment]).narrow(dim, start - end, end - start))
    return torch.cat(outputs, dim)


def convolve(plain, inputs, weight, bias=None, activation=None, **tree):
    return along_paths(lambda path: plain(inputs[..., path], weight, bias, activation=activation), 2, tree)


def delta_rule(plain, query, key, value, g, beta, **tree):
    def run(path):
        return plain(*(x[:, path] for x in (query, key, value, g, beta)), use_qk_l2norm_in_kernel=True)[0]

    return along_paths(run, 1, tree), None


# Spawned processes import this file, and need these too.
replace_kernels()
gpu_check.peak_memory = lambda: "unknown"
async_peer.peer._flash_attn = lambda _: SimpleNamespace(flash_attn_varlen_func=attend)
async_peer.peer.get_peak_flops_per_device = lambda *_: None  # asks for the GPU's name
tree_gated_delta_rule.tree_causal_conv1d = convolve
tree_gated_delta_rule.tree_chunk_gated_delta_rule = delta_rule
async_peer.VLLM = [sys.executable, __file__]

if __name__ == "__main__":
    if sys.argv[1] == "serve":
        sys.exit(vllm())
    check = gpu_check.Check(Path.cwd(), json.loads(sys.argv[1]), f"{stand_in.__file__}:brief")
    check.flags = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 8}
    check.flags |= {"max_completion_length": 2}
    check.flags["bf16"] = "layer_types" in check.shape  # vLLM's linear attention takes no other on a CPU
    async_peer.STALENESS = 1  # for fewer steps
    sys.exit(len(gpu_check.run_sections(check, sys.argv[2:])))
