"""Runs Python code against its tests, in two processes."""
