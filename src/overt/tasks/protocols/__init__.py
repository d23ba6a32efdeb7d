"""Protocols: how a model is asked and how its answer is read, kept as files of settings."""
