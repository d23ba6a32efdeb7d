"""What went wrong on a sample's first failing case, for feedback and for the authors' files."""

import ast
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from overt.records import Verdict

_HALF = 150
_CASE = re.compile(r"(?m)^case (\d+)\ninput: .*\nexpected: .*(?:\noutput: (.*))?$")
_ERROR = re.compile(r"(?m)^[\w.]*(?:Error|Exception|Iteration)\b.*")
_SCRIPT_FAILED = "RuntimeError: the program ended with status"
_CODES = {"wrong": -2, "timeout": -3, "error": -4}
_MESSAGES = {"wrong": "Wrong Answer", "timeout": "Time Limit Exceeded", "error": "Runtime Error"}


@dataclass(frozen=True)
class CaseFailure:
    """Each text is written and shortened as the authors' grader does it."""

    kind: Literal["wrong", "timeout", "error"]
    error: str = ""
    """The exception's last line, or the limit that was reached. It may quote the input."""
    input: str | None = None
    """None if no case ran, as after a syntax error."""
    expected: str | None = None
    output: str | None = None
    """Known only for a wrong answer."""

    def metadata(self) -> str:
        """The sample's entry under `metadata` in the authors' result files."""
        texts = {"output": self.output, "inputs": self.input, "expected": self.expected}
        texts["error"] = self.error or None
        kind = {"error_code": _CODES[self.kind], "error_message": _MESSAGES[self.kind]}
        return json.dumps({key: text for key, text in texts.items() if text is not None} | kind)


def first_failure(
    verdict: Verdict, cases: Iterable[tuple[str, str]], functional: bool
) -> CaseFailure:
    """Explain a verdict that is no pass. `cases` are in the order in which they ran."""
    # What the program printed comes first, so the last match is the grader's own.
    report = next(reversed(list(_CASE.finditer(verdict.output))), None)
    number = verdict.tests_passed or 0
    if report and int(report[1]) != number + 1:
        report = None
    printed = verdict.output[: report.start()] if report else verdict.output
    errors = [line for line in _ERROR.findall(printed) if not line.startswith(_SCRIPT_FAILED)]
    last_line = printed.strip().rpartition("\n")[2]
    error = errors[-1] if errors and verdict.status != "timeout" else last_line
    kind: Literal["timeout", "error"] = "timeout" if verdict.status == "timeout" else "error"
    case = next(islice(cases, number, None), None) if report else None
    if report is None or case is None:
        return CaseFailure(kind, error)
    case_input, expected = case
    if functional:
        case_input = str([json.loads(line) for line in case_input.split("\n")])
        expected = str(json.loads(expected))
    case_input, expected = _shortened(case_input), _shortened(expected)
    if report[2] is None or verdict.status != "failed":
        return CaseFailure(kind, error, case_input, expected)
    output = _shortened(ast.literal_eval(report[2]))
    return CaseFailure("wrong", "", case_input, expected, output)


def _shortened(text: str) -> str:
    return text if len(text) <= 2 * _HALF else f"{text[:_HALF]}...(truncated) ...{text[-_HALF:]}"
