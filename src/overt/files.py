"""Reads text, JSON, TOML and YAML within size limits, and writes files atomically."""

import errno
import gzip
import io
import json
import os
import re
import shutil
import tomllib
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TextIO, TypeAlias

from overt.errors import ConfigError, InputError, MachineError, OvertError

if TYPE_CHECKING:
    import lzma

AnyPath: TypeAlias = str | os.PathLike[str]
Packed: TypeAlias = "gzip.GzipFile | lzma.LZMAFile"

MIB = 2**20
MAX_CONFIG = 4 * MIB  # A generation config.
MAX_TEXT = 64 * MIB  # Any other file that is read whole, such as config.json.
MAX_TOKENIZER = 256 * MIB
MAX_RECORD = 16 * MIB  # One line of JSON Lines, or one item of a streamed array.
MAX_EXPANDED = 512 * MIB  # What a packed file expands to.
MAX_DEPTH = 64  # Levels of nested lists and objects.
SUFFIXES = (".json", ".toml", ".yaml", ".yml")

_CHUNK = 2**16
_GZIP, _XZ = b"\x1f\x8b", b"\xfd7zXZ\0"
_SPACE = re.compile(r"[\s\ufeff]*")  # Concatenated files keep their byte-order marks.
_BRACE_OR_STRING = re.compile(r'[{}]|(?P<string>"(?:[^"\\]|\\.)*+")(?P<colon>\s*:)?')
# tomllib takes quadratic time over the parts of a dotted key, so a deep one is refused first.
_DEEP_TOML_KEY = (
    r"""(?m)(?:^|[{,])[ \t[]*+(?:(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+)"""
    f"{{{MAX_DEPTH}}}"
)
_TOO_DEEP = f"nested more deeply than the limit of {MAX_DEPTH} levels"
_WRONG_FILE = "check that this is the right file"
_FIX_JSON = "correct or complete it; JSON has no comments, single quotes, True or trailing commas"
_FIX_YAML = {
    "unhashable key|mapping values|did not find expected|expected <block end>": (
        "check the indentation, and quote any text that starts with { or holds a colon; "
        "text of several lines goes after |"
    ),
    "cannot start any token": "indent with spaces, not tabs; quote text that starts with a symbol",
}
_BAD_PATH = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ENAMETOOLONG)
_FORBIDDEN = (errno.EACCES, errno.EPERM, errno.EROFS)


@contextmanager
def open_bytes(path: AnyPath, label: str) -> Iterator["io.BufferedReader[io.FileIO] | Packed"]:
    """Open a file's content, which gzip or xz may have packed. Errors call it `label`."""
    try:
        with io.BufferedReader(io.FileIO(path), _CHUNK) as file:
            start = file.peek(len(_XZ))
            if not start.startswith((_GZIP, _XZ)):
                yield file
                return
            packed = file if file.seekable() else io.BytesIO(file.read(MAX_EXPANDED))
            is_xz = start.startswith(_XZ)
            with _open_xz(packed, label) if is_xz else gzip.GzipFile(fileobj=packed) as content:
                yield content
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{label} is a damaged gzip file: {error}", "copy it again") from None
    except OSError as error:
        raise file_error("read", label, error) from None


@contextmanager
def _open_xz(packed: BinaryIO, label: str) -> Iterator["lzma.LZMAFile"]:
    import lzma  # Some builds of Python lack it.

    try:
        with lzma.LZMAFile(packed) as content:
            yield content
    except (lzma.LZMAError, EOFError) as error:
        raise InputError(f"{label} is a damaged xz file: {error}", "copy it again") from None


@contextmanager
def open_text(path: AnyPath, *, label: str = "") -> Iterator[TextIO]:
    """Open a UTF-8, UTF-16 or UTF-32 file, packed or not. Errors call it `label`, if given."""
    label = label or os.fspath(path)
    try:
        with open_bytes(path, label) as content:
            if not isinstance(content, io.BufferedReader):
                _check_expansion(content, label)
            with io.TextIOWrapper(content, json.detect_encoding(content.peek(4))) as stream:
                yield stream
    except UnicodeDecodeError as error:
        near = error.object[max(error.start - 20, 0) : error.end + 20]
        raise InputError(
            f"{label} is not {error.encoding.upper()} text near {near!r}",
            "save it as UTF-8; unpack or convert it first if it is an archive or a table",
        ) from None


def _check_expansion(content: Packed, label: str) -> None:
    """Refuse a file that expands too far, which is far quicker to find out than by parsing it."""
    if content.seek(MAX_EXPANDED + 1) > MAX_EXPANDED:
        raise InputError(
            f"{label} expands to more than the limit of {MAX_EXPANDED // MIB} MiB",
            "if it really is that large, unpack it first",
        )
    content.seek(0)


def read_text(path: AnyPath, *, label: str = "", max_size: int = MAX_TEXT) -> str:
    """The whole file, unless it holds more than `max_size` characters."""
    with open_text(path, label=label) as stream:
        text = stream.read(max_size + 1)
    if len(text) > max_size:
        limit = f"the limit of {max_size // MIB} MiB"
        raise InputError(f"{label or path} is larger than {limit}", _WRONG_FILE)
    return text


