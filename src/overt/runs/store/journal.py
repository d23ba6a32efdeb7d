"""A JSON Lines file of records that grows by whole lines, and survives being cut off."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from pydantic import TypeAdapter, ValidationError

from overt.errors import InputError
from overt.files import file_error, open_atomic
from overt.records import Completion, RenderedPrompt, Verdict

R = TypeVar("R", bound=Completion | Verdict | RenderedPrompt)

_NOT_STORED = ("token_ids", "logprobs")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report a failed write to `path` with its cause and the way on."""
    try:
        yield
    except OSError as error:
        raise file_error("write", str(path), error) from error


@cache
def _adapter_for(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


class Journal(Generic[R]):
    """One of a run folder's `.jsonl` files. A missing file is an empty one.

    `upgrade` gets each record that is read, with its line's fields, and returns it in today's form.
    """

    def __init__(
        self,
        path: Path,
        kind: type[R],
        upgrade: Callable[[R, dict[str, object]], R] = lambda record, _: record,
    ) -> None:
        self.path = path
        self._upgrade: Callable[[R, dict[str, object]], R] = upgrade
        self._adapter: TypeAdapter[R] = _adapter_for(cast(type, kind))
        self._stored = [field.name for field in fields(kind) if field.name not in _NOT_STORED]

    def __iter__(self) -> Iterator[R]:
        """The records, without a last line that a crash has torn."""
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            for number, line in enumerate(file, 1):
                try:
                    if line.strip():
                        stored = json.loads(line)
                        yield self._upgrade(self._adapter.validate_python(stored), stored)
                except (ValueError, ValidationError, RecursionError):
                    if line.endswith(b"\n"):
                        raise InputError(
                            f"line {number} of {self.path} is damaged",
                            "delete that line; the same run command then makes it again",
                        ) from None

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
        with self.path.open("rb") as file:
            file.seek(-1, os.SEEK_END)
            whole = file.read() == b"\n"
        if not whole:
            self.replace(self)

    def _line(self, record: R) -> str:
        # ASCII, because a model's text may hold half a surrogate pair, which UTF-8 cannot.
        return json.dumps({name: getattr(record, name) for name in self._stored}) + "\n"
