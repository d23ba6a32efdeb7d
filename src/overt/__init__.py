"""Overt."""
