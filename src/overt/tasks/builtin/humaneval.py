"""HumanEval, and the format that it shares with the starter problems and users' own files."""

import re
from functools import lru_cache

from overt.records import Problem, Program
from overt.tasks.data import DataFile, PinnedTask, github
from overt.tasks.extraction.python_source import join, needed_by, parse_prompt
from overt.tasks.task import Task

STOP_STRINGS = ("\nclass", "\ndef", "\n#", "\n@", "\nprint", "\nif", "\n```", "<file_sep>")


class HumanEvalFormat(Task):
    """Rows with a `prompt`, an `entry_point`, a `canonical_solution` and a `test`."""

    stop_strings: tuple[str, ...] = STOP_STRINGS
    strip_prompt = True

    def prompt(self, problem: Problem) -> str:
        return str(problem.data["prompt"])

    def program(self, problem: Problem, code: str) -> Program:
        row = problem.data
        return Program(
            code,
            f"\n{row['test']}\ncheck({row['entry_point']})",
            entry_point=self.entry_point(problem),
            setup=trusted_helpers(row["prompt"], row["test"], row["entry_point"]),
        )

    def reference(self, problem: Problem) -> str:
        solution = problem.data.get("canonical_solution")
        return problem.data["prompt"] + solution if solution else super().reference(problem)


@lru_cache(maxsize=1024)
def trusted_helpers(prompt: str, tests: str, entry_point: str) -> str:
    """The prompt's functions and imports that the tests use, as source code for `Program.setup`.

    The tests get their own copy, so that a candidate cannot replace them. The prompt's classes and
    variables stay in the candidate's process, and so does any function that uses them.
    """
    trusted = []
    candidate_names: set[str] = set()
    for statement in parse_prompt(prompt):
        if statement.reads & candidate_names or not (statement.is_import or statement.is_function):
            candidate_names |= statement.binds
        elif not statement.is_stub and entry_point not in statement.binds:
            trusted.append(statement)
    return join(needed_by(re.findall(r"\w+", tests), trusted))


class HumanEval(HumanEvalFormat, PinnedTask):
    name = "humaneval"
    benchmark = "humaneval"
    description = "Python functions from their docstrings"
    licence = "MIT"
    credit = "Chen et al. 2021, OpenAI"
    data = DataFile(
        "humaneval/HumanEval.jsonl.gz",
        github(
            "openai/human-eval",
            "6d43fb980f9fee3c892a914eda09951f772ad10d",
            "data/HumanEval.jsonl.gz",
        ),
        "b796127e635a67f93fb35c04f4cb03cf06f38c8072ee7cee8833d7bee06979ef",
        packaged=("human_eval", "data/HumanEval.jsonl.gz"),
    )


class UnstrippedHumanEval(HumanEval):
    name = "humaneval-unstripped"
    description = "HumanEval with each prompt's last newline kept"
    strip_prompt = False


TASKS = [HumanEval(), UnstrippedHumanEval()]
