"""Compares an answer with what an EvalPlus reference returned. This source runs in the sandbox.

The rules are EvalPlus's, so that scores compare.
"""

import math
import pickle
from collections.abc import Callable
from typing import Any

# The sandbox defines these for all tests. They are declared here for mypy.
# ruff: noqa: F821
_brief: Callable[[Any], str]
call_each: Callable[..., None]
recorded: Callable[[], Any]
report_base: Callable[[bool], None]
_expect_cases: Callable[[int], None]

_FLOAT_TOLERANCE = 1e-6
_RELATIVE_TOLERANCE = 1e-7


class Checker:
    """The ways to compare a result with the expected one. `rules.RULES` picks a method."""

    def __init__(self, atol: float) -> None:
        self.atol = atol

    def same(self, result: Any, expected: Any, arguments: Any) -> bool:
        return bool(result == expected) or self._near(result, expected)

    def any_order(self, result: Any, expected: Any, arguments: Any) -> bool:
        return set(result) == set(expected)

    def found_or_not(self, result: Any, expected: Any, arguments: Any) -> bool:
        """The reference returns a match or None."""
        has_match = result if isinstance(result, bool) else result is not None
        return has_match == (expected is not None)

    def any_root(self, result: Any, expected: Any, arguments: Any) -> bool:
        value = sum(factor * math.pow(result, power) for power, factor in enumerate(arguments[0]))
        return bool(abs(value) <= self.atol)

    def any_truth_value(self, result: Any, expected: Any, arguments: Any) -> bool:
        """EvalPlus accepts everything here, as the reference is wrong."""
        return result in (True, False)

    def same_or_zero(self, result: Any, expected: Any, arguments: Any) -> bool:
        return result == 0 or self.same(result, expected, arguments)

    def same_or_padded_digits(self, result: Any, expected: Any, arguments: Any) -> bool:
        """The shorter number may be read with leading zeros."""
        if result == expected:
            return True
        width = max(len(str(number)) for number in arguments)
        left, right = (str(number).zfill(width) for number in arguments)
        return bool(result == sum(abs(int(a) - int(b)) for a, b in zip(left, right, strict=True)))

    def same_or_upright_height(self, result: Any, expected: Any, arguments: Any) -> bool:
        """A pyramid's height may be read as upright, where the reference takes the slant."""
        edge, height = arguments
        area = round(edge**2 + 2 * edge * math.sqrt((edge / 2) ** 2 + height**2))
        return self.same(result, expected, arguments) or abs(result - area) <= self.atol

    def _near(self, result: Any, expected: Any) -> bool:
        return bool(self.atol) and type(result) is type(expected) and self._close(result, expected)

    def _close(self, result: Any, expected: Any) -> bool:
        if isinstance(expected, list | tuple):
            return len(result) == len(expected) and all(map(self._close, result, expected))
        distance, margin = abs(result - expected), self.atol + _RELATIVE_TOLERANCE * abs(expected)
        return bool(result == expected or distance <= margin < math.inf)


def main(function: Any, rule: str, atol: float) -> None:
    base = recorded()
    base_results = iter([recorded() for _ in base[0]])
    plus = recorded()
    _expect_cases(len(base[0]) + len(plus[0]))
    _grade_part(function, rule, atol, base, base_results.__next__)
    report_base(True)
    _grade_part(function, rule, atol, plus, recorded)


def _grade_part(
    function: Any, rule: str, atol: float, part: Any, next_result: Callable[[], bytes]
) -> None:
    inputs, seconds, first_floats = part
    comparison = Checker(atol)
    accepts = getattr(comparison, rule)

    def check(position: int, returned: Any) -> None:
        pickled = next_result()
        if returned.pickled == pickled and rule != "any_root":
            return
        # As in EvalPlus, the default tolerance applies from the first all-float result onwards.
        if position >= first_floats:
            comparison.atol = atol or _FLOAT_TOLERANCE
        result, expected = returned.value(), pickle.loads(pickled)
        try:
            right = accepts(result, expected, pickle.loads(inputs[position]))
        except (TypeError, ValueError, ArithmeticError):
            right = False
        if not right:
            raise AssertionError(f"returned {_brief(result)}, but the reference {_brief(expected)}")

    call_each(function, inputs, seconds, check)
