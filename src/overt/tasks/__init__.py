"""Benchmarks: their data, their prompts, and the programs that test an answer."""
