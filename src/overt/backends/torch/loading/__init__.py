"""Loads a transformers model, with its device, precision and adapter."""
