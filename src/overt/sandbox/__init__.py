"""Runs a program confined, and says how it ended."""