def read_json(path: AnyPath, *, label: str = "", max_size: int = MAX_TEXT) -> Any:
    """The file's one JSON value. See `parse_json` for what is refused."""
    return parse_json(read_text(path, label=label, max_size=max_size), label or os.fspath(path))


def parse_json(text: str, label: str) -> Any:
    """Parse JSON, refusing repeated keys. `NaN` and `Infinity` pass, as models' files hold them."""
    try:
        value = _DECODER.decode(text)
    except RecursionError:
        raise InputError(f"{label}: {_TOO_DEEP}", _WRONG_FILE) from None
    except ValueError as error:
        problem = _first_repeat(text) if isinstance(error, _RepeatedKey) else error
        raise InputError(f"{label} is not valid JSON: {problem}", _FIX_JSON) from None
    return _check_depth(value, label)


def _first_repeat(text: str) -> str:
    """Name the first repeated key with its line, which `json` does not know."""
    keys_of_open_objects: list[set[str]] = []
    for token in _BRACE_OR_STRING.finditer(text):
        if token[0] == "{":
            keys_of_open_objects.append(set())
        elif token[0] == "}":
            keys_of_open_objects.pop()
        elif token["colon"]:
            if (key := json.loads(token["string"])) in keys_of_open_objects[-1]:
                break
            keys_of_open_objects[-1].add(key)
    line = text.count("\n", 0, token.start()) + 1
    return f'the key "{key}" is repeated at line {line}'


def read_json_records(
    path: AnyPath, max_record: int | None = None, *, keep_going: bool = False
) -> Iterator[tuple[int, Any]]:
    """Stream the items of a JSON array, or values that follow each other, as in JSON Lines.

    Each comes with the number of the line on which it starts. With `keep_going`, a damaged record
    outside an array is given as its `InputError`, and the next line that opens an object follows.
    """
    with open_text(path) as stream:
        pieces = iter(partial(stream.read, _CHUNK), "")
        yield from JsonRecords(pieces, os.fspath(path), max_record or MAX_RECORD, keep_going)


class JsonRecords:
    """Feeds the pieces of a text to `json`, holding little more than one record in memory."""

    def __init__(
        self, pieces: Iterator[str], label: str, max_record: int, keep_going: bool = False
    ) -> None:
        self._pieces, self._label, self._max_record = pieces, label, max_record
        self._text, self._at, self._line = "", 0, 1
        self._keep_going = keep_going

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        if not self.skip("["):
            while self.peek():
                yield self._record_or_fault() if self._keep_going else self.record()
            return
        if self.peek() != "]":
            yield self.record()
        while self.skip(","):
            yield self.record()
        if not self.skip("]"):
            raise InputError(f"{self.place}: the array lacks a comma or its ]", "add it")
        if self.peek():
            raise InputError(f"{self.place}: more text follows the array", "make it one array")

    @property
    def place(self) -> str:
        return f"{self._label}, line {self._line}"

    def peek(self) -> str:
        """Skip white space, and return the next character, or "" at the end."""
        while True:
            self._move_to(_SPACE.match(self._text, self._at).end())  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def skip(self, character: str) -> bool:
        """Consume `character` if it comes next."""
        comes_next = self.peek() == character
        self._at += comes_next
        return comes_next

    def record(self) -> tuple[int, Any]:
        """Consume the next value, and return it with its first line."""
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                # An open string, or a fault in the last token, may only be the end of the buffer.
                cut = error.msg.startswith("Unterminated") or len(self._text) - error.pos < 16
                if cut and self._read_more():
                    continue
                near = error.doc[error.pos : error.pos + 20]
                problem = f"{error.msg.removesuffix(' at')} at {repr(near) if near else 'the end'}"
                raise InputError(f"{self.place}: not valid JSON: {problem}", _FIX_JSON) from None
            except RecursionError:
                raise InputError(f"{self.place}: {_TOO_DEEP}", _WRONG_FILE) from None
            except ValueError as error:
                raise InputError(f"{self.place}: {error}", "correct that record") from None
            self._check_length(end)
            cut = isinstance(value, (int, float)) and len(self._text) - end <= len("e+")
            if not (cut and self._read_more()):
                record = self._line, _check_depth(value, self.place)
                self._move_to(end)
                return record

    def _record_or_fault(self) -> tuple[int, Any]:
        line, prefix = self._line, f"{self.place}: "
        try:
            return self.record()
        except InputError as error:
            while (end := self._text.find("\n{", self._at)) < 0:
                self._move_to(len(self._text) - 1)
                if not self._read_more():
                    end = len(self._text)
                    break
            self._move_to(end)
            return line, InputError(error.message.removeprefix(prefix), error.hint)

    def _move_to(self, position: int) -> None:
        self._line += self._text.count("\n", self._at, position)
        self._at = position

    def _read_more(self) -> bool:
        """Double the unread text, so that a long record is parsed only a few times."""
        self._check_length(len(self._text))
        parts = [self._text[self._at :]]
        size = unread = len(parts[0])
        for piece in self._pieces:
            parts.append(piece)
            size += len(piece)
            if size > min(2 * unread, self._max_record):
                break
        if size > unread:
            self._text, self._at = "".join(parts), 0
        return size > unread

    def _check_length(self, end: int) -> None:
        if end - self._at > self._max_record:
            limit = f"the limit of {self._max_record // MIB} MiB"
            raise InputError(
                f"{self.place}: one record is longer than {limit}",
                "write each sample as an object on its own line",
            )


