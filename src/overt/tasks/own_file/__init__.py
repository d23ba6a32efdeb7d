"""A user's own benchmark, read from a file of prompts and their tests."""
