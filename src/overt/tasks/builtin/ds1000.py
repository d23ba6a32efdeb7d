"""DS-1000: data science questions from Stack Overflow, answered by a snippet of code."""

from collections.abc import Collection, Iterable
from typing import Any

from overt.records import Problem, Program
from overt.tasks.builtin_task import grouped
from overt.tasks.data import DataFile, github
from overt.tasks.environments.pinned import DS1000
from overt.tasks.environments.task import EnvironmentTask, by_id, imported_by, python_needs

_UNPASSABLE = {
    "downloads a data set": "519 539 565 566 567 577 598 624 629 650 654 655 656 661 819",
}

_VARIABLES = {"CUDA_VISIBLE_DEVICES": "-1", "TF_CPP_MIN_LOG_LEVEL": "3"}
_HEAVY = ("matplotlib.pyplot", "seaborn", "sklearn", "scipy.stats", "torch", "tensorflow")
_TESTS = """\
import sys
if "numpy" in sys.modules:
    sys.modules["numpy"].random.seed(0)
context = {{}}
exec({context!r}, context)
for name in {checks!r}:
    context[name](answer)
"""
"""The context runs the answer's text itself. The seed is added, so that verdicts repeat."""


class Ds1000(EnvironmentTask):
    name = "ds1000"
    description = "Data science questions on seven libraries"
    licence = "CC BY-SA 4.0"
    credit = "Lai et al. 2022, XLang"
    environment = DS1000
    unpassable = by_id(_UNPASSABLE)
    timeout = 120.0
    data = DataFile(
        "ds1000/ds1000.jsonl.gz",
        github(
            "xlang-ai/DS-1000", "b39aab71da6d23ef8d3cac59a7c5f834516ab334", "data/ds1000.jsonl.gz"
        ),
        "e8c6daa9d7223976bce0296644f3933f78d7f47830669ff05cd61da62c6ba9b3",
    )
    protocol = "ds1000"

    def select(self, rows: Iterable[dict[str, Any]]) -> Iterable[Problem]:
        return (Problem(str(row["metadata"]["problem_id"]), row) for row in rows)

    def prompt(self, problem: Problem) -> str:
        return str(problem.data["prompt"])

    def instruction(self, problem: Problem) -> str:
        return self.prompt(problem)

    def context(self, problem: Problem) -> str:
        return ""

    def reference(self, problem: Problem) -> str:
        return str(problem.data["reference_code"])

    def program(self, problem: Problem, code: str) -> Program:
        context = problem.data["code_context"]
        checks = ["test_execution", *(["test_string"] if "test_string(" in context else [])]
        # The imports that count are those before the first function, which run before the answer.
        heavy = imported_by(context.partition("\ndef ")[0], _HEAVY)
        return Program(
            f"answer = {code!r}",
            _TESTS.format(context=context, checks=checks),
            needs=python_needs(["numpy", "pandas", *heavy], _VARIABLES),
        )

    def details(self, problems: Collection[Problem]) -> dict[str, Any]:
        libraries = grouped(problems, lambda p: p.data["metadata"]["library"])
        perturbations = grouped(problems, lambda p: p.data["metadata"]["perturbation_type"])
        return {"groups": {"library": libraries, "perturbation": perturbations}}


TASKS = [Ds1000()]
