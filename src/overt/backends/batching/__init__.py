"""Continuous batching with no tensor code: what each step computes, and where its keys go."""
