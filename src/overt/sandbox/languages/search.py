"""Find a language's tools and libraries on this machine. No generated code runs here."""

import glob
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from overt.errors import MachineError
from overt.sandbox.languages.row import Language

_TIMEOUT_SECONDS = 120
_SYSTEM_PATH = ("/usr/bin", "/bin")


@dataclass(frozen=True)
class Installation:
    """Where a language's toolchain is, and what confined commands need to use it."""

    tools: Mapping[str, str]
    version: str
    """The tools' versions, and whatever the user's environment adds to the toolchain."""
    library: str
    env: Mapping[str, str]
    readable: tuple[str, ...]


def find_installation(name: str, language: Language) -> Installation:
    """Raises MachineError, with the install hint, if a part is missing or does not start."""
    tools = {tool: _which(tool, name, language) for tool in language.tools}
    if language.locate:
        tools |= _behind_shims(Path(_ask(language.locate, tools, language)), language)
    library, is_users = _find_library(name, language)
    inherited = {key: os.environ[key] for key in language.inherit if os.environ.get(key)}
    readable = [
        *(path for tool in tools.values() for path in _needed_by(Path(tool))),
        *(path for pattern in language.readable for path in glob.glob(pattern)),  # noqa: PTH207
        *(path for value in inherited.values() for path in _folders_in(value)),
        *([str(library.parent if library.is_dir() else library)] if library else []),
    ]
    path = [*(str(Path(tool).parent) for tool in tools.values()), *_SYSTEM_PATH]
    facts = [*_versions(tools, language), *(f"{key}={text}" for key, text in inherited.items())]
    if is_users:
        facts.append(f"{library} from OVERT_LIBRARY_PATH")
    return Installation(
        tools=tools,
        version=", ".join(facts),
        library=str(library or ""),
        env={"PATH": os.pathsep.join(dict.fromkeys(path)), "LANG": "C.UTF-8", **inherited},
        readable=tuple(dict.fromkeys(readable)),
    )


def _which(tool: str, name: str, language: Language) -> str:
    path = shutil.which(tool)
    if path is None:
        raise MachineError(f"{name} needs {tool}, which is not on the PATH", language.install)
    # A tool may act on the name that it is called by, so only its folder is resolved.
    return str(Path(path).parent.resolve() / tool)


def _behind_shims(located: Path, language: Language) -> dict[str, str]:
    """The real tools behind a version manager's shims, which need the unreadable home folder."""
    folders = (located / "bin", located, located.parent)
    return {
        tool: str(folder / tool)
        for folder in reversed(folders)
        for tool in language.tools
        if located.is_absolute() and (folder / tool).is_file()
    }


def _ask(command: str, tools: Mapping[str, str], language: Language) -> str:
    """Run `command` unconfined, and return what it prints."""
    tool, *arguments = command.split()
    try:
        answer = subprocess.run(
            [tools[tool], *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise MachineError(f"{tools[tool]} does not run: {error}", language.install) from None
    output = answer.stdout.strip() or answer.stderr.strip()
    if answer.returncode or not output:
        raise MachineError(
            f"{tools[tool]} does not work: `{command}` exits with {answer.returncode} and prints "
            f"{output[-300:] or 'nothing'}",
            f"repair it, or take it off the PATH and install another: {language.install}",
        )
    return output


def _versions(tools: Mapping[str, str], language: Language) -> Iterator[str]:
    for command in language.versions or [f"{language.tools[0]} --version"]:
        output = _ask(command, tools, language)
        number = re.search(r"\d+(\.\d+)+", output)
        yield f"{command.split()[0]} {number[0] if number else output.splitlines()[0]}"


def _find_library(name: str, language: Language) -> tuple[Path | None, bool]:
    """The language's library, and whether it was found through OVERT_LIBRARY_PATH."""
    if language.library is None:
        return None, False
    own = [*filter(None, os.environ.get("OVERT_LIBRARY_PATH", "").split(os.pathsep))]
    folders = [*own, *language.library.folders]
    for folder in folders:
        if paths := sorted(Path(folder).glob(language.library.pattern)):
            return paths[-1].resolve(), folder in own
    raise MachineError(
        f"{name} needs {language.library.pattern}, which is in none of {', '.join(folders)}",
        f"{language.install}; or put its folder in OVERT_LIBRARY_PATH",
    )


def _needed_by(tool: Path) -> Iterator[str]:
    """The paths that `tool` must read: its installation, but none of the user's own files."""
    home = Path.home().resolve()
    for path in (tool, tool.resolve()):
        root = path.parent.parent
        yield str(path)
        if path.parent.name != "bin" or root in (Path("/"), Path("/usr"), Path("/usr/local")):
            continue
        if root in (home, home / ".local", *home.parents):
            yield from (str(part) for part in (root / "lib", root / "libexec") if part.is_dir())
        else:
            # Dotfiles and Cargo's credentials may hold secrets.
            for part in root.iterdir():
                if part.exists() and not part.name.startswith((".", "credentials")):
                    yield str(part)


def _folders_in(search_path: str) -> Iterator[str]:
    """The folders of a list such as `/a:/b`, or Lua's `/a/?.lua;;`."""
    for entry in re.split("[:;]", search_path):
        folder = Path(entry.partition("?")[0])
        if folder.is_absolute() and folder.is_dir():
            yield str(folder)
