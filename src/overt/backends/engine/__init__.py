"""Decoding that belongs to no framework: batching, sampling and detokenizing."""
