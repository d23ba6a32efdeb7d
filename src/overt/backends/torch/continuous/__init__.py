"""The fast path: continuous batching over a KV cache that Overt manages."""
