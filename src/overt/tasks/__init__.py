"""Benchmarks: their data, their prompts, and the programs that judge an answer."""
