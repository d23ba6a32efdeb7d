"""Checks the files that a user's row puts beside the answer."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any, TypeAlias

from overt.errors import InputError
from overt.program_paths import FILES_FORM, check_paths

Files: TypeAlias = tuple[tuple[str, str], ...]

_TEST_FILE = re.compile(r"(?:.*/)?(?:test_[^/]*|[^/]*_test)\.py")


def read_files(value: Any) -> Files:
    """Return the paths and texts in order. Arrow gives a row the paths of all others, as None."""
    if isinstance(value, list) and all(type(pair) is tuple and len(pair) == 2 for pair in value):
        value = dict(value)  # Parquet's type for a mapping.
    if not isinstance(value, Mapping):
        raise InputError("files is not a mapping of paths to text", FILES_FORM)
    files = {path: text for path, text in value.items() if text is not None}
    for path, text in files.items():
        if not (isinstance(path, str) and isinstance(text, str)):
            raise InputError(f"the file {path!r:.80} is not given as text", FILES_FORM)
    check_paths(files)
    return tuple(sorted((str(PurePosixPath(path)), text) for path, text in files.items()))


def is_test_file(path: str) -> bool:
    """Whether pytest looks for tests in the file."""
    return bool(_TEST_FILE.fullmatch(path))


def is_for_pytest(path: str) -> bool:
    return is_test_file(path) or PurePosixPath(path).name == "conftest.py"


def is_hidden(path: str) -> bool:
    """Whether the file belongs to the tests, so that a model must learn nothing from it."""
    return is_for_pytest(path) or not {"test", "tests"}.isdisjoint(PurePosixPath(path).parts)
