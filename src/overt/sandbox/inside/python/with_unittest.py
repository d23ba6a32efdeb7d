"""Counts unittest's results, whoever runs the tests. unittest is imported only when it is used."""

import re
import sys
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from typing import Any

from overt.sandbox.inside.python.tally import Tally

_JUDGES_RESULTS = re.compile(r"assert.*(wasSuccessful|\.failures|\.errors)")


def cases_among(values: Mapping[str, Any]) -> dict[str, Any]:
    """The subclasses of `TestCase` in `values`."""
    case = getattr(sys.modules.get("unittest"), "TestCase", ())
    return {n: v for n, v in values.items() if isinstance(v, type) and issubclass(v, case)}


def load(cases: Iterable[type]) -> Any:
    unittest = import_module("unittest")
    return unittest.TestSuite(map(unittest.TestLoader().loadTestsFromTestCase, cases))


def observe(tally: Tally, is_own: Callable[[Any], bool]) -> None:
    """Make every `TestResult` report to `tally` the cases for which `is_own` holds.

    So a failure counts even after `unittest.main(exit=False)`, where Python would exit with 0.
    Only tests that assert something about a result keep the last word on it.
    """
    binding = not _JUDGES_RESULTS.search(tally.sources.tests.text)

    def failed(name: str, error: Any) -> None:
        if binding or not issubclass(error[0], Exception):
            tally.fail(error[1], name)
        tally.record(name, False)

    def report(method: str, test: Any, *details: Any) -> None:
        case = getattr(test, "test_case", test)  # A subtest names its case.
        if not is_own(case):
            return
        name = case.id().removeprefix(f"{type(case).__module__}.")
        if method in ("addSuccess", "addExpectedFailure"):
            tally.record(name, True)
        elif method == "addSkip":
            # unittest calls this while it handles the exception, if there is one.
            tally.record_skip(name, sys.exc_info()[1], None if case is test else True)
        elif method == "addUnexpectedSuccess":
            error = AssertionError("passed, but was expected to fail")
            failed(name, (AssertionError, error))
        elif method != "startTest" and details[-1]:
            failed(name, details[-1])

    result = import_module("unittest").TestResult

    def wrap(method: str) -> None:
        original = getattr(result, method)

        def reporting(self: Any, test: Any, *details: Any) -> None:
            report(method, test, *details)
            original(self, test, *details)

        setattr(result, method, reporting)

    endings = "Success Failure Error Skip SubTest ExpectedFailure UnexpectedSuccess"
    for method in ("startTest", *(f"add{ending}" for ending in endings.split())):
        wrap(method)
