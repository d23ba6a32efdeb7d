"""Runs the code as `solution.py`, beside its tests and the program's other files."""
# Importing pathlib would make every fork slower.
# ruff: noqa: PTH108

import builtins
import os
import re
import sys
from contextlib import suppress
from importlib import import_module
from types import CodeType, ModuleType
from typing import Any

from overt.sandbox.inside.messages import ANSWER_FILE, TESTS_FILE
from overt.sandbox.inside.python import guards
from overt.sandbox.inside.python.failure_text import Source, Sources
from overt.sandbox.inside.python.modules import folder, reading
from overt.sandbox.inside.python.modules.session import PytestSession
from overt.sandbox.inside.python.shared import SharedRun, parse, source_of

_INDIRECT = {"eval", "exec", "globals"}
"""Tests that use these may reach any name of the code without spelling it."""


class ModuleRun(SharedRun):
    """One program whose code is imported when its tests ask for it, as under pytest."""

    def _lay_out(self) -> tuple[Sources, ModuleType]:
        job, self._folder = self._job, os.path.realpath(self._path.rpartition("/")[0])
        self._path = self._names["__file__"] = f"{self._folder}/{TESTS_FILE}"
        self._files = {os.path.normpath(f"{self._folder}/{p}"): text for p, text in job.files}
        code = source_of(job.code, f"{self._folder}/{ANSWER_FILE}")
        answer = ModuleType("solution")
        answer.__file__ = code.file
        self._modules = {
            path: source_of(text.removeprefix("\ufeff"), path)
            for path, text in self._files.items()
            if path.endswith(".py")
        }
        setup, tests = source_of(job.setup, "<setup>"), source_of(job.tests, self._path)
        return Sources(code, setup, tests, tuple(self._modules.values())), answer

    def _run(self) -> None:
        job, tests = self._job, self.sources.tests
        self._tried_answer = self._has_answer = False
        self._answer_error: BaseException | None = None
        with self._budget:
            has_test_files = any(reading.TEST_FILE.fullmatch(path) for path in self._files)
            for_pytest = bool(job.files) and reading.is_for_pytest(tests.text, has_test_files)
            self._tests_tree = reading.as_imported(parse(tests)) if for_pytest else parse(tests)
            suite = self._prepare(self._tests_tree)
            self._fill_folder()
            self._session = PytestSession(self, self._budget, self._folder, self._files)
            if for_pytest or has_test_files:
                import_module("pytest")  # Before any of the files can hide a module that it needs.
            sys.path.insert(0, self._folder)
        if not self._compile_code():
            return
        if not for_pytest:
            suite.run(self._start_tests(self._names), self._of_code, job.entry_point)
        if for_pytest or has_test_files:
            self._session.run(for_pytest, lambda: self._tried_answer, self._require_answer)
        self._require_answer()
        with suppress(OSError):
            os.unlink(self.sources.code.file)

    def _main_of_children(self) -> list[CodeType]:
        """A child imports the answer from its file, and under pytest the tests too."""
        is_main = self._names is vars(self._module)
        return super()._main_of_children()[-1:] if is_main else []

    def _fill_folder(self) -> None:
        job, code = self._job, self.sources.code
        for path, text in {**self._files, code.file: job.code, self._path: job.tests}.items():
            folder.write(path, text.encode(errors="replace"))
        sys.argv[0] = ANSWER_FILE if job.script else TESTS_FILE
        del sys.modules["candidate"]
        self._patched = {*guards.changed_by(self._tests_tree), *guards.changed_by(self._setup_tree)}
        for source in self.sources.files:
            with suppress(SyntaxError, ValueError):  # It may be data that nothing imports.
                self._patched.update(guards.changed_by(parse(source)))
        self._loose |= self._patched & vars(builtins).keys()
        vars(builtins)[guards.BUILTINS] = self._builtins
        paths = {*self._modules, code.file, self._path}
        folder.FolderImporter(paths, self._create, self._execute).install()

    def _create(self, path: str) -> ModuleType | None:
        """Give the first import of the answer the module in which the setup runs."""
        return self._answer if path == self.sources.code.file and not self._tried_answer else None

    def _execute(self, path: str, module: ModuleType) -> None:
        with self._session.importing(), self._budget.charged():
            if path == self.sources.code.file:
                self._import_answer(vars(module))
                return
            names, own = vars(module), set(vars(module))
            source = self._modules.get(path, self.sources.tests)
            exec(self._start_tests(names) if path == self._path else self._file_code(source), names)
            if reading.TEST_FILE.fullmatch(path) or path.endswith("/conftest.py"):
                self._drop_names_of_code(names, own, source.text)

    def _import_answer(self, names: dict[str, Any]) -> None:
        self._set_up()
        self._tried_answer = True
        names.update(self._of_setup | names)
        try:
            with folder.restoring([*self._files, self._path, self.sources.code.file]):
                self._load_code(names)
        except BaseException as error:
            self._answer_error = error
            raise
        self._has_answer = True
        if not self._has_entry_point(names):
            self.leave()

    def _require_answer(self) -> None:
        """Fail an answer that could not be imported, even if the tests then skipped themselves."""
        if self._answer_error and not self._has_answer:
            self.fail(self._answer_error)

    def _set_up(self) -> None:
        if not self._of_setup:
            with self._budget:
                setup_code = self._setup_code()
            self._run_setup(setup_code)

    def _start_tests(self, names: dict[str, Any]) -> CodeType:
        """Give the tests' module what it uses without an import, and return its code."""
        self._set_up()
        self._names, entry_point, text = names, self._job.entry_point, self.sources.tests.text
        with self._budget:
            free = reading.free_names(text)
            has_stars = reading.star_imports(self._tests_tree)
        given = {*self._known, *self._of_setup, *names} - {entry_point, *_INDIRECT}
        # A script that never names the answer's module expects the code to have run.
        is_plain_script = names is vars(self._module) and "solution" not in text
        needs_code = free - given or is_plain_script or re.search(r"(?m)^def check\(", text)
        names.update({n: v for n, v in self._of_setup.items() if not n.startswith("__")})
        if needs_code and not self._job.script:
            import_module("solution")
            names.update({n: v for n, v in self._of_code.items() if n not in given})
        # Read from the table, a name follows the code's later assignments, as in one script.
        followed = set() if has_stars else (free - given) & self._of_code.keys()
        return self._tests_code(self._tests_tree, followed)

    def _file_code(self, source: Source) -> CodeType:
        with self._budget:
            tree = parse(source)
            loose = {*self._patched, *guards.bound_in(tree.body), "super", self._job.entry_point}
            trusted = {name for name in self._builtins if name[0] != "_"} - loose
            if reading.star_imports(tree) - {"solution"}:  # Any built-in may be rightly replaced.
                trusted.clear()
            return self._guarded(tree, source.file, trusted, table=guards.BUILTINS)

    def _drop_names_of_code(self, names: dict[str, Any], own: set[str], text: str) -> None:
        """Hide from pytest the marks, hooks and fixtures that came with a `*` from the code."""
        spelled = set(re.findall(r"\w+", text))
        for name in (names.keys() & self._of_code.keys()) - own:
            is_used = name in spelled and not re.match("pytest.", name)
            if names[name] is self._of_code[name] and not is_used:
                del names[name]

    def _is_a_library_of_the_tests(self, error: ModuleNotFoundError) -> bool:
        """Not so for one of the program's own files, which the code may have made unreachable."""
        is_own = reading.is_own_module(str(error.name), dict(self._job.files))
        return not is_own and super()._is_a_library_of_the_tests(error)
