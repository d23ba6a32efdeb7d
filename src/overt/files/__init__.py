"""Reads text, JSON and YAML, and writes files atomically."""
