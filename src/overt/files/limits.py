"""How large and how deep an input file may be. Text is counted in characters."""

MIB = 2**20

MAX_CONFIG = 4 * MIB
"""A generation config."""
MAX_TEXT = 64 * MIB
"""Any other file that is read whole, such as `config.json`."""
MAX_TOKENIZER = 256 * MIB
MAX_LINE = 16 * MIB
"""One line of JSON Lines, or one item of a JSON array that is read item by item."""
MAX_EXPANDED = 512 * MIB
"""What a gzip file expands to."""
MAX_DEPTH = 64
"""Levels of nested lists and objects."""


def size_words(size: int) -> str:
    return f"{size // MIB} MiB" if size >= MIB else f"{size} characters"
