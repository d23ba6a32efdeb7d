"""Read text and JSON as people save them, and write files so that a failure loses nothing.

A file may have a byte-order mark, be UTF-16 or UTF-32, end its lines in any way, and be gzipped.
"""

import codecs
import errno
import gzip
import io
import os
import secrets
import shutil
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TextIO, TypeAlias

from overt.errors import InputError, MachineError, OvertError
from overt.files.json_streams import json_lines
from overt.files.limits import MAX_EXPANDED, MAX_LINE, MAX_TEXT, MIB, size_words
from overt.files.strict_json import parse_json

AnyPath: TypeAlias = str | os.PathLike[str]

_GZIP_MARK = b"\x1f\x8b"
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive",
    b"BZh9": "a bzip2 file",
    b"\xfd7zXZ": "an xz file",
    b"\x28\xb5\x2f\xfd": "a zstd file",
    b"PAR1": "a Parquet file",
}
_BAD_PATH = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENAMETOOLONG)
_FORBIDDEN = (errno.EACCES, errno.EPERM, errno.EROFS)


@contextmanager
def open_text(
    path: AnyPath, *, label: str = "", max_expanded: int = MAX_EXPANDED
) -> Iterator[TextIO]:
    """The file as a stream of text with `\\n` line ends. Errors call it `label`, or by its path."""
    label = label or os.fspath(path)
    try:
        with ExitStack() as stack:
            stream = stack.enter_context(Path(path).open("rb"))
            if stream.peek(2).startswith(_GZIP_MARK):
                stream = _unpacked(stream, label, max_expanded)
            encoding = _encoding(stream.peek(8)[:8], label)
            yield stack.enter_context(io.TextIOWrapper(stream, encoding))
    except UnicodeDecodeError as error:
        near = error.object[max(error.start - 20, 0) : error.end + 20]
        raise InputError(
            f"{label} is not {error.encoding.upper()} text near {near!r}", "save it as UTF-8"
        ) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{label} is a damaged gzip file: {error}", "copy it again") from None
    except OSError as error:
        raise file_error("read", label, error) from None


def read_text(path: AnyPath, *, label: str = "", max_size: int = MAX_TEXT) -> str:
    """The whole file, unless it holds more than `max_size` characters."""
    with open_text(path, label=label) as stream:
        text = stream.read(max_size + 1)
    if len(text) > max_size:
        raise InputError(
            f"{label or path} is larger than the limit of {size_words(max_size)}",
            "check that this is the right file",
        )
    return text


def read_json(path: AnyPath, *, label: str = "", max_size: int = MAX_TEXT) -> Any:
    """The file's one JSON value. See `parse_json` for what is refused."""
    return parse_json(read_text(path, label=label, max_size=max_size), label or os.fspath(path))


def read_json_lines(path: AnyPath, *, max_line: int = MAX_LINE) -> Iterator[tuple[int, Any]]:
    """The number and the JSON value of each line that is not blank, one at a time."""
    with open_text(path) as stream:
        yield from json_lines(stream, os.fspath(path), max_line=max_line)


@contextmanager
def open_atomic(path: AnyPath) -> Iterator[TextIO]:
    """A UTF-8 stream that replaces `path` when the block ends well. Makes missing folders."""
    target = Path(path)
    try:
        if _is_stream(target):
            with target.open("w", encoding="utf-8", newline="") as stream:
                yield stream
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
        try:
            with draft.open("x", encoding="utf-8", newline="") as stream:
                if target.is_file():
                    shutil.copymode(target, draft)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise file_error("write", os.fspath(path), error) from None


def write_atomic(path: AnyPath, text: str) -> None:
    """Afterwards `path` holds either all of `text` or what it held before."""
    with open_atomic(path) as stream:
        stream.write(text)


def file_error(action: str, label: str, error: OSError) -> OvertError:
    """A wrong path is the user's mistake; a full or failing disk is the machine's."""
    message = f"cannot {action} {label}: {error.strerror or error}"
    if error.errno in _BAD_PATH:
        return InputError(message, "check the path")
    if error.errno in _FORBIDDEN:
        return InputError(message, "check the permissions")
    return MachineError(message, "check the disk and its free space, then try again")


def _is_stream(path: Path) -> bool:
    """A pipe or a device is written to, never replaced. `/dev/stdout` may lead to a plain file."""
    return path.parent in (Path("/dev"), Path("/dev/fd")) or path.is_fifo()


def _encoding(head: bytes, label: str) -> str:
    for mark, kind in _OTHER_FORMATS.items():
        if head.startswith(mark):
            raise InputError(f"{label} is {kind}, not text", "unpack or convert it first")
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows by the zero byte of the first character, which is ASCII.
    if head[1:2] == b"\0" and head[:1] != b"\0":
        return "utf-16-le"
    if head[:1] == b"\0" and head[1:2] != b"\0":
        return "utf-16-be"
    return "utf-8"


def _unpacked(packed: io.BufferedReader, label: str, limit: int) -> Any:
    """The content of a gzip file. It is measured first, which is far quicker than parsing it."""
    source = packed if packed.seekable() else io.BytesIO(packed.read(limit))
    content = gzip.GzipFile(fileobj=source)
    while content.read(MIB):
        if content.tell() > limit:
            raise InputError(
                f"{label} expands to more than the limit of {size_words(limit)}",
                "if it really is that large, unpack it first",
            )
    content.rewind()
    return content
