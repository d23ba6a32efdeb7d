"""Runs a script of tests, and then the tests that it defines and leaves to a framework."""

import re
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from types import CodeType, CoroutineType, FunctionType, ModuleType
from typing import Any

from overt.sandbox.inside.python import with_pytest, with_unittest
from overt.sandbox.inside.python.ledger import Ledger
from overt.sandbox.inside.python.outline import PYTEST_SETUP, Outline

_EXITING = r"(?i)exit|quit|\braise\b|unittest\.(main|TestProgram)|^main\((.*=.*)?\)"
_EXITING_ALIAS = re.compile(r"\b(?:(unittest)|main|_?exit) +as +(\w+)")
_ENDS_ALL = (SystemExit, KeyboardInterrupt, GeneratorExit, MemoryError)
_PYTEST_FEATURES = re.compile(r"fixture|\bmark\b|def (setup|teardown)_")
_NO_TESTS = "the tests ran no assert, no unittest method, no pytest function and no check"


class Suite:
    """One run of the tests in `module`. As a context manager, it is one test of a script."""

    def __init__(
        self,
        ledger: Ledger,
        module: ModuleType,
        outline: Outline,
        uncharged: AbstractContextManager[Any] | None = None,
    ) -> None:
        """`uncharged` keeps the start of a framework off the time limit."""
        self._ledger = ledger
        self._module = module
        self._outline = outline
        self._uncharged = uncharged or nullcontext()
        self._entered: set[str] = set()
        self._of_code: Mapping[str, Any] = {}
        self._ran_unittest = False
        ledger.expected.update(statements=outline.statements, named=outline.uncalled)
        ledger.count(0)

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> bool:
        """Count the test. After a failure the others may still run, to be counted too."""
        if error is None:
            self._ledger.count()
            return False
        if isinstance(error, _ENDS_ALL) or not self._ledger.can_go_on():
            return False
        self._ledger.fail(error)
        return not self._ledger.stops_at_failure

    def enter(self, name: str) -> None:
        self._entered.add(name)

    def checked(self, result: Any) -> None:
        result = _awaited(result)
        # NumPy's False is not Python's.
        if type(result).__name__ in ("bool", "bool_") and not result:
            raise AssertionError("check returned False")

    def doctested(self, result: Any) -> None:
        if result.failed or not result.attempted:
            raise AssertionError(f"{result.failed} of {result.attempted} doctest examples failed")

    def run(self, script: CodeType, of_code: Mapping[str, Any], entry_point: str | None) -> None:
        """Run all tests, and report any failure. `of_code` are the names that the code bound."""
        self._of_code = of_code
        names, outline, ledger = vars(self._module), self._outline, self._ledger
        if outline.named_tests:
            self._prepare_frameworks()
        try:
            exec(script, names)
        except SystemExit as stop:
            exiting = _exiting_statements(
                f"{ledger.sources.setup.text}\n{ledger.sources.tests.text}"
            )
            if not (ledger.can_go_on() and ledger.sources.asked_for(stop, exiting)):
                raise
            # unittest and pytest exit with 5 if they found no test, which is reported below.
            if stop.code not in (None, 0) and (ledger.results or not outline.promises_tests):
                ledger.conclude("failed", ledger.sources.describe(stop))
            elif stop.code not in (None, 0, 5):
                raise
        if outline.uncalled_check and entry_point in names and not outline.uncalled:
            self._entered.add("check")
            self.checked(names["check"](names[entry_point]))
        if outline.named_tests:
            self._run_named_tests()
        if outline.statements or ledger.passed:
            return
        if ledger.results and self._entered:
            ledger.conclude("error", "every test was skipped")
        elif ledger.results or (outline.promises_tests and not self._entered):
            ledger.conclude("no tests", "every test is skipped" if ledger.results else _NO_TESTS)

    def _prepare_frameworks(self) -> None:
        sources = self._ledger.sources
        text = f"{sources.setup.text}\n{sources.tests.text}"
        with self._uncharged:
            if "unittest" in text or "TestCase" in text:
                with_unittest.observe(self._ledger, self._is_own_case)
            if re.search(r"pytest\.main|from pytest import.*\bmain\b", text):
                with_pytest.replace_main(self._pytest_main)

    def _is_own_case(self, case: Any) -> bool:
        """Whether a unittest case that is being run belongs to the tests, and not to the code."""
        if self._of_code.get(type(case).__name__) is type(case):
            return False
        if not self._ran_unittest:
            self._ran_unittest = True
            cases = with_unittest.cases_among(self._defined()).values()
            self._ledger.expect("named", with_unittest.load(cases).countTestCases())
        return True

    def _own_names(self) -> dict[str, Any]:
        missing = object()
        names = vars(self._module).items()
        return {n: value for n, value in names if self._of_code.get(n, missing) is not value}

    def _defined(self) -> dict[str, Any]:
        """The functions and classes that the tests have defined, by name."""
        return {
            name: value
            for name, value in self._own_names().items()
            if issubclass(type(value), type | FunctionType)
            and value.__module__ == self._module.__name__
        }

    def _waiting(self) -> dict[str, Any]:
        """The test functions and classes that have not run."""
        defined = {n: value for n, value in self._defined().items() if n not in self._entered}
        cases = with_unittest.cases_among(defined)
        # A mixin of unittest classes may be named as pytest's classes are, but cannot run alone.
        every = with_unittest.cases_among(self._defined()).values()
        bases = {base for case in every for base in case.__mro__}
        others = {n: v for n, v in defined.items() if v not in bases and self._is_test(n, v)}
        return others if self._ran_unittest else cases | others

    def _is_test(self, name: str, value: Any) -> bool:
        if isinstance(value, type):
            return name.startswith("Test") and any(n.startswith("test") for n in dir(value))
        if not name.startswith("test"):
            return False
        # With arguments, a function that the script uses or that stands beside asserts is a helper.
        is_script = self._outline.statements and "pytest" not in self._ledger.sources.tests.text
        is_helper = name in self._outline.helpers or is_script
        return not (is_helper and _needs_arguments(value))

    def _run_named_tests(self) -> None:
        ledger, waiting = self._ledger, self._waiting()
        done = len(ledger.results)
        if not waiting:
            ledger.expect("named", done)
            return
        cases = with_unittest.cases_among(waiting)
        functions = {name: value for name, value in waiting.items() if name not in cases}
        text = f"{ledger.sources.setup.text}\n{ledger.sources.tests.text}"
        if (
            ("pytest" in text and (functions or _PYTEST_FEATURES.search(text)))
            or (functions and PYTEST_SETUP.search(text))
            or any(isinstance(v, type) or _needs_arguments(v) for v in functions.values())
        ):
            self._run_pytest(waiting, [])
            return
        self._ran_unittest = True
        tests = with_unittest.load(cases.values()) if cases else None
        ledger.expect("named", done + len(functions) + (tests.countTestCases() if tests else 0))
        if tests:
            with_unittest.run(tests)
        for name, function in functions.items():
            self._run_function(name, function)

    def _run_function(self, name: str, function: Callable[[], Any]) -> None:
        try:
            _awaited(function())
        except BaseException as error:
            if isinstance(error, getattr(sys.modules.get("unittest"), "SkipTest", ())):
                self._ledger.record_skip(name, error, None)
            else:
                self._ledger.fail(error, name)
                self._ledger.record(name, False)
        else:
            self._ledger.record(name, True)

    def _pytest_main(self, options: list[str]) -> int:
        """What `pytest.main` does for tests that run themselves with it."""
        self._run_pytest(waiting := self._waiting(), options)
        return 1 if self._ledger.status else 0 if waiting else 5

    def _run_pytest(self, tests: Mapping[str, Any], options: list[str]) -> None:
        self._entered.update(tests)
        with_pytest.run(self._ledger, self._own_names(), tests, options, self._uncharged)


def _exiting_statements(tests: str) -> str:
    """A pattern for the statements by which `tests` exit, under any name that they import."""
    aliases = _EXITING_ALIAS.findall(tests)
    calls = (rf"\b{name}\.main\(" if module else rf"\b{name}\(" for module, name in aliases)
    return "|".join([_EXITING, *calls])


def _needs_arguments(function: Any) -> bool:
    code = getattr(function, "__wrapped__", function).__code__
    patched = len(getattr(function, "patchings", ()))
    defaults = getattr(function, "__wrapped__", function).__defaults__ or ()
    return bool(code.co_argcount > patched + len(defaults))


def _awaited(result: Any) -> Any:
    return import_module("asyncio").run(result) if type(result) is CoroutineType else result
