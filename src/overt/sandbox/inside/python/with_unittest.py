"""Counts unittest's results, whoever runs the tests. unittest is imported only when it is used."""

import ast
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from typing import Any

from overt.sandbox.inside.python.ledger import Ledger

_ASSERTS_ON_RESULTS = re.compile(r"assert.*(wasSuccessful|\.failures|\.errors)")


def cases_among(values: Mapping[str, Any]) -> dict[str, Any]:
    """The subclasses of `TestCase` in `values`."""
    case = getattr(sys.modules.get("unittest"), "TestCase", ())
    return {n: v for n, v in values.items() if isinstance(v, type) and issubclass(v, case)}


def load(cases: Iterable[type]) -> Any:
    unittest = import_module("unittest")
    return unittest.TestSuite(map(unittest.TestLoader().loadTestsFromTestCase, cases))


def run(tests: Any) -> None:
    """Run cases that the tests left to a framework. No test can see the result, so it binds."""
    result = import_module("unittest").TestResult()
    result.binds = True
    tests.run(result)


def _outside_classes(source: str) -> str:
    statements = (node for node in ast.parse(source).body if not isinstance(node, ast.ClassDef))
    return "\n".join(map(ast.unparse, statements))


def observe(ledger: Ledger, is_own: Callable[[Any], bool]) -> None:
    """Make every `TestResult` report to `ledger` the cases for which `is_own` holds.

    So a failure counts even after `unittest.main(exit=False)`, where Python would exit with 0.
    Only tests that assert something about a result keep the last word on it. An assertion
    in a class, such as one on `form.errors`, can be only about a run that a case itself starts.
    """
    text = ledger.sources.tests.text
    asserts_inner = _ASSERTS_ON_RESULTS.search(text)
    asserts_outer = asserts_inner and _ASSERTS_ON_RESULTS.search(_outside_classes(text))
    running: set[int] = set()

    def failed(result: Any, name: str, error: Any) -> None:
        is_tested = asserts_inner if running - {id(result)} else asserts_outer
        if hasattr(result, "binds") or not is_tested or not issubclass(error[0], Exception):
            ledger.fail(error[1], name)
        ledger.record(name, False)

    def report(result: Any, method: str, test: Any, *details: Any) -> None:
        if method == "stopTest":
            running.discard(id(result))
            return
        if method == "startTest":
            running.add(id(result))
        case = getattr(test, "test_case", test)  # A subtest names its case.
        if not is_own(case):
            return
        name = case.id().removeprefix(f"{type(case).__module__}.")
        if method in ("addSuccess", "addExpectedFailure"):
            ledger.record(name, True)
        elif method == "addSkip":
            # unittest calls this while it handles the exception, if there is one.
            ledger.record_skip(name, sys.exc_info()[1], None if case is test else True)
        elif method == "addUnexpectedSuccess":
            error = AssertionError("passed, but was expected to fail")
            failed(result, name, (AssertionError, error))
        elif method != "startTest" and details[-1]:
            failed(result, name, details[-1])

    result = import_module("unittest").TestResult

    def wrap(method: str) -> None:
        original = getattr(result, method)

        def reporting(self: Any, test: Any, *details: Any) -> None:
            report(self, method, test, *details)
            original(self, test, *details)

        setattr(result, method, reporting)

    endings = "Success Failure Error Skip SubTest ExpectedFailure UnexpectedSuccess"
    for method in ("startTest", "stopTest", *(f"add{ending}" for ending in endings.split())):
        wrap(method)
