"""Refuses a program's files where the sandbox cannot honour them."""

from overt.errors import InputError
from overt.program_paths import FILES_FORM, check_paths
from overt.records import Program
from overt.sandbox.inside.messages import MB, ResourceLimits

_MOST_MB = ResourceLimits._field_defaults["file_mb"]


def check_files(program: Program, isolation: str) -> None:
    """Raise an `InputError` unless the program's files can be written to its folder."""
    if program.files == ():
        return
    if not (isinstance(program.files, tuple) and all(map(_is_pair_of_texts, program.files))):
        raise InputError("files must be a mapping of text to text", FILES_FORM)
    if program.language != "python":
        raise InputError(
            f"only Python programs can have files, and this one is in {program.language}",
            "put what the files hold into the tests",
        )
    check_paths([path for path, _ in program.files])
    if sum(len(text.encode(errors="replace")) for _, text in program.files) > _MOST_MB * MB:
        raise InputError(f"the files hold more than {_MOST_MB} MB", "make them smaller")
    if isolation != "shared":
        raise InputError(
            f"a program with files needs shared isolation, and isolation is {isolation}",
            'pass --isolation shared, or isolation="shared"; an answer can then read its tests',
        )


def _is_pair_of_texts(pair: object) -> bool:
    return isinstance(pair, tuple) and [isinstance(part, str) for part in pair] == [True, True]
