"""Benchmarks in the format of Harbor, and the process in which Harbor runs."""
