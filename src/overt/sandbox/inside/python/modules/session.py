"""Runs pytest in a program's folder, with its configuration and its conftest.py files."""
# Importing pathlib would make every fork slower.
# ruff: noqa: PTH120

import io
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from importlib import import_module
from typing import Any

from overt.sandbox.inside.messages import TESTS_FILE
from overt.sandbox.inside.python.ledger import Ledger
from overt.sandbox.inside.python.timer import Budget
from overt.sandbox.inside.python.with_pytest import SKIPS, counting_plugin, name_of, require_results

_CONFIG_FILES = {
    **dict.fromkeys(("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini"), ""),
    "pyproject.toml": "[tool.pytest",
    "tox.ini": "[pytest]",
    "setup.cfg": "[tool:pytest]",
}
"""In pytest's order, each with the section that it needs. Left to search, pytest would go on
into the folders above."""
_OPTIONS = ("--rootdir=.", "--confcutdir=.", "--assert=plain", "--capture=no", "-pno:xdist")
_NO_TESTS_STATUS = 5


class PytestSession:
    """One run of pytest over `files`, which are given by their whole paths, and the tests' file."""

    def __init__(
        self, ledger: Ledger, budget: Budget, folder: str, files: Mapping[str, str]
    ) -> None:
        self._ledger, self._budget, self._folder, self._files = ledger, budget, folder, files
        self._raised: BaseException | None = None
        """What the latest import raised. pytest reports that only as text."""
        self._names: list[str] | None = None

    @contextmanager
    def importing(self) -> Iterator[None]:
        """Watch the import of one of the program's modules."""
        try:
            yield
        except BaseException as error:
            self._raised = error
            raise
        self._raised = None

    def run(
        self, with_tests: bool, tried_answer: Callable[[], bool], require_answer: Callable[[], None]
    ) -> None:
        """Run and count the tests. Until the answer is imported, it is not to blame for a fault."""
        ledger, complaints = self._ledger, io.StringIO()
        self._tried_answer = tried_answer
        with ExitStack() as uncharged, ExitStack() as muted:
            uncharged.enter_context(self._budget)
            # pytest's reporter keeps the stream that it finds at its start.
            muted.enter_context(redirect_stdout(io.StringIO()))
            muted.enter_context(redirect_stderr(complaints))
            plugins = [self._plugin(with_tests, muted.close, uncharged.close)]
            status = import_module("_pytest.config").main(
                ["-c", self._config_file(), *_OPTIONS], [*plugins, counting_plugin(ledger)]
            )
        require_answer()
        if self._names is None:
            self._fail_collection(f"pytest could not start: {complaints.getvalue().strip()[-500:]}")
            return
        require_results(ledger, self._names)
        if status not in (0, _NO_TESTS_STATUS):
            ledger.conclude("failed", f"pytest ended with status {int(status)}")
        elif ledger.results and not ledger.passed:
            self._blame("every test was skipped")
        elif not ledger.passed:
            ledger.conclude("no tests", "pytest found no test")

    def _config_file(self) -> str:
        for name, section in _CONFIG_FILES.items():
            text = self._files.get(f"{self._folder}/{name}")
            if text is not None and section in text:
                return name
        return os.devnull

    def _blame(self, detail: str) -> None:
        self._ledger.conclude("error" if self._tried_answer() else "no tests", detail)

    def _fail_collection(self, detail: str) -> None:
        if self._raised is None:
            self._blame(detail)
        elif isinstance(self._raised, SyntaxError) and not self._tried_answer():
            self._blame(f"a file is not valid Python: {self._raised}")
        else:
            self._ledger.fail(self._raised)

    def _plugin(
        self, with_tests: bool, started: Callable[[], None], collected: Callable[[], None]
    ) -> Any:
        pytest: Any = import_module("pytest")
        run, ledger, tests = self, self._ledger, f"{self._folder}/{TESTS_FILE}"
        given = {*self._files, *([tests] if with_tests else [])}
        while folders := {os.path.dirname(path) for path in given} - given:
            given |= folders

        class Plugin:
            def pytest_sessionstart(self, session: Any) -> None:
                """Collect the tests' own file, even if the configuration would leave it out."""
                started()
                config = session.config
                config.addinivalue_line("python_files", TESTS_FILE)
                roots = {os.path.realpath(argument) for argument in config.args}
                if with_tests and roots.isdisjoint([run._folder, tests]):
                    config.args.append(tests)

            @pytest.hookimpl(tryfirst=True)  # type: ignore[untyped-decorator]
            def pytest_ignore_collect(self, collection_path: Any) -> bool | None:
                """Leave out the files that the code has made."""
                return str(collection_path) not in given or None

            @pytest.hookimpl(tryfirst=True)  # type: ignore[untyped-decorator]
            def pytest_pycollect_makeitem(self, collector: Any, obj: Any) -> list[Any] | None:
                """Leave out the code's own tests."""
                is_test = isinstance(collector, pytest.Module) and callable(obj)
                return [] if is_test and getattr(obj, "__module__", "") == "solution" else None

            def pytest_collectreport(self, report: Any) -> None:
                if report.failed:
                    run._fail_collection(f"pytest cannot collect the tests: {report.longrepr}")
                elif report.skipped:
                    ledger.expect("skipped files", ledger.expected.get("skipped files", 0) + 1)
                    is_skip = type(run._raised).__name__ in SKIPS
                    ledger.record_skip(report.nodeid, run._raised if is_skip else None, None)
                run._raised = None

            @pytest.hookimpl(tryfirst=True)  # type: ignore[untyped-decorator]
            def pytest_runtestloop(self, session: Any) -> None:
                run._names = list(map(name_of, session.items))
                ledger.expect("collected", len(run._names))
                if with_tests:
                    ledger.expect("named", 0)
                collected()

        return Plugin()
