"""Stop strings, matched as literal text."""

from collections.abc import Sequence


def find_stop(text: str, stops: Sequence[str], start: int = 0) -> int | None:
    """Where the earliest stop string in `text[start:]` begins, or None."""
    return min((at for stop in stops if (at := text.find(stop, start)) >= 0), default=None)


def safe_length(text: str, stops: Sequence[str]) -> int:
    """How much of a growing `text` can be streamed: the part where no stop string can begin.

    With the stop string "\\ndef", "a\\nd" gives 1, "a\\nb" gives 3 and "a\\ndef f" gives 1.
    """
    stop_at = find_stop(text, stops)
    end = len(text) if stop_at is None else stop_at
    first = max(len(text) - max(map(len, stops), default=0), 0)
    begun = (at for at in range(first, end) if any(s.startswith(text[at:]) for s in stops))
    return next(begun, end)
