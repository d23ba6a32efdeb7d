"""The fast path on NVIDIA cards: a fixed KV cache, batch-invariant Triton kernels, CUDA graphs."""
