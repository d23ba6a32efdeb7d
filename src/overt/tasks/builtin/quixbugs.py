"""QuixBugs: forty classic algorithms, each with a bug on one line."""

from typing import NamedTuple

from overt.records import Problem, Program
from overt.tasks.data import DataFile, PinnedTask, github
from overt.tasks.extraction.python import python_answer


class _Format(NamedTuple):
    template: str
    context: str
    """The part of the prompt that belongs to the repaired program."""
    stop_strings: tuple[str, ...]


_FORMATS = {
    "prompt": _Format(
        "# Buggy function\n{buggy_program}\n# Fixed function\ndef",
        "def",
        ("\ndef", "\nclass", "\n#", "\n@", "\nprint", "\nif", "###", "///", "<|endoftext|>"),
    ),
    "edit": _Format(
        "<commit_before>{buggy_program}<commit_msg>Fix bug in {name}<commit_after>",
        "",
        ("<commit_before>", "<commit_msg>", "<commit_after>", "<|endoftext|>"),
    ),
    "prompt_codex": _Format(
        "### fix the bug in the following function\n{buggy_program}\n### fixed function",
        "",
        ("\nclass", "###", "///", "<|endoftext|>"),
    ),
}


class QuixBugs(PinnedTask):
    name = "quixbugs"
    description = "Repair a one-line bug in a classic algorithm"
    licence = "MIT"
    credit = "Lin et al. 2017; packaged by BigCode"
    prompt_formats = tuple(_FORMATS)
    timeout = 10.0
    id_field = "name"
    data = DataFile(
        "quixbugs/quixbugs_python.jsonl",
        github(
            "bigcode-project/octopack",
            "e17a8f6470264286bc6a52eb8263582083bf3bf6",
            "evaluation/other/QuixBugs/quixbugs_python.jsonl",
        ),
        "7322b63b31c2e20c7e05b97ef05e674e30eed5601df5cce7545a1a77031bf4d3",
    )

    @property
    def _format(self) -> _Format:
        return _FORMATS[self.settings.prompt or self.prompt_formats[0]]

    @property
    def stop_strings(self) -> tuple[str, ...]:  # type: ignore[override]
        return self._format.stop_strings

    def prompt(self, problem: Problem) -> str:
        return self._format.template.format_map(problem.data)

    def instruction(self, problem: Problem) -> str:
        return (
            f"Fix the bug in `{problem.id}`. Give the whole function in a markdown code block:\n"
            f"```python\n{problem.data['buggy_program']}\n```"
        )

    def context(self, problem: Problem) -> str:
        return self._format.context

    def entry_point(self, problem: Problem) -> str:
        return problem.id

    def extract(self, problem: Problem, reply: str) -> str:
        return python_answer(reply, problem.data["buggy_program"], problem.id)

    def program(self, problem: Problem, code: str) -> Program:
        return Program(code, problem.data["tests"].strip(), entry_point=problem.id)

    def reference(self, problem: Problem) -> str:
        return str(problem.data["solution"])


TASKS = [QuixBugs()]
