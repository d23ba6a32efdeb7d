"""Tells a model's reasoning from its answer, for local models, servers and imported files alike."""
