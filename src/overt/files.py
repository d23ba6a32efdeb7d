"""Reads text, JSON and YAML, and writes files atomically."""

import codecs
import errno
import gzip
import io
import json
import os
import re
import secrets
import shutil
import tomllib
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TextIO, TypeAlias

import yaml

from overt.errors import ConfigError, InputError, MachineError, OvertError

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


_LONGEST_WORD = len(r"\ud83d\ude00") + 1
_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*+:)?|[][{}]', re.DOTALL)


class _RepeatedKeyError(Exception):
    pass


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise _RepeatedKeyError
    return mapping


_DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys)


def parse_json(text: str, label: str, *, first_line: int = 1) -> Any:
    """The value of `text`, which starts on line `first_line` of the file `label`.

    A trailing comma, a repeated key and nesting past `MAX_DEPTH` are errors. `NaN` and `Infinity`
    pass, because Python writes them into models' files.
    """
    try:
        value = _DECODER.decode(text)
        if not too_deep(value):
            return value
        position, problem, fix = _structural_fault(text)
    except json.JSONDecodeError as error:
        position, problem, fix = _syntax_fault(text, error)
    except (_RepeatedKeyError, RecursionError):
        position, problem, fix = _structural_fault(text)
    except ValueError:
        position, problem, fix = 0, "a number has too many digits", "shorten it"
    line = first_line + text.count("\n", 0, position)
    raise InputError(f"{label}, line {line}: {problem}", fix)


def end_of_value(text: str, start: int) -> int | None:
    """Where the value at `start` ends; None if more text is needed to tell.

    For a broken value it is the end of `text`, and `parse_json` says what is wrong.
    """
    try:
        end = _DECODER.raw_decode(text, start)[1]
    except json.JSONDecodeError as error:
        cut = error.msg.startswith("Unterminated") or len(text) - error.pos < _LONGEST_WORD
        return None if cut else len(text)
    except (_RepeatedKeyError, RecursionError, ValueError):
        return len(text)
    return end if end < len(text) else None


