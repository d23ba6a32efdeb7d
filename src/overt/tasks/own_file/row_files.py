"""Checks the files that a user's row puts beside the answer."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any, TypeAlias

from overt.errors import InputError

Files: TypeAlias = tuple[tuple[str, str], ...]

_FORM = 'write files as {"helpers.py": "its text", "data/cases.json": "..."}'
_TAKEN = {"solution.py": "the answer", "test_program.py": "the row's test"}
_TEST_FILE = re.compile(r"(?:.*/)?(?:test_[^/]*|[^/]*_test)\.py")


def read_files(value: Any) -> Files:
    """Return the paths and texts in order. Arrow gives a row the paths of all others, as None."""
    if isinstance(value, list) and all(type(pair) is tuple and len(pair) == 2 for pair in value):
        value = dict(value)  # Parquet's type for a mapping.
    if not isinstance(value, Mapping):
        raise InputError("files is not a mapping of paths to text", _FORM)
    files: dict[PurePosixPath, str] = {}
    for written, text in value.items():
        if text is None:
            continue
        if not (isinstance(written, str) and isinstance(text, str)):
            raise InputError(f"the file {written!r:.80} is not given as text", _FORM)
        path = PurePosixPath(written)
        if (
            path.is_absolute()
            or ".." in path.parts
            or not path.parts
            or re.search(r"[\\\0]", written)
        ):
            raise InputError(
                f"the path {written!r:.80} of files is not inside the program's folder",
                "write a relative path with / between its parts, and no ..",
            )
        if path.parts[0] in _TAKEN:
            raise InputError(
                f"files has {path.parts[0]}, which is where {_TAKEN[path.parts[0]]} goes",
                "rename it; a solution goes in canonical_solution, and a stub in prompt",
            )
        if files.setdefault(path, text) != text:
            raise InputError(f"files has {path} twice", "remove one")
    if both := files.keys() & {folder for path in files for folder in path.parents}:
        raise InputError(f"files has {min(both)} both as a file and as a folder", "rename one")
    return tuple(sorted((str(path), text) for path, text in files.items()))


def is_test_file(path: str) -> bool:
    """Whether pytest looks for tests in the file."""
    return bool(_TEST_FILE.fullmatch(path))


def is_for_pytest(path: str) -> bool:
    return is_test_file(path) or PurePosixPath(path).name == "conftest.py"


def is_hidden(path: str) -> bool:
    """Whether the file belongs to the tests, so that a model must learn nothing from it."""
    return is_for_pytest(path) or not {"test", "tests"}.isdisjoint(PurePosixPath(path).parts)
