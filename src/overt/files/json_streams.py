"""The records of a large JSON file, each with its line, holding only a few in memory."""

import re
from collections.abc import Iterator
from typing import Any, TextIO

from overt.errors import InputError
from overt.files.limits import MAX_LINE, size_words
from overt.files.strict_json import end_of_value, parse_json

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
