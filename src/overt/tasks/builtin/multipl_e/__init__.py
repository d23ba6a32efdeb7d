"""The MultiPL-E benchmark."""
