"""Makes text from programs, models, servers and files safe to show on a terminal."""

import re

# Control characters, and the marks that reorder a line. Tabs and line ends are harmless.
_UNPRINTABLE = re.compile(r"[\0-\b\v\f\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|\r(?!\n)")


def printable(text: str) -> str:
    """`text` with its control characters as escapes, which a terminal shows and does not obey.

    JSON stays valid, because the characters that it may hold raw are written in its own way.
    """
    return _UNPRINTABLE.sub(_escaped, text)


def _escaped(match: re.Match[str]) -> str:
    code = ord(match[0])
    return f"\\x{code:02x}" if code < 0x20 else f"\\u{code:04x}"
