"""Finds the files that a patch changes, and which of them are tests."""

import codecs
import re
from contextlib import suppress

_HEADERS = re.compile(
    r"^(?:diff --git (?P<both>.+)"
    r"|(?:rename from|rename to|copy to) (?P<moved>.+)"
    r"|--- (?P<old>.+)\n\+\+\+ (?P<new>.+)(?=\n@@ ))",
    re.M,
)
_TEST_FILE = re.compile(
    r"^(?:test|testing|spec)/|(?:^|/)(?:tests|__tests__|src/test)/"
    r"|(?:^|/)(?:test_[^/]*|tests)\.\w+$|(?:[._](?:test|spec)|Test)\.\w+$"
)


def touched_tests(patch: str, test_patch: str, gold_patch: str) -> tuple[str, ...]:
    """Return the files of `patch` that are tests, or that configure pytest.

    The test patch's files are known to be tests. Any other is known by its name, unless the gold
    patch changes it too.
    """
    tests, sources = changed_files(test_patch), changed_files(gold_patch)
    return tuple(
        path
        for path in sorted(changed_files(patch))
        if path in tests
        or path.rpartition("/")[2] == "conftest.py"
        or (path not in sources and _TEST_FILE.search(path))
    )


def changed_files(patch: str) -> set[str]:
    """Return the paths that `patch` adds, edits or deletes, and both ends of each rename."""
    paths = set()
    for header in _HEADERS.finditer(patch):
        if moved := header["moved"]:
            paths.add(_unquoted(moved))
        elif both := header["both"]:
            # Names may hold spaces. Two that differ are given again on the lines that follow.
            middle = len(both.rstrip("\r")) // 2
            if (path := _stripped(both[:middle])) == _stripped(both[middle + 1 :]):
                paths.add(path)
        else:
            names = (header[side].partition("\t")[0] for side in ("old", "new"))
            paths.update(_stripped(name) for name in names if name.strip() != "/dev/null")
    return paths


def _stripped(name: str) -> str:
    """Drop the first folder, as `git apply` and `patch -p1` do."""
    return _unquoted(name).split("/", 1)[-1]


def _unquoted(name: str) -> str:
    """Undo the quotes and C escapes with which git writes an unusual name."""
    name = name.rstrip("\r")
    if name.startswith('"') and name.endswith('"'):
        with suppress(ValueError):
            return codecs.escape_decode(name[1:-1].encode())[0].decode(errors="replace")
    return name
