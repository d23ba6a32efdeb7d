"""Build and run a program in any language but Python, and give its verdict.

A program passes if it exits with 0 and has printed the sentinel, a random text that only the end of
its tests prints. The compiler has its own limits, and its time is not charged to the program.
"""

import hashlib
import logging
import re
import secrets
import shutil
import tempfile
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TypeAlias

import filelock
import platformdirs

from overt.errors import InputError, MachineError
from overt.records import Outcome, Program, Status
from overt.sandbox.inside.messages import ProcessResult, ResourceLimits
from overt.sandbox.languages import LANGUAGES, require_known
from overt.sandbox.languages.row import BuildCache
from overt.sandbox.languages.search import Installation, find_installation
from overt.sandbox.worker import WorkFolder

logger = logging.getLogger(__name__)

MakeFolder: TypeAlias = Callable[[], AbstractContextManager[WorkFolder]]

BUILD_LIMITS = ResourceLimits(cpu_seconds=120, memory_mb=4096, file_mb=256)
_CACHE_LIMITS = ResourceLimits(cpu_seconds=900, memory_mb=8192, file_mb=512)
_PROBE_LIMITS = ResourceLimits(cpu_seconds=60, memory_mb=4096)
_KEPT_CHARACTERS = 2000
_OUT_OF_MEMORY = re.compile(
    r"bad_alloc|OutOfMemory|out of memory|memory allocation of|cannot allocate|not enough memory"
    r"|Allowed memory size|NoMemoryError",
    re.IGNORECASE,
)


class Toolchain:
    """One row of the language table, found on this machine, with its cache built, and checked."""

    def __init__(self, name: str, make_folder: MakeFolder) -> None:
        require_known(name)
        self.name = name
        self.language = LANGUAGES[name]
        self.installation = find_installation(name, self.language)
        self._make_folder = make_folder
        self._enough: set[ResourceLimits] = set()
        self._cache: Path | None = None
        if cache := self.language.cache:
            self._cache = cached(cache, self.installation, lambda to: self._fill(cache, to))
        self.check()

    def check(self) -> None:
        """Raise unless the toolchain tells a right answer from a wrong one."""
        for answer, expected, kind in (("1", "passed", "right"), ("2", "failed", "wrong")):
            outcome = self._probe(answer, _PROBE_LIMITS)
            if outcome.status != expected:
                problem = f"a program known to be {kind} gets the status {outcome.status}"
                raise self._broken(problem, outcome.output)

    def run(self, program: Program, limits: ResourceLimits) -> Outcome:
        """Run the program. If the compiler crashes, check the toolchain and try once more."""
        outcome, suspect = self._attempt(program, limits)
        if suspect:
            self.check()
            outcome, _ = self._attempt(program, limits)
        if outcome.status in ("timeout", "memory"):
            self._check_limits(limits)
        return outcome

    def _probe(self, answer: str, limits: ResourceLimits) -> Outcome:
        code, tests = self.language.probe
        return self._attempt(Program(code.replace("ANSWER", answer), tests), limits)[0]

    def _check_limits(self, limits: ResourceLimits) -> None:
        """Raise if even a trivial program exceeds `limits`, as every sample would then fail."""
        if limits not in self._enough and (trial := self._probe("1", limits)).status != "passed":
            raise InputError(
                f"{self.name} cannot run even an empty program in {limits.cpu_seconds:g} s and "
                f"{limits.memory_mb} MB: its status is {trial.status}",
                "raise --timeout or --memory_mb",
            )
        self._enough.add(limits)

    def _attempt(self, program: Program, limits: ResourceLimits) -> tuple[Outcome, bool]:
        """The outcome, and whether the compiler stopped for a reason other than an error."""
        language = self.language
        # The source has the line breaks as escapes, so output that quotes the source cannot match.
        first, second = secrets.token_hex(8), secrets.token_hex(8)
        sentinel = f"\n{first}\n{second}\n"
        # Either line will do: a full buffer can split the text, and the other stream come between.
        lines = (f"\n{first}\n", f"\n{second}\n")
        tests = language.add_sentinel(program.tests, sentinel.replace("\n", "\\n"))
        parts = filter(None, (language.prepare(program.code), program.setup, tests))
        with self._make_folder() as folder:
            _write(folder, {**language.files, language.file: "\n".join(parts)})
            if language.build:
                built = self._command(folder, language.build, BUILD_LIMITS)
                if built.returncode or built.exceeded:
                    return _build_failure(built)
            result = self._command(folder, language.run, limits, lines)
        output = result.output.replace(sentinel, "")
        status = self._status(result)
        return Outcome(status, _describe(status, result, output), result.cpu_seconds), False

    def _status(self, result: ProcessResult) -> Status:
        if result.exceeded:
            return result.exceeded
        if result.returncode == 0:
            return "passed" if result.saw_sentinel else "exited"
        ending = f"{result.output}\nexit status {result.returncode}"
        if self.language.syntax and re.search(self.language.syntax, ending):
            return "syntax"
        if _OUT_OF_MEMORY.search(ending):
            return "memory"
        return "failed" if re.search(self.language.failure, ending) else "error"

    def _command(
        self,
        folder: WorkFolder,
        command: str,
        limits: ResourceLimits,
        sentinels: tuple[str, ...] = (),
        trusted: bool = False,
    ) -> ProcessResult:
        installed = self.installation
        values = {
            "tool": self.language.tools[0],
            "file": self.language.file,
            "folder": folder.inside,
            "cache": self._cache or f"{folder.inside}/cache",
            "library": installed.library,
            "memory_mb": limits.memory_mb,
        }
        tool, *arguments = (word.format_map(values) for word in command.split())
        variables = {key: text.format_map(values) for key, text in self.language.env.items()}
        return folder.run(
            [installed.tools.get(tool, tool), *arguments],
            limits,
            env={**installed.env, **variables},
            readable=[*installed.readable, *([str(self._cache)] if self._cache else [])],
            sentinels=sentinels,
            trusted=trusted,
        )

    def _fill(self, cache: BuildCache, target: Path) -> None:
        logger.info("building a cache for %s; this happens once", self.name)
        with self._make_folder() as folder:
            (folder.path / "cache").mkdir()
            _write(folder, cache.files)
            result = self._command(folder, cache.command, _CACHE_LIMITS, trusted=True)
            if result.returncode or result.exceeded:
                raise self._broken("its cache does not build", f"{result.reason}\n{result.output}")
            shutil.copytree(folder.path / "cache", target, copy_function=shutil.copyfile)

    def _broken(self, problem: str, output: str) -> MachineError:
        shown = "".join(f"\n    {line}" for line in output.strip().splitlines()[:12])
        damaged = f"; if that is done, delete {self._cache}" if self._cache else ""
        return MachineError(
            f"the {self.name} toolchain ({self.installation.version}) does not work: "
            f"{problem}{shown}",
            self.language.install + damaged,
        )


