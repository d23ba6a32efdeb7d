"""The pinned Python environments in which some benchmarks run their tests."""
