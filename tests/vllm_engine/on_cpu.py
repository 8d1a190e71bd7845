"""`zendo-rl` with the real vLLM where there is no GPU: python on_cpu.py ARGUMENTS

vLLM's wheel has no compiled kernels for its CPU backend, so plain torch stands in for them. Its scheduler,
prefix cache, sampler and weight loading are its own. Each call of the engine is noted in vllm-calls.jsonl.
"""

import json
import os
from itertools import pairwise
from pathlib import Path

os.environ |= {
    "CUDA_VISIBLE_DEVICES": "",
    "GLOO_SOCKET_IFNAME": "lo",
    "TORCH_COMPILE_DISABLE": "1",
    "TRITON_INTERPRET": "1",
    "VLLM_CPU_CI_ENV": "1",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_TARGET_DEVICE": "cpu",
}

import torch
from torch.nn.functional import conv1d, scaled_dot_product_attention, silu, softplus
from transformers.models.qwen3_5.modeling_qwen3_5 import torch_chunk_gated_delta_rule
from vllm import LLM, _cpu_ops
from vllm.model_executor.custom_op import CustomOp
from vllm.model_executor.layers import utils
from vllm.model_executor.layers.mamba.mamba_utils import is_conv_state_dim_first
from vllm.model_executor.layers.mamba.ops.cpu import gdn_attention
from vllm.v1.engine.core_client import InprocClient
from vllm.v1.worker.cpu_worker import CPUWorker

from zendo_rl.cli.main import main


def store(key, value, key_cache, value_cache, slots, *_, **__):
    size, real = key_cache.shape[2], (slots >= 0).nonzero()[:, 0]
    key_cache[slots[real] // size, :, slots[real] % size] = key[real]
    value_cache[slots[real] // size, :, slots[real] % size] = value[real]


def attend(query, key_cache, value_cache, output, query_start_loc, seq_lens, scale, block_table, **_):
    for (start, end), length, blocks in zip(
        pairwise(query_start_loc.tolist()), seq_lens.tolist(), block_table
    ):
        used = blocks[: -(-length // key_cache.shape[2])]
        keys, values = (c[used].transpose(0, 1).flatten(1, 2)[:, :length] for c in (key_cache, value_cache))
        visible = torch.arange(length) <= torch.arange(length - end + start, length)[:, None]
        asking = query[start:end].transpose(0, 1)
        mixed = scaled_dot_product_attention(asking, keys, values, visible, scale=scale, enable_gqa=True)
        output[start:end] = mixed.transpose(0, 1)


def delta_rule(layer, batch, inputs, b, a, output):
    past_inputs, states = layer.kv_cache
    past_inputs = past_inputs if is_conv_state_dim_first() else past_inputs.transpose(1, 2)
    for row, (start, end) in enumerate(pairwise(batch.non_spec_query_start_loc.tolist())):
        slot, weight = batch.non_spec_state_indices_tensor[row].item(), layer.conv1d.weight
        if batch.has_initial_state is not None and not batch.has_initial_state[row]:
            past_inputs[slot], states[slot] = 0, 0
        window = torch.cat([past_inputs[slot], inputs[start:end].T], dim=1)
        past_inputs[slot] = window[:, end - start :]
        mixed = silu(conv1d(window[None], weight, groups=len(weight)))[0].T.contiguous()
        decay = -layer.A_log.float().exp() * softplus(a[None, start:end].float() + layer.dt_bias)
        out, state = torch_chunk_gated_delta_rule(
            *layer.rearrange_mixed_qkv(mixed),
            g=decay,
            beta=b[None, start:end].sigmoid(),
            initial_state=states[slot][None],
            output_final_state=True,
            use_qk_l2norm_in_kernel=True,
        )
        output[start:end], states[slot] = out[0], state[0]


def noted(owner, name, details=lambda _: {}):
    method = getattr(owner, name)

    def call(*arguments, **options):
        result = method(*arguments, **options)
        with Path("vllm-calls.jsonl").open("a") as file:
            print(json.dumps({"call": name} | details(result)), file=file)
        return result

    setattr(owner, name, call)


def tokens_read(outputs):
    return {"read": sum(len(output.prompt_token_ids) - output.num_cached_tokens for output in outputs)}


def replace_kernels():
    torch.ops._C.init_cpu_memory_env = lambda _: None
    CPUWorker.compile_or_warm_up_model = lambda self, usual=CPUWorker.compile_or_warm_up_model: (
        setattr(self.vllm_config.kernel_config, "enable_jit_warmup", False) or usual(self)
    )
    CustomOp.dispatch_forward = lambda self, **_: self.forward_native
    utils.check_cpu_sgl_kernel = lambda *_: False
    _cpu_ops.cpu_attn_get_scheduler_metadata = lambda **_: None
    _cpu_ops.cpu_attn_reshape_and_cache, _cpu_ops.cpu_attention_with_kv_cache = store, attend
    _cpu_ops.causal_conv1d_weight_pack = lambda weight: weight[:, None]
    gdn_attention._cpu_gdn_attention_nonspec = delta_rule


if __name__ == "__main__":
    replace_kernels()
    for owner, name in [(LLM, "__init__"), (LLM, "sleep"), (LLM, "wake_up"), (InprocClient, "shutdown")]:
        noted(owner, name)
    noted(LLM, "generate", tokens_read)
    main()
