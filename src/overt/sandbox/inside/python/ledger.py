"""Counts the tests that pass, keeps the first failure, and reports both as they change."""

import signal
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from overt.sandbox.inside.messages import MEMORY_STATUS
from overt.sandbox.inside.python.failure_text import Sources, brief, excerpt

_SKIPPING = r"(?i)skip|xfail"


class Returned(NamedTuple):
    """One result of `call_each`."""

    value: Callable[[], Any]
    cpu_seconds: float
    pickled: bytes | None
    """May be set for plain data. Equal pickles hold equal values, which then need not be built."""


class Ledger:
    """Keeps one program's results. A subclass says where they go, and how its process ends.

    Each change is reported at once, since the fork server may end the process at any moment.
    """

    def __init__(self, sources: Sources, stops_at_failure: bool) -> None:
        self.sources = sources
        self.stops_at_failure = stops_at_failure
        self.status = ""
        """Empty until something fails, or all has passed."""
        self.passed = 0
        self.expected: dict[str, int] = {}
        """How many tests there are of each kind, such as "statements"."""
        self.results: dict[str, bool | None] = {}
        """Whether each named test passed. None if it was skipped."""
        self.counts_every_case = False
        """Whether cases go on after one has failed, so that the share of passes is known."""
        self._skipped = 0
        self._case = ""

    def note(self, **facts: Any) -> None:
        """Add to the report."""
        raise NotImplementedError

    def leave(self) -> NoReturn:
        """End the process at once. An exception would not do, because the tests could catch it."""
        raise NotImplementedError

    def can_go_on(self) -> bool:
        """Whether more tests can run after the failure that has just happened."""
        raise NotImplementedError

    def explain(self, status: str, detail: str) -> tuple[str, str]:
        """The status and detail to report, with what only this isolation knows."""
        raise NotImplementedError

    def before_fixture(self, name: str) -> None:
        """Called before pytest makes a fixture."""

    def helpers(self) -> dict[str, Any]:
        """What all tests may call without importing it."""
        return {
            "_brief": brief,
            "report_answer": lambda value: None if self.status else self.note(answer=str(value)),
            "report_base": lambda passed: None if self.status else self.note(base_passed=passed),
            "_check_cases": self._check_cases,
            "_expect_cases": lambda count: self.expect("cases", count),
            "_count_every_case": lambda: setattr(self, "counts_every_case", True),
        }

    def expect(self, kind: str, count: int) -> None:
        self.expected[kind] = count
        self.count(0)

    def count(self, passed: int = 1) -> None:
        self.passed += passed
        self.note(passed=self.passed, total=sum(self.expected.values()) - self._skipped)

    def fail_case(self, error: Exception) -> None:
        """Report a failed case. That ends the tests, unless every case is counted."""
        if not self.counts_every_case:
            raise error
        self.fail(error)

    def raised(self, error: Exception) -> Returned:
        """The result of a call that raised. It is still checked, as checks read values in order."""
        self.fail_case(error)

        def value() -> NoReturn:
            raise error

        return Returned(value, 0, None)

    def record(self, name: str, passed: bool | None) -> None:
        """Count a named test. It may be reported again, as for a subtest, and a failure stays."""
        known, before = name in self.results, self.results.get(name)
        if known and (before is False or passed is None):
            return
        self.results[name] = passed
        self._skipped += (passed is None) - (known and before is None)
        self.count((passed is True) - (before is True))
        if self.status and self.stops_at_failure:
            self.leave()

    def record_skip(self, name: str, error: BaseException | None, counts_as: bool | None) -> None:
        """Count a test that was skipped or expected to fail. The code may not cause either."""
        if error is None or self.sources.asked_for(error, _SKIPPING):
            self.record(name, counts_as)
        else:
            self.fail(error, name)
            self.record(name, False)

    def fail(self, error: BaseException, test: str = "") -> None:
        """Report `error` as the verdict, unless there is one already."""
        if self.status:
            return
        status = self.status = self._status_of(error)
        # Store the status first: the details may need a repr from the code, which may hang.
        self.note(status=status, detail=type(error).__name__)
        if status == "missing module":
            self.note(module=getattr(error, "name", None))
        detail = self.sources.describe(error, with_test=not self._case and self.can_go_on())
        self._report(status, "\n".join(filter(None, [test and f"in {test}", detail, self._case])))

    def conclude(self, status: str, detail: str = "") -> None:
        """Report this verdict, unless there is one already."""
        if not self.status:
            self.status = status
            self._report(status, "\n".join(filter(None, [detail, self._case])))

    def script_output(self, status: int, output: str, seconds: float) -> str:
        """What `run_script` gives the tests for a script that ended so."""
        if status == MEMORY_STATUS:
            raise MemoryError
        if status == -signal.SIGPROF:
            self.conclude("timeout", f"used more than {seconds:g} s of CPU time")
            self.leave()
        if status == -signal.SIGXFSZ:
            self.conclude("output", "printed or wrote too much")
            self.leave()
        if status:
            raise RuntimeError(f"the program ended with status {status}")
        return str(output)

    def _report(self, status: str, detail: str) -> None:
        status, detail = self.explain(status, detail)
        self.note(status=status, detail=detail.strip())

    def _status_of(self, error: BaseException) -> str:
        if isinstance(error, ModuleNotFoundError) and self._is_a_library_of_the_tests(error):
            return "missing module"
        if isinstance(error, MemoryError):
            return "memory"
        if isinstance(error, SystemExit):
            return "exit"
        # pytest's own failures, as of `pytest.raises`, and doctest's are no AssertionError.
        of_framework = type(error).__name__ in ("Failed", "DocTestFailure")
        return "failed" if of_framework or isinstance(error, AssertionError) else "error"

    def _is_a_library_of_the_tests(self, error: ModuleNotFoundError) -> bool:
        """Not so for a module that the tests write, or one that the code names, as in a pickle."""
        sources, name = self.sources, str(error.name).partition(".")[0]
        statement = sources.statement(error)
        is_named = not statement or "import" in statement or name in sources.tests.text
        return is_named and not sources.from_code(error) and f"{name}.py" not in sources.tests.text

    def _check_cases(
        self,
        cases: Sequence[tuple[Any, Any]],
        run: Callable[[Any], Any],
        accepts: Callable[[Any, Any], bool],
        stop_at_first: bool = True,
    ) -> None:
        """Test `accepts(run(input), expected)` for each case of an input and its expected output.

        The first failure is reported with its input and both outputs, and a limit with the input.
        """
        self.expect("cases", len(cases))
        for number, (case_input, wanted) in enumerate(cases, start=1):
            self._case = f"case {number}\ninput: {excerpt(case_input)}\nexpected: {excerpt(wanted)}"
            self.note(case=self._case)
            try:
                if not accepts(output := run(case_input), wanted):
                    self._case += f"\noutput: {excerpt(output)}"
                    raise AssertionError("the output is wrong")
            except Exception as error:
                self.fail(error)
                if self.stops_at_failure or (stop_at_first and not self.counts_every_case):
                    raise
            else:
                self.count()
        self._case = ""
        self.note(case="")
