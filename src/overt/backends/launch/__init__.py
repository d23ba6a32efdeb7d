"""Starts vLLM, SGLang or llama.cpp for a model, and ends it again."""
