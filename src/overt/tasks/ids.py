"""Looks up problems by id, in the spellings that other tools use."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from overt.errors import InputError
from overt.records import Problem

# A number, perhaps with a benchmark before it and a name after it: HumanEval_2_truncate_number.
_NUMBERED = re.compile(r"(?:(?P<family>[^\W\d_]\D*?)[/_ -]?)?0*(?P<number>\d+)(?P<title>_\D.*)?")


class ProblemIndex:
    """Finds a problem by its exact id, or by another spelling if that is unambiguous."""

    def __init__(self, problems: Sequence[Problem], benchmark: str) -> None:
        self._exact: dict[str, Problem] = {}
        self._benchmark = benchmark
        for problem in problems:
            if not isinstance(problem.id, str) or problem.id in self._exact:
                raise InputError(
                    f"{benchmark} has a problem whose id, {problem.id!r}, is repeated or not text",
                    "give each problem a string of its own as its id",
                )
            self._exact[problem.id] = problem

    @cached_property
    def _loose(self) -> dict[str, list[Problem]]:
        by_spelling = defaultdict(list)
        for problem in self._exact.values():
            for spelling in _spellings(problem.id.casefold(), self._benchmark.casefold()):
                by_spelling[spelling].append(problem)
        return by_spelling

    def __len__(self) -> int:
        return len(self._exact)

    def find(self, problem_id: str | int) -> Problem | None:
        spelling = str(problem_id)
        if spelling in self._exact:
            return self._exact[spelling]
        spelling = spelling.strip().casefold()
        match = _NUMBERED.fullmatch(spelling)
        if spelling not in self._loose and match and not match["title"]:
            spelling = f"{match['family'] or ''}/{match['number']}"
        problems = self._loose.get(spelling, [])
        return problems[0] if len(problems) == 1 else None


def _spellings(problem_id: str, benchmark: str) -> set[str]:
    match = _NUMBERED.fullmatch(problem_id)
    if match is None:
        return {problem_id}
    families = ("", match["family"] or benchmark.partition("-")[0], benchmark)
    return {problem_id, *(f"{family}/{match['number']}" for family in families)}
