"""Reads a problem's private tests one at a time, within limits.

They are a JSON list, or base64 of zlib of a pickle of that JSON text. Nothing is unpickled: only
the few opcodes around one string are accepted, so a pickle can name no function to call.
"""

import base64
import codecs
import json
import pickle
import re
import socket
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from overt.errors import InputError, MachineError
from overt.files import MIB, JsonRecords
from overt.tasks.builtin.livecodebench.index import Span, case_texts

MAX_PROBLEM_BYTES = 1024 * MIB
MAX_CASE_BYTES = 96 * MIB
MAX_CASES = 10_000

_PREAMBLE = re.compile(rb"(?:\x80[\x02-\x05])?(?:\x95.{8})?", re.S)
_LENGTH_BYTES = {pickle.SHORT_BINUNICODE: 1, pickle.BINUNICODE: 4, pickle.BINUNICODE8: 8}
_ENDING = re.compile(rb"(?:\x95.{8})?(?:\x94|q.)?\.", re.S)
_LONGEST_ENDING = 12
_NOT_ONE_STRING = "their pickle holds something other than one string, which Overt never loads"


@dataclass(frozen=True)
class ProblemCases:
    """A problem's public and then its private cases, each as an input and an expected output.

    Its `repr` enters a program's hash, so that leaves out where the file happens to be.
    """

    problem_id: str
    public: tuple[tuple[str, str], ...]
    sha256: str
    """Of the whole file."""
    span: Span
    path: Path = field(repr=False)

    def __iter__(self) -> Iterator[tuple[str, str]]:
        yield from self.public
        count = 0
        try:
            records = JsonRecords(self._json_pieces(), "their JSON", MAX_CASE_BYTES)
            if records.peek() != "[":
                raise ValueError("they are not a JSON list of tests")
            for count, (_, case) in enumerate(records, 1):
                if count > MAX_CASES:
                    raise ValueError(f"there are more than {MAX_CASES:,} of them")
                yield case_texts(case)
            if not count and not self.public:
                raise ValueError("the problem has no test at all")
        except OSError as error:
            raise MachineError(
                f"cannot read {self.path} on {socket.gethostname()}: {error.strerror}",
                "keep the file there during the run; on a cluster every worker needs it at that "
                "path, or else pass --generation_only and score where the file is",
            ) from None
        except (InputError, ValueError, zlib.error) as error:
            why = error.message if isinstance(error, InputError) else error
            raise InputError(
                f"the private tests of {self.problem_id} in {self.path} are refused: {why}",
                "copy the file again from the Hub",
            ) from None

    def _json_pieces(self) -> Iterator[str]:
        # Check the whole text first, so that a changed file is not taken for a malformed one.
        crc32 = 0
        for piece in self._stored_pieces():
            crc32 = zlib.crc32(piece, crc32)
        if crc32 != self.span.crc32:
            raise ValueError(f"the file on {socket.gethostname()} is not the one that was indexed")
        pieces = self._stored_pieces()
        first = next(pieces)
        text = _unescaped(chain([first], pieces))
        if first.lstrip().startswith(b"["):
            if self.span.length > MAX_PROBLEM_BYTES:
                raise _too_large_problem()
            return text
        return codecs.iterdecode(_pickled_string(_inflated(_from_base64(text))), "utf-8")

    def _stored_pieces(self) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            file.seek(self.span.offset)
            for start in range(0, self.span.length, MIB):
                yield file.read(min(MIB, self.span.length - start))


def _unescaped(pieces: Iterator[bytes]) -> Iterator[str]:
    """Decode the inside of a JSON string. A piece may end within an escape."""
    rest = ""
    for piece in codecs.iterdecode(pieces, "utf-8"):
        text = rest + piece
        # Cut before the last escapes, which may be unfinished or the first half of a pair.
        cut = len(text)
        while (last := text.rfind("\\", max(cut - 6, 0), cut)) >= 0:
            cut = last
        text, rest = text[:cut], text[cut:]
        if len(rest) > MAX_CASE_BYTES:
            raise ValueError(f"one of them is over the limit of {MAX_CASE_BYTES // MIB} MB")
        yield json.loads(f'"{text}"') if "\\" in text else text
    yield json.loads(f'"{rest}"')


def _from_base64(pieces: Iterator[str]) -> Iterator[bytes]:
    rest = ""
    for piece in pieces:
        text = rest + piece.replace("\n", "")
        cut = len(text) - len(text) % 4
        yield base64.b64decode(text[:cut], validate=True)
        rest = text[cut:]


def _inflated(pieces: Iterator[bytes]) -> Iterator[bytes]:
    inflater = zlib.decompressobj()
    for piece in pieces:
        while not inflater.eof and (output := inflater.decompress(piece, MIB)):
            yield output
            piece = inflater.unconsumed_tail
    if not inflater.eof:
        raise ValueError("they are cut short")


def _pickled_string(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """The UTF-8 bytes of the string that a pickle holds."""
    head = next(pieces, b"")
    start = next(_PREAMBLE.finditer(head)).end()
    if (width := _LENGTH_BYTES.get(head[start : start + 1])) is None:
        raise ValueError(_NOT_ONE_STRING)
    left = int.from_bytes(head[start + 1 :][:width], "little")
    if left > MAX_PROBLEM_BYTES:
        raise _too_large_problem()
    ending = b""
    for piece in chain([head[start + 1 + width :]], pieces):
        if len(ending := ending + piece[left:]) > _LONGEST_ENDING:
            break
        yield piece[:left]
        left = max(left - len(piece), 0)
    if not _ENDING.fullmatch(ending):
        raise ValueError(_NOT_ONE_STRING)


def _too_large_problem() -> ValueError:
    return ValueError(f"they expand to more than the limit of {MAX_PROBLEM_BYTES // MIB:,} MB")
