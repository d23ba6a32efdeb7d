"""Refuses a program's files where the sandbox cannot honour them."""

from pathlib import PurePosixPath

from overt.errors import InputError
from overt.records import Program
from overt.sandbox.inside.messages import ANSWER_FILE, MB, TESTS_FILE, ResourceLimits

_FORM = 'map each path to its text, as in {"helpers/io.py": "import json"}'
_RESERVED = {
    ANSWER_FILE: "would replace the answer",
    "solution/__init__.py": "would be imported in place of the answer",
    TESTS_FILE: "would replace the tests",
    "__init__.py": "would make the program's folder a package",
}
_NAME_BYTES, _PATH_BYTES = 255, 1024
_MOST_MB = ResourceLimits._field_defaults["file_mb"]


def check_files(program: Program, isolation: str) -> None:
    """Raise an `InputError` unless the program's files can be written to its folder."""
    if program.files == ():
        return
    if not (isinstance(program.files, tuple) and all(map(_is_pair_of_texts, program.files))):
        raise InputError("files must be a mapping of text to text", _FORM)
    if program.language != "python":
        raise InputError(
            f"only Python programs can have files, and this one is in {program.language}",
            "put what the files hold into the tests",
        )
    paths = [path for path, _ in program.files]
    folders = {str(folder) for path in paths for folder in PurePosixPath(path).parents}
    for path in paths:
        if fault := _fault_of(path, folders):
            raise InputError(f"the file {path!r} {fault}", f"give it another path; {_FORM}")
    if len(set(map(PurePosixPath, paths))) < len(paths):
        raise InputError("two files have the same path", "keep one of them")
    if sum(len(text.encode(errors="replace")) for _, text in program.files) > _MOST_MB * MB:
        raise InputError(f"the files hold more than {_MOST_MB} MB", "make them smaller")
    if isolation != "shared":
        raise InputError(
            f"a program with files needs shared isolation, and isolation is {isolation}",
            'pass --isolation shared, or isolation="shared"; an answer can then read its tests',
        )


def _is_pair_of_texts(pair: object) -> bool:
    return isinstance(pair, tuple) and [isinstance(part, str) for part in pair] == [True, True]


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
