"""MultiPL-E: HumanEval and MBPP, translated into other languages."""

import re
from collections.abc import Mapping
from functools import cached_property

from overt.records import Problem, Program
from overt.tasks.benchmark import script_request
from overt.tasks.builtin.humaneval import trusted_helpers
from overt.tasks.builtin.multipl_e.data import SHA256, TRANSLATIONS, data_file
from overt.tasks.builtin.multipl_e.faults import FAULTS
from overt.tasks.data import PinnedTask
from overt.tasks.extraction.other_languages import whole_program
from overt.tasks.extraction.other_source import SYNTAX, blanked, open_braces

_SOURCES = {"humaneval": ("multiple", "HumanEval"), "mbpp": ("multiple-mbpp", "MBPP")}


class MultiPLE(PinnedTask):
    """One benchmark in one language. The authors publish no solutions."""

    licence = "BSD-3-Clause; may not be used to train a model"
    credit = "Cassano et al. 2023"
    strip_prompt = True
    id_field = "name"

    def __init__(self, subset: str) -> None:
        source, _, key = subset.partition("-")
        prefix, title = _SOURCES[source]
        translation = TRANSLATIONS[key]
        self.name = f"{prefix}-{key}"
        self.description = f"{title} in {translation.title}"
        self.version = 2 if key == "jl" else 1
        self.data = data_file(subset)
        self.language = translation.language
        self._title = translation.title
        self.timeout = float(translation.timeout)
        self.stop_strings = (*translation.stop_strings, "<file_sep>")

    @cached_property
    def broken_references(self) -> Mapping[str, str]:  # type: ignore[override]
        """The problems that no answer can pass."""
        return {
            problem.id: reason
            for pattern, reason in FAULTS.get(self.language, ())
            for problem in self.problems()
            if re.search(pattern, "{name}\n{prompt}\n{tests}".format_map(problem.data))
        }

    def prompt(self, problem: Problem) -> str:
        """The file's prompt, without the faults that MultiPL-E 2.1 does not have."""
        prompt = str(problem.data["prompt"])
        if self.language == "julia":
            # A docstring that ends in a string does not parse, unless it closes on the next line.
            return prompt.replace('""""\nfunction', '"\n"""\nfunction')
        # The C# file has each signature inside the comment above it, so that nothing compiles.
        return prompt.replace("//     public static", "public static")

    def instruction(self, problem: Problem) -> str:
        return script_request(self.prompt(problem), self.language, self._title)

    def entry_point(self, problem: Problem) -> str | None:
        """In Python, the function that the tests check."""
        names = re.findall(r"^    check\((\w+)\)", problem.data["tests"], re.MULTILINE)
        return names[-1] if names else None

    def extract(self, problem: Problem, reply: str) -> str:
        if self.language == "python":
            return super().extract(problem, reply)
        return whole_program(reply, self.language, self.prompt(problem), problem.data["tests"])

    def program(self, problem: Problem, code: str) -> Program:
        tests = problem.data["tests"]
        if name := self.entry_point(problem):
            setup = trusted_helpers(self.prompt(problem), tests, name)
            return Program(code, tests, entry_point=name, setup=setup)
        if tests.lstrip().startswith("}") and self._closes_its_braces(problem, code):
            if open_braces(self.prompt(problem), SYNTAX[self.language]) == 2:
                code = code[: blanked(code, SYNTAX[self.language]).rfind("}")]
            tests = tests.lstrip().removeprefix("}")
        return Program(code, tests, self.language)

    def _closes_its_braces(self, problem: Problem, code: str) -> bool:
        """Whether `code` closes its own function and class. Normally the tests supply those braces.

        A continuation that was cut at a stop string never counts as closed. If it holds a closing
        brace that the stop string missed, MultiPL-E fails it, and scores must stay comparable.
        """
        added = code.removeprefix(self.prompt(problem).strip())
        generated = added != code and not any(stop in added for stop in self.stop_strings)
        return not generated and "}" in code and open_braces(code, SYNTAX[self.language]) == 0


TASKS = [MultiPLE(subset) for subset in SHA256]
