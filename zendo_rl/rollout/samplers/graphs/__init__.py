"""The torch sampler for NVIDIA GPUs: passes of a few fixed sizes, replayed as CUDA graphs."""
