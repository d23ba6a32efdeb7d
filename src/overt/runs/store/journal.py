"""A JSON Lines file of records that grows by whole lines, and survives being cut off."""

import json
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any, Generic, TypeAlias, TypeVar

from pydantic import TypeAdapter

from overt.errors import InputError
from overt.files import file_error, open_atomic

R = TypeVar("R")
Row: TypeAlias = dict[str, Any]

_BUFFER_BYTES = 1 << 16
"""An agent's lines are long, and a line that outgrows the buffer is read in pieces."""
_NOT_STORED = ("token_ids", "logprobs")
_STORED_IF_SET = (
    *("tool_calls", "signed_reasoning", "cached_tokens", "cost"),
    *("ending", "published", "failed_tests", "touched_tests"),
    *("agent_seconds", "waited_seconds", "rewards"),
)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report a failed write to `path` with its cause and the way on."""
    try:
        yield
    except OSError as error:
        raise file_error("write", str(path), error) from error


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def parser(kind: type[R]) -> Callable[[Row], R]:
    """The function that checks a row, and makes a record of that `kind` from it."""
    return _adapter(kind).validate_python  # type: ignore[arg-type]


def as_row(record: Any) -> Row:
    return {
        name: list(map(asdict, value)) if name == "tool_calls" else value
        for name, value in vars(record).items()
        if name not in _NOT_STORED and (name not in _STORED_IF_SET or value not in (None, ()))
    }


class Journal(Generic[R]):
    """One of a run folder's `.jsonl` files. A missing file is an empty one."""

    def __init__(
        self, path: Path, parse: Callable[[Row], R], dump: Callable[[R], Row] = as_row
    ) -> None:
        self.path, self._parse, self._dump = path, parse, dump

    def __iter__(self) -> Iterator[R]:
        return (record for _, record in self.located())

    def located(self) -> Iterator[tuple[int, R]]:
        """The records with their offsets, without a last line that a crash has torn."""
        if not self.path.exists():
            return
        with self.path.open("rb", buffering=_BUFFER_BYTES) as file:
            offset = 0
            for number, line in enumerate(file, 1):
                try:
                    if not line.isspace():
                        yield offset, self._parse(json.loads(line))
                except (ValueError, RecursionError):
                    if line.endswith(b"\n"):
                        raise InputError(
                            f"line {number} of {self.path} is damaged",
                            "delete that line; the same run command then makes it again",
                        ) from None
                offset += len(line)

    def __getitem__(self, offset: int) -> R:
        return self.read([offset])[0]

    def read(self, offsets: Iterable[int]) -> list[R]:
        """The records at `offsets`, with the file opened once."""
        records = []
        with self.path.open("rb") as file:
            for offset in offsets:
                file.seek(offset)
                records.append(self._parse(json.loads(file.readline())))
        return records

    def count_lines(self) -> int:
        """How many lines hold something, whole or torn. None is parsed."""
        if not self.path.exists():
            return 0
        with self.path.open("rb") as file:
            return sum(not line.isspace() for line in file)

    def append(self, record: R) -> None:
        """Add a line. Call `mend` or `replace` first, in case a crash cut the last one short."""
        with writing(self.path), self.path.open("ab") as file:
            file.write(self._line(record).encode())

    def replace(self, records: Iterable[R]) -> None:
        """Replace the file atomically. `records` may be a stream that reads this same journal."""
        with open_atomic(self.path) as file:
            file.writelines(map(self._line, records))

    def mend(self) -> None:
        """Make the file end with a whole line."""
        if not self.path.exists() or self.path.stat().st_size == 0:
            return
        with writing(self.path), self.path.open("r+b") as file:
            file.seek(-1, os.SEEK_END)
            if file.read() == b"\n":
                return
            file.seek(0)
            [last] = deque(file, maxlen=1)
            try:
                self._parse(json.loads(last))
                file.write(b"\n")
            except (ValueError, RecursionError):
                file.truncate(file.tell() - len(last))

    def _line(self, record: R) -> str:
        # ASCII, because a model's text may hold half a surrogate pair, which UTF-8 cannot.
        return json.dumps(self._dump(record)) + "\n"
