"""Runs a shared program whose code, tests and other files are modules of their own."""
