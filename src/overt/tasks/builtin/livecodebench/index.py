"""Reads a file of problems once, and caches its hash, its rows and where their private tests lie.

A row may be larger than a hundred megabytes, so its private tests are skipped and never held.
"""

import codecs
import gzip
import hashlib
import io
import json
import logging
import re
import shutil
import zlib
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from overt.errors import InputError, OvertError
from overt.files import MIB, open_atomic, open_bytes, write_atomic
from overt.tasks.data import cache_folder

log = logging.getLogger(__name__)

_FORMAT = 1
_MAX_PUBLIC_BYTES = 16 * MIB
_MAX_FILE_BYTES = 32 * 1024 * MIB
_PRIVATE_FIELD = re.compile(rb'[{,]\s*"private_test_cases"\s*:\s*"')
_REST_OF_STRING = re.compile(rb'(?:[^"\\]++|\\.)*+', re.S)
_FIELDS = (
    "question_title", "question_content", "platform", "question_id", "contest_id",
    "contest_date", "starter_code", "difficulty", "public_test_cases", "metadata",
)  # fmt: skip
_COPY_AGAIN = "copy the file again from the Hub"


class OtherDataError(InputError):
    """The file does not start with a problem of LiveCodeBench."""


class Span(NamedTuple):
    """Where the text of a row's private tests lies in the unpacked file."""

    offset: int
    length: int
    crc32: int


@dataclass(frozen=True)
class FileIndex:
    """A file's rows without their private tests, and for each row where those are."""

    path: Path
    sha256: str
    """Of the content, so that it is the same for a gzipped copy."""
    rows: list[dict[str, str]]
    spans: list[Span | None]

    @cached_property
    def public_sha256(self) -> str:
        return hashlib.sha256(json.dumps(self.rows).encode()).hexdigest()

    @property
    def has_private_tests(self) -> bool:
        return all(self.spans) and any(span and span.length > len("[]") for span in self.spans)

    @cached_property
    def unpacked(self) -> Path:
        """The file that the spans refer to. A gzipped one is unpacked into the cache, once."""
        target = cache_folder() / "livecodebench" / f"{self.sha256}.jsonl"
        with open_bytes(self.path, str(self.path)) as content:
            if not isinstance(content, gzip.GzipFile):
                return self.path
            if not target.is_file():
                log.info("Unpacking %s to %s", self.path, target)
                with open_atomic(target) as copy:
                    shutil.copyfileobj(content, copy.buffer, MIB)
        return target


def index_of(path: Path) -> FileIndex:
    """The index of `path`. The file is read again only if its size or its times have changed."""
    path = path.resolve()
    stat = path.stat()
    stamp = [_FORMAT, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
    cached = cache_folder() / "livecodebench" / f"{hashlib.sha256(bytes(path)).hexdigest()}.json"
    with suppress(OSError, ValueError):
        stored_stamp, sha256, rows, spans = json.loads(cached.read_bytes())
        if stored_stamp == stamp:
            return FileIndex(path, sha256, rows, [span and Span(*span) for span in spans])
    is_large = stat.st_size > _MAX_PUBLIC_BYTES
    if is_large:
        log.info("Indexing %s (%d MB), which is done once", path, stat.st_size // MIB)
    with open_bytes(path, str(path)) as content:
        index = _Scanner(path, content).scan()
    if is_large:
        try:
            write_atomic(cached, json.dumps([stamp, index.sha256, index.rows, index.spans]))
        except OvertError as error:
            log.warning("%s, so the next run indexes %s again", error.message, path.name)
    return index


class _Scanner:
    def __init__(self, path: Path, content: io.BufferedIOBase) -> None:
        self._path, self._content = path, content
        self._digest = hashlib.sha256()
        self._position = 0

    def scan(self) -> FileIndex:
        rows: list[dict[str, str]] = []
        spans: list[Span | None] = []
        number = 0
        while start := self._read():
            number += 1
            if start.startswith(b"version https://git-lfs"):
                raise InputError(f"{self._path} is only a Git LFS pointer", "run git lfs pull")
            try:
                line, span = self._line(start)
                if line.strip():
                    rows.append(_row(line.removeprefix(codecs.BOM_UTF8)))
                    spans.append(span)
            except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
                why = f"it has no {error}" if isinstance(error, KeyError) else error
                raise (InputError if rows or b'"question_id"' in start else OtherDataError)(
                    f"{self._path}, line {number}, is not a problem of LiveCodeBench: {why}",
                    _COPY_AGAIN,
                ) from None
        if not rows:
            raise OtherDataError(f"{self._path} is empty", _COPY_AGAIN)
        return FileIndex(self._path, self._digest.hexdigest(), rows, spans)

    def _read(self) -> bytes:
        """The next piece of the current line."""
        piece = self._content.readline(MIB)
        self._digest.update(piece)
        self._position += len(piece)
        if self._position > _MAX_FILE_BYTES:
            raise ValueError(f"the file holds more than {_MAX_FILE_BYTES // MIB:,} MB")
        return piece

    def _line(self, line: bytes) -> tuple[bytes, Span | None]:
        """Read the rest of the line, and cut out the text of its private tests."""
        span = None
        while True:
            if span is None and (field := _PRIVATE_FIELD.search(line)):
                span, rest = self._skip_string(line[field.end() :])
                line = line[: field.end()] + rest
            if line.endswith(b"\n") or not (piece := self._read()):
                return line, span if span and span.length else None
            if len(line := line + piece) > _MAX_PUBLIC_BYTES:
                limit = _MAX_PUBLIC_BYTES // MIB
                raise ValueError(f"it has more than {limit} MB beside the text of private tests")

    def _skip_string(self, piece: bytes) -> tuple[Span, bytes]:
        """Read from `piece` on to the closing quote. Return the span, and the piece from there."""
        offset, length, crc32 = self._position - len(piece), 0, 0
        while True:
            end = len(piece)
            if b'"' in piece or b"\\" in piece:  # Base64 has neither, and this test is far quicker.
                end = next(_REST_OF_STRING.finditer(piece)).end()
            length, crc32 = length + end, zlib.crc32(piece[:end], crc32)
            if piece[end : end + 1] == b'"':
                return Span(offset, length, crc32), piece[end:]
            if piece.endswith(b"\n") or not (more := self._read()):
                raise ValueError("it ends in the middle of its private tests")
            piece = piece[end:] + more


def _row(line: bytes) -> dict[str, str]:
    """The checked fields of a line. Those that hold JSON or a date get one spelling."""
    fields = json.loads(line)
    row = {field: fields[field] for field in _FIELDS}
    if wrong := [field for field, value in row.items() if not isinstance(value, str)]:
        raise TypeError(f"its {wrong[0]} is not text")
    cases = json.loads(row["public_test_cases"])
    for case in cases:
        case_texts(case)
    function = json.loads(row["metadata"]).get("func_name")
    return row | {
        "contest_date": datetime.fromisoformat(row["contest_date"]).isoformat(),
        "public_test_cases": json.dumps(cases),
        "metadata": json.dumps({"func_name": function} if function else {}),
    }


def case_texts(case: Any) -> tuple[str, str]:
    """A test's input and expected output. Raises `ValueError` if it lacks either."""
    match case:
        case {"input": str(stdin), "output": str(expected)}:
            return stdin, expected
    raise ValueError("a test lacks the texts input and output")
