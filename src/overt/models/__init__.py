"""A model together with its settings."""
