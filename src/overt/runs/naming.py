"""Naming many things in one message."""

from collections.abc import Sequence

_MOST = 10


def some_of(names: Sequence[str]) -> str:
    """The first few of `names`, and how many more there are."""
    more = f" and {len(names) - _MOST} more" if len(names) > _MOST else ""
    return ", ".join(names[:_MOST]) + more