class _RepeatedKey(ValueError):
    pass


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise _RepeatedKey(f'the key "{key}" is repeated')
    return mapping


_DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys)


def _check_depth(value: Any, label: str) -> Any:
    """Return `value`, unless its lists and objects are nested past `MAX_DEPTH`."""
    level: list[Any] = [[value]]
    for _ in range(MAX_DEPTH + 1):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list))
        ]
        if not level:
            return value
    raise InputError(f"{label}: {_TOO_DEEP}", _WRONG_FILE)


def read_config_file(path: Path) -> dict[str, Any]:
    """The keys and values in the file. Any suffix but TOML's and YAML's means JSON."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    parse = {".toml": _parse_toml, ".yaml": _parse_yaml, ".yml": _parse_yaml}.get(suffix)
    try:
        content = (parse or parse_json)(read_text(path, max_size=MAX_CONFIG), str(path))
    except InputError as error:
        unnamed = suffix not in SUFFIXES and error.hint == _FIX_JSON
        rename = "name the file .yaml or .toml if it is one of those; else " if unnamed else ""
        raise ConfigError(error.message, rename + error.hint) from None
    if not isinstance(content, dict):
        raise ConfigError(
            f"{path} does not hold settings by name", 'write them as in {"temperature": 0.2}'
        )
    return content


def _parse_toml(text: str, label: str) -> Any:
    if re.search(_DEEP_TOML_KEY, text):
        raise InputError(f"{label}: {_TOO_DEEP}", _WRONG_FILE)
    try:
        content = tomllib.loads(text + "\n")  # So that a fault on the last line has a number too.
    except RecursionError:
        raise InputError(f"{label}: {_TOO_DEEP}", _WRONG_FILE) from None
    except ValueError as error:
        problem = str(error).replace("Cannot overwrite a value", "a key is repeated")
        raise InputError(f"{label} is not valid TOML: {problem}", "correct it there") from None
    return _check_depth(content, label)


def _parse_yaml(text: str, label: str) -> Any:
    """Parse YAML 1.1 with PyYAML. ruamel.yaml reads `y`, `1e3`, tabs and `[a:b]` differently."""
    import yaml

    def fault(problem: str, place: Any) -> Exception:
        return yaml.MarkedYAMLError(problem=problem, problem_mark=place.start_mark)

    class Loader(yaml.CSafeLoader):
        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
            mapping, seen = super().construct_mapping(node, deep), set()
            for key, _ in node.value:
                if str(key.value) in seen:
                    raise fault(f"the key {key.value} is repeated", key)
                seen.add(str(key.value))
            return mapping

    depth = 0
    try:
        # Aliases and deep nesting make a small file costly, so check before building anything.
        for event in yaml.parse(text, Loader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise fault(_TOO_DEEP, event)
            if isinstance(event, yaml.AliasEvent):
                raise fault(f"the alias *{event.anchor} is not allowed; write its value out", event)
        content = yaml.load(text, Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        fixes = (fix for words, fix in _FIX_YAML.items() if re.search(words, str(error.problem)))
        fix = next(fixes, "correct the YAML")
        raise InputError(f"{label}, line {line}: {error.problem}", fix) from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{label} is not valid YAML: {error}", "correct it") from None
    return {} if content is None else content


@contextmanager
def open_atomic(path: AnyPath) -> Iterator[TextIO]:
    """Write UTF-8 to a temporary file that replaces `path` on success. Makes missing folders."""
    target = Path(path)
    try:
        # A pipe or a device is written to, never replaced. /dev/stdout may lead to a plain file.
        if target.parent in (Path("/dev"), Path("/dev/fd")) or target.is_fifo():
            with target.open("w", encoding="utf-8", newline="") as stream:
                yield stream
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{os.urandom(8).hex()}.tmp")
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
    """Write `text` so that `path` holds either all of it or its old content."""
    with open_atomic(path) as stream:
        stream.write(text)


def file_error(action: str, label: str, error: OSError) -> OvertError:
    """An `InputError` for a wrong path or permission, and a `MachineError` for a disk's failure."""
    message = f"cannot {action} {label}: {error.strerror or error}"
    if error.errno in _BAD_PATH:
        return InputError(message, "check the path")
    if error.errno in _FORBIDDEN:
        return InputError(message, "check the permissions")
    return MachineError(message, "check the disk and its free space, then try again")
