"""Backends turn requests into completions: PyTorch, Keras and inference servers."""