def too_deep(value: Any) -> bool:
    """Whether lists and objects are nested past `MAX_DEPTH`."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        level = [item for item in level if isinstance(item, dict | list)]
        if not level:
            return False
        level = [x for item in level for x in (item.values() if isinstance(item, dict) else item)]
    return True


def _syntax_fault(text: str, error: json.JSONDecodeError) -> tuple[int, str, str]:
    before, rest = text[: error.pos].rstrip(), text[error.pos :]
    if not text.strip():
        return 0, "there is no JSON here, only an empty file", "write {} for an empty object"
    # Python 3.13 points at a trailing comma, and earlier versions at the bracket after it.
    if "trailing comma" in error.msg or (before.endswith(",") and rest.startswith(("}", "]"))):
        comma = error.pos if rest.startswith(",") else len(before) - 1
        return comma, "a trailing comma, which JSON does not allow", "remove that comma"
    if not rest.strip() or error.msg.startswith("Unterminated"):
        return len(before), "the JSON is cut short", "complete it, or remove the broken part"
    fix = "correct the JSON there"
    if rest.startswith(("//", "/*", "#")):
        fix = "remove the comment; JSON has none"
    elif rest.startswith(("'", "\u201c")):
        fix = "write plain double quotes"
    elif rest.startswith(("True", "False", "None")):
        fix = "write true, false and null"
    reason = error.msg.removesuffix(" at")
    return error.pos, f"not valid JSON at {rest[:20]!r} ({reason})", fix


def _structural_fault(text: str) -> tuple[int, str, str]:
    """Find the repeated key or the deep nesting that the decoder met, as it tells no position."""
    open_keys: list[set[str]] = []
    for token in _TOKEN.finditer(text):
        if token[2]:
            key = json.loads(token[1])
            if key in open_keys[-1]:
                return token.start(), f"the key {token[1]} is repeated", "keep only one of them"
            open_keys[-1].add(key)
        elif token[0] in "[{":
            open_keys.append(set())
            if len(open_keys) > MAX_DEPTH:
                break
        elif not token[1]:
            open_keys.pop()
    problem = f"the JSON is nested more deeply than the limit of {MAX_DEPTH} levels"
    return token.start(), problem, "check that this is the right file"


_CHUNK = 2**16
# Files that were joined end to end keep their byte-order marks.
_SPACE = re.compile(r"[\s\ufeff]*")


def json_lines(
    stream: TextIO, label: str, *, max_line: int = MAX_LINE
) -> Iterator[tuple[int, Any]]:
    """The value on each line that is not blank."""
    return _Cursor(stream, label, max_line).lines()


def json_records(
    stream: TextIO, label: str, *, max_record: int = MAX_LINE
) -> Iterator[tuple[int, Any]]:
    """The records of JSON Lines, of a JSON array, or of indented objects one after another."""
    cursor = _Cursor(stream, label, max_record)
    if cursor.peek() == "[":
        return cursor.items()
    return cursor.values() if cursor.is_indented() else cursor.lines()


class _Cursor:
    """A place in a stream of text, and the text after it that has been read."""

    def __init__(self, stream: TextIO, label: str, limit: int) -> None:
        self._stream, self._label, self._limit = stream, label, limit
        self._text, self._at, self._line = "", 0, 1

    def peek(self) -> str:
        """Move to the next character that is not white space; it is empty at the end."""
        while True:
            self._move_to(_SPACE.match(self._text, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def is_indented(self) -> bool:
        return self._text[self._at :].partition("\n")[0].rstrip() == "{"

    def lines(self) -> Iterator[tuple[int, Any]]:
        while self.peek():
            while (end := self._text.find("\n", self._at)) < 0 and self._read_more():
                pass
            yield self._take(len(self._text) if end < 0 else end)

    def values(self) -> Iterator[tuple[int, Any]]:
        while self.peek():
            yield self._value()

    def items(self) -> Iterator[tuple[int, Any]]:
        self._at += 1
        while self.peek() not in ("]", ""):
            yield self._value()
            if self.peek() not in (",", "]", ""):
                raise self._fault(self._line, "a comma is missing before this item", "add it")
            if self.peek() == ",":
                line, self._at = self._line, self._at + 1
                if self.peek() == "]":
                    raise self._fault(
                        line, "a trailing comma, which JSON does not allow", "remove that comma"
                    )
        if not self.peek():
            raise self._fault(self._line, "the JSON is cut short", "complete it, and end it with ]")
        self._at += 1
        if self.peek():
            raise self._fault(
                self._line, "more text follows the JSON array", "join the items into one array"
            )

    def _value(self) -> tuple[int, Any]:
        while (end := end_of_value(self._text, self._at)) is None and self._read_more():
            pass
        return self._take(len(self._text) if end is None else end)

    def _take(self, end: int) -> tuple[int, Any]:
        line = self._line
        self._check_size(end)
        value = parse_json(self._text[self._at : end].rstrip(), self._label, first_line=line)
        self._move_to(end)
        return line, value

    def _move_to(self, position: int) -> None:
        self._line += self._text.count("\n", self._at, position)
        self._at = position

    def _read_more(self) -> bool:
        """Doubles the unread text, so that a long record is scanned only a few times."""
        self._check_size(len(self._text))
        unread = self._text[self._at :]
        more = self._stream.read(max(len(unread), _CHUNK))
        self._text, self._at = unread + more, 0
        return bool(more)

    def _check_size(self, end: int) -> None:
        if end - self._at > self._limit:
            problem = f"one record is longer than the limit of {size_words(self._limit)}"
            raise self._fault(self._line, problem, "write each sample as an object on its own line")

    def _fault(self, line: int, problem: str, fix: str) -> InputError:
        return InputError(f"{self._label}, line {line}: {problem}", fix)


# The loader in C is there wherever PyYAML came as a wheel.
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def parse_yaml(text: str, label: str) -> Any:
    """The value of `text`; a file of only comments is an empty mapping."""
    try:
        _check_events(text)
        _check_keys(yaml.compose(text, _LOADER))
        value = yaml.load(text, _LOADER)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{label}, line {line}: {error.problem}", "correct the YAML") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{label} is not valid YAML: {error}", "correct it") from None
    return {} if value is None else value


def _check_events(text: str) -> None:
    """Runs before anything is built, as aliases and deep nesting make a small file costly."""
    depth = 0
    for event in yaml.parse(text, _LOADER):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise _fault(f"nested more deeply than the limit of {MAX_DEPTH} levels", event)
        if isinstance(event, yaml.AliasEvent):
            raise _fault(f"the alias *{event.anchor} is not allowed; write its value out", event)


def _check_keys(node: yaml.Node | None) -> None:
    seen = set()
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        if str(key.value) in seen:
            raise _fault(f"the key {key.value} is repeated", key)
        seen.add(str(key.value))
        _check_keys(value)


def _fault(problem: str, place: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=place.start_mark)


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


SUFFIXES = (".json", ".toml", ".yaml", ".yml")

# tomllib takes quadratic time over the parts of a dotted key.
_DEEP_TOML_KEY = re.compile(
    r"""(?:^|[{,])[ \t[]*+(?:(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+)"""
    f"{{{MAX_DEPTH}}}",
    re.MULTILINE,
)


def read_config_file(path: Path) -> dict[str, Any]:
    """The keys and values in the file. Any suffix but TOML's and YAML's means JSON."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    try:
        text = read_text(path, max_size=MAX_CONFIG)
        if suffix == ".toml":
            content = _parse_toml(text, path)
        elif suffix in (".yaml", ".yml"):
            content = parse_yaml(text, str(path))
        else:
            content = parse_json(text, str(path))
    except InputError as error:
        raise ConfigError(error.message, error.hint) from None
    if not isinstance(content, dict):
        raise ConfigError(
            f"{path} does not hold settings by name", 'write them as in {"temperature": 0.2}'
        )
    return content


def _parse_toml(text: str, path: Path) -> dict[str, Any]:
    try:
        # With a last line end, a mistake on the last line is reported by its number too.
        if not _DEEP_TOML_KEY.search(text) and not too_deep(content := tomllib.loads(text + "\n")):
            return content
    except ValueError as error:
        problem = str(error).replace("Cannot overwrite a value", "a key is repeated")
        raise ConfigError(f"{path} is not valid TOML: {problem}", "correct it there") from None
    except RecursionError:
        pass
    raise ConfigError(
        f"{path} is nested more deeply than the limit of {MAX_DEPTH} levels",
        "check that this is the right file",
    )
