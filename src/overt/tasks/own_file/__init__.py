"""A user's own benchmark, read from rows of prompts and their tests."""
