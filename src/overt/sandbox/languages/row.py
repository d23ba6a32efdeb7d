"""`Language`, one row of the language table, and the types of its fields."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

AddSentinel: TypeAlias = Callable[[str, str], str]
"""Takes tests and a sentinel text. Returns tests that print the sentinel once all have passed."""


@dataclass(frozen=True)
class Library:
    """A file or folder that a language needs beside its tools. Commands call it `{library}`."""

    pattern: str
    """A glob, tried in the folders of OVERT_LIBRARY_PATH and then in `folders`."""
    folders: tuple[str, ...]


@dataclass(frozen=True)
class BuildCache:
    """Work that every build would repeat. Commands read the result from `{cache}`.

    `command` runs once, confined, beside `files`. It leaves the result in `{folder}/cache`, which
    is what `{cache}` means until then.
    """

    files: Mapping[str, str]
    command: str


@dataclass(frozen=True)
class Language:
    """How to build and run one source file, and how to know that its tests finished.

    Commands are split at spaces. They and `env` may name `{tool}` (the first of `tools`), `{file}`,
    `{folder}`, `{cache}`, `{library}` and `{memory_mb}`.
    """

    tools: tuple[str, ...]
    """Programs that must be on the PATH."""
    install: str
    file: str
    add_sentinel: AddSentinel
    failure: str
    """A pattern for the output of a failed assertion. Its last line is `exit status N`."""
    probe: tuple[str, str]
    """Code and tests that pass when ANSWER is replaced by 1, and fail when by 2."""
    versions: tuple[str, ...] = ()
    """Commands that print the versions to record. By default, the first tool with `--version`."""
    build: str | None = None
    run: str = "{tool} {file}"
    syntax: str | None = None
    """For a language with no build step, a pattern for the output of a syntax error."""
    prepare: Callable[[str], str] = str
    """Changes the candidate's code to suit the build, but not its meaning."""
    files: Mapping[str, str] = field(default_factory=dict)
    """Written beside the source file."""
    env: Mapping[str, str] = field(default_factory=dict)
    inherit: tuple[str, ...] = ()
    """Variables that list the user's library folders; they are passed on and made readable."""
    readable: tuple[str, ...] = ()
    """Globs of system files outside /usr that the tools read."""
    locate: str | None = None
    """A command that prints the real tool, or its root, when a version manager's shim runs it."""
    library: Library | None = None
    cache: BuildCache | None = None


def after(statement: str) -> AddSentinel:
    """Append `statement`, which prints `%s`. This suits tests that stop at the first failure."""
    return lambda tests, sentinel: f"{tests}\n{statement % sentinel}\n"


def before(closer: str, statement: str, depth: int = 1) -> AddSentinel:
    """Insert `statement` before the `depth`-th last `closer`, for tests inside a function."""

    def add_sentinel(tests: str, sentinel: str) -> str:
        head, *closing = tests.rsplit(closer, depth)
        return closer.join([f"{head}\n{statement % sentinel}\n", *closing])

    return add_sentinel