def _write(folder: WorkFolder, files: Mapping[str, str]) -> None:
    try:
        for name, text in files.items():
            path = folder.path / name
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(text.encode(errors="replace"))
    except OSError as error:
        raise MachineError(
            f"cannot write a program's files: {error}", "free some memory and disk space"
        ) from None


def _build_failure(built: ProcessResult) -> tuple[Outcome, bool]:
    """The outcome, with the compiler's first messages, and whether it crashed or was stopped."""
    output = f"the compiler was stopped: {built.reason}" if built.exceeded else built.output
    crashed = built.returncode < 0 or not output or "No space left on device" in output
    return Outcome("syntax", output[:_KEPT_CHARACTERS]), bool(built.exceeded) or crashed


def _describe(status: Status, result: ProcessResult, output: str) -> str:
    """The end of the output, followed by why the program ended if it did not pass."""
    output = output.strip()[-_KEPT_CHARACTERS:]
    if status == "exited":
        reason = "the program exited before its tests had finished"
    elif result.returncode < 0 and not result.exceeded:
        reason = f"killed by signal {-result.returncode}"
    elif result.returncode and not result.exceeded:
        reason = f"exit status {result.returncode}"
    else:
        reason = result.reason
    return f"{output}\n{reason}".strip()


def cached(cache: BuildCache, installation: Installation, build: Callable[[Path], None]) -> Path:
    """The folder for `cache`, which programs can only read. `build(path)` creates it once."""
    root = (platformdirs.user_cache_path("overt") / "toolchains").resolve()
    target = root / _cache_key(cache, installation)
    try:
        if not target.is_dir():
            root.mkdir(parents=True, exist_ok=True)
            with (
                filelock.FileLock(f"{target}.lock"),
                tempfile.TemporaryDirectory(dir=root, ignore_cleanup_errors=True) as scratch,
            ):
                if not target.is_dir():  # Another process may have built it meanwhile.
                    build(Path(scratch, "cache"))
                    Path(scratch, "cache").rename(target)
    except OSError as error:
        raise MachineError(
            f"cannot write a build cache in {root}: {error}",
            "make room there, or set XDG_CACHE_HOME to a folder that you can write",
        ) from None
    return target


def _cache_key(cache: BuildCache, installation: Installation) -> str:
    """Changes with the recipe, and with any upgrade of the tools or the crates."""
    paths = [*map(Path, installation.tools.values())]
    if installation.library and (crate := Path(installation.library)).is_dir():
        paths += sorted(crate.parent.iterdir())  # A build also reads the crates beside it.
    modified = [(str(path), path.stat().st_mtime_ns) for path in paths if path.exists()]
    facts = repr((cache, modified, installation.version, installation.library))
    return f"{next(iter(installation.tools))}-{hashlib.sha256(facts.encode()).hexdigest()[:16]}"
