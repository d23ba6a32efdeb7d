"""APPS: contest problems that read standard input, and problems that define a function."""

import json
import re
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from overt.errors import InputError, MachineError
from overt.records import Problem, Program
from overt.tasks.builtin.apps.data import SPLITS, as_problem, read_folders, unpacked
from overt.tasks.data import PinnedTask, embedded_source
from overt.tasks.extraction.python import contest_answer
from overt.tasks.shown_tests import PicksShownTests, examples_program, shown_cases, syntax_check
from overt.tasks.task import Task

_TEST_SIZES = {"introductory": 1000, "interview": 3000, "competition": 1000}
_MAX_TIME_FACTOR = 25

# What the benchmark's own script imports for every answer.
_MODULES = ("sys", "time", "itertools", "collections", "math", "fractions", "random", "heapq")
_FROM_IMPORTS = {
    "sys": "stdin stdout",
    "itertools": "accumulate product permutations combinations",
    "collections": "Counter OrderedDict deque defaultdict ChainMap",
    "functools": "lru_cache",
    "math": "sqrt sin cos tan ceil fabs floor gcd exp log log2",
    "typing": "List Tuple",
    "heapq": "heappush heappop heapify heapreplace heappushpop merge nlargest nsmallest",
}
_IMPORTS = {
    "np": "import numpy as np",
    **{module: f"import {module}" for module in _MODULES},
    **{
        name: f"from {module} import {name}"
        for module, names in _FROM_IMPORTS.items()
        for name in names.split()
    },
}


class Apps(PinnedTask, PicksShownTests):
    licence = "MIT; the statements come from contest sites"
    credit = "Hendrycks et al. 2021"
    stop_strings = ("\nQUESTION", "\n---", "\nANSWER")
    max_new_tokens = 1024
    timeout = 4.0
    versions = SPLITS
    data_version = "test"

    def __init__(self, difficulty: str) -> None:
        self.difficulty = difficulty
        self.name = f"apps-{difficulty}"
        self.description = f"Programming problems of {difficulty} level; every case must pass"

    @property
    def _folder(self) -> Path | None:
        return unpacked(str(self.data_version), self.settings.data_dir)

    @cached_property
    def _problems(self) -> tuple[Problem, ...]:
        folder = self._folder
        rows = (
            read_folders(folder, self.difficulty)
            if folder
            else self.file.stream(self.settings.data_dir)
        )
        try:
            problems = [as_problem(row) for row in rows if row["difficulty"] == self.difficulty]
        except MachineError as error:
            raise MachineError(error.message, error.hint + self._alternatives_hint()) from error
        if not any(problems):
            raise InputError(
                f"{folder} holds no {self.difficulty} problem with tests",
                "unpack all of APPS.tar.gz there, or move the folder away to download the split",
            )
        return tuple(filter(None, problems))

    def _alternatives_hint(self) -> str:
        here = [split for split in SPLITS if unpacked(split, self.settings.data_dir)]
        offers = "".join(f"; the data folder does hold {self.name}@{split}" for split in here)
        return f", or unpack the authors' APPS.tar.gz in the data folder{offers}"

    @cached_property
    def broken_references(self) -> Mapping[str, str]:  # type: ignore[override]
        unsolved = (problem.id for problem in self.problems() if not problem.data["solution"])
        return dict.fromkeys(unsolved, "APPS gives no solution in Python 3")

    def data_sha256(self) -> str:
        return Task.data_sha256(self) if self._folder else self.file.sha256

    def details(self, problems: Collection[Problem]) -> dict[str, Any]:
        """Report the full size of the test split, so a score on part of it shows as partial."""
        size = _TEST_SIZES[self.difficulty] if self.data_version == "test" else 0
        return {"total_problems": max(size, len(self.problems()))}

    def prompt(self, problem: Problem) -> str:
        row = problem.data
        kind = "Call-Based" if row["function"] else "Standard Input"
        return f"\nQUESTION:\n{row['question']}{row['starter_code']}\nUse {kind} format\nANSWER:\n"

    def instruction(self, problem: Problem) -> str:
        row = problem.data
        how = "reads standard input and prints the answer"
        if row["function"]:
            how = f"defines the function `{row['function']}`"
        start = f"\n\nStart from:\n```python\n{row['starter_code'].strip()}\n```"
        return (
            f"{row['question'].strip()}{start if row['starter_code'] else ''}\n\n"
            f"Write a Python program that {how}, in a markdown code block."
        )

    def context(self, problem: Problem) -> str:
        return ""

    def extract(self, problem: Problem, reply: str) -> str:
        return contest_answer(reply, problem.data["function"])

    def program(self, problem: Problem, code: str) -> Program:
        function, cases = problem.data["function"], problem.data["cases"]
        if function and re.search(r"^class Solution\b", code, re.M):
            code += f"\n{function} = Solution().{function}\n"
        call = f"grade_calls({function}" if function else "grade_script(run_script"
        return Program(
            _with_imports(code),
            f"{call}, {cases!r})",
            entry_point=function,
            setup=embedded_source("apps/grader"),
            script=not function,
            time_factor=min(problem.data["case_count"], _MAX_TIME_FACTOR),
        )

    def shown_program(self, problem: Problem, code: str, prompt: str) -> Program:
        if problem.data["function"]:
            whole = self.program(problem, code).code
            return examples_program(whole, prompt, problem.data["function"], "")
        cases = shown_cases(json.loads(problem.data["cases"], parse_int=str), prompt)
        shown = {"cases": json.dumps(cases), "case_count": len(cases["inputs"])}
        narrowed = Problem(problem.id, {**problem.data, **shown})
        return self.program(narrowed, code) if cases["inputs"] else syntax_check(code)

    def reference(self, problem: Problem) -> str:
        return str(problem.data["solution"])


def _with_imports(code: str) -> str:
    """Prepend the benchmark's imports. Only those that `code` mentions: NumPy loads slowly."""
    words = set(re.findall(r"\w+", code))
    imports = [line for name, line in _IMPORTS.items() if name in words]
    return f"{'; '.join(imports)}\n{code}" if imports and "__future__" not in words else code


TASKS = [Apps(difficulty) for difficulty in _TEST_SIZES]
