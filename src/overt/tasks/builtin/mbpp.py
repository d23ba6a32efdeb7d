"""MBPP's test split, with one test shown in each prompt."""

import re
from collections.abc import Iterable
from typing import Any

from overt.records import Problem, Program
from overt.tasks.data import DataFile, PinnedTask, github

_TEST_SPLIT = range(11, 511)


class Mbpp(PinnedTask):
    name = "mbpp"
    description = "Short Python functions from a sentence and one test"
    licence = "CC BY 4.0"
    credit = "Austin et al. 2021, Google Research"
    stop_strings = ("\nclass", "\nassert", '\n"""', "\nprint", "\nif", "\n<|/", "\n```")
    timeout = 10.0
    """Problem 123's reference needs about 4 s, so with 3 s the processor would decide."""
    data = DataFile(
        "mbpp/mbpp.jsonl",
        github(
            "google-research/google-research",
            "f82046ba5aabbbb427dbfd38a254d26bff08b533",
            "mbpp/mbpp.jsonl",
        ),
        "ccf64ceae9c5403bf50a044cb6d505bfd2a2963ee58338ba268fd65beab92a9f",
    )

    def select(self, rows: Iterable[dict[str, Any]]) -> Iterable[Problem]:
        return super().select(row for row in rows if row["task_id"] in _TEST_SPLIT)

    def prompt(self, problem: Problem) -> str:
        return f'"""\n{problem.data["text"]}\n{problem.data["test_list"][0]}\n"""\n'

    def entry_point(self, problem: Problem) -> str:
        """The first function that the first test calls and the reference defines."""
        defined = re.findall(r"^def\s+(\w+)", problem.data["code"], re.M)
        called = re.findall(r"(\w+)\s*\(", problem.data["test_list"][0])
        return str(next(name for name in called if name in defined))

    def program(self, problem: Problem, code: str) -> Program:
        # The set-up builds objects of the candidate's own classes, so it is part of the tests.
        lines = [problem.data["test_setup_code"], *problem.data["test_list"]]
        return Program(code, "\n".join(filter(None, lines)), entry_point=self.entry_point(problem))

    def reference(self, problem: Problem) -> str:
        return str(problem.data["code"])


TASKS = [Mbpp()]
