"""Runs a model that the user holds in memory, and leaves it as it was."""
