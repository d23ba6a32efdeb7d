"""What all readers of a user's rows share: Parquet, and one error for all bad rows."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from overt.errors import InputError, require_extra, some_of

_BATCH_ROWS = 256
_MOST_LISTED = 100


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def read_parquet(path: Path, extra: str) -> Iterator[dict[str, Any]]:
    """Stream the file's rows. `extra` is the one to install if pyarrow is missing."""
    require_extra(extra, "pyarrow")
    from pyarrow import ArrowException, parquet

    try:
        with parquet.ParquetFile(path) as file:
            for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
                yield from batch.to_pylist()
    except (ArrowException, OSError) as error:
        raise InputError(f"cannot read {path} as Parquet: {error}", "copy it again") from None


class BadRows:
    """Collects what is wrong with the rows of `label`, so that one error names all of them."""

    def __init__(self, label: object) -> None:
        self._label = label
        self._places: dict[str, list[str]] = defaultdict(list)
        self._fixes: dict[str, None] = {}

    def add(self, place: str, fault: str, fix: str) -> None:
        self._places[fault].append(place)
        self._fixes[fix] = None

    def raise_any(self) -> None:
        if not self._places:
            return
        lines = [f"{some_of(at, _MOST_LISTED)}: {fault}" for fault, at in self._places.items()]
        if len(lines) > _MOST_LISTED:
            lines[_MOST_LISTED:] = [f"and {len(lines) - _MOST_LISTED} more faults"]
        message = "\n  ".join([f"{self._label} has rows that cannot be used:", *lines])
        raise InputError(message, "\n          ".join(self._fixes))
