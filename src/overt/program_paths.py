"""Refuses the paths that a program's files cannot have, in a task's row and in the sandbox."""

from collections.abc import Collection
from pathlib import PurePosixPath

from overt.errors import InputError

FILES_FORM = 'map each relative path to its text, as in {"helpers/io.py": "import json"}'

_RESERVED = {
    "solution.py": "would replace the answer",
    "solution/__init__.py": "would be imported in place of the answer",
    "test_program.py": "would replace the tests",
    "__init__.py": "would make the program's folder a package",
}
_NAME_BYTES, _PATH_BYTES = 255, 1024


def check_paths(paths: Collection[str]) -> None:
    """Raise an `InputError` unless each path names a file of its own in the program's folder."""
    folders = {str(folder) for path in paths for folder in PurePosixPath(path).parents}
    for path in paths:
        if fault := _fault_of(path, folders):
            raise InputError(
                f"the file {path!r:.80} {fault}", f"give it another path; {FILES_FORM}"
            )
    if len(set(map(PurePosixPath, paths))) < len(paths):
        raise InputError("two files have the same path", "keep one of them")


def _fault_of(text: str, folders: set[str]) -> str | None:
    path = PurePosixPath(text)
    if path.is_absolute() or ".." in path.parts:
        return "would leave the program's folder"
    if "\\" in text:
        return "has a backslash, but folders are separated by /"
    if not text.isprintable():
        return "has a character that cannot be printed"
    if not path.parts or text.endswith("/") or str(path) in folders:
        return "is a folder"
    if len(text.encode()) > _PATH_BYTES or any(len(p.encode()) > _NAME_BYTES for p in path.parts):
        return "has too long a name"
    return _RESERVED.get(str(path)) or _RESERVED.get(path.parts[0])
