"""HumanEval as an instruction in plain text, for tuned models that are run without `--chat`."""

import ast
import re

from overt.records import Form, Problem
from overt.tasks.builtin.humaneval import HumanEval
from overt.tasks.extraction.python import python_answer
from overt.tasks.extraction.python_source import parse_prompt

_WIZARD = (
    "Below is an instruction that describes a task. Write a response that appropriately completes "
    "the request.\n\n\n### Instruction:\n{}\n\n### Response:"
)


class InstructHumanEval(HumanEval):
    """The instruction and the context are rebuilt from HumanEval's prompts."""

    name = "instruct-humaneval"
    description = "HumanEval as an instruction; the answer starts with the signature"
    credit = "Chen et al. 2021, OpenAI; prompt format by CodeParrot"
    own_stops: tuple[str, ...] = ("if __name__", "\nprint", "\nclass")
    strip_prompt = False
    takes: tuple[str, ...] = ("instruction_tokens",)

    @property
    def stop_strings(self) -> tuple[str, ...]:  # type: ignore[override]
        markers = (token for token in self.settings.instruction_tokens if token.strip())
        return tuple(dict.fromkeys((*self.own_stops, *markers)))

    def instruction(self, problem: Problem) -> str:
        signature = _up_to_signature(problem).rpartition("def ")[2].removesuffix(":")
        return (
            f"Write a function {signature} to solve the following problem:\n{_docstring(problem)}"
        )

    def prompt(self, problem: Problem) -> str:
        user, end, assistant = self.settings.instruction_tokens or ("", "", "\n")
        return user + self.instruction(problem) + end + assistant + self.context(problem)

    def context(self, problem: Problem) -> str:
        return _up_to_signature(problem)

    def extract(self, problem: Problem, reply: str) -> str:
        return python_answer(reply, problem.data["prompt"], problem.data["entry_point"])

    def code(self, problem: Problem, text: str, form: Form) -> str:
        if form == "completion":
            return str(problem.data["prompt"] + text)
        if form == "continuation":
            return self.continued(problem, text)
        return super().code(problem, text, form)

    def continued(self, problem: Problem, text: str) -> str:
        """The protocol ends the function at the first line that is not indented."""
        return self.context(problem) + re.split(r"(?<=\n)(?=\S)", text, maxsplit=1)[0]


class WithoutContext(InstructHumanEval):
    name = "instruct-humaneval-nocontext"
    description = "HumanEval as an instruction; the model writes the whole answer"

    def context(self, problem: Problem) -> str:
        return ""

    def continued(self, problem: Problem, text: str) -> str:
        return self.extract(problem, text)


class Wizard(WithoutContext):
    name = "instruct_wizard_humaneval"
    description = "HumanEval in WizardCoder's instruction format"
    credit = "Chen et al. 2021, OpenAI; prompt by Luo et al. 2023"
    own_stops = ()
    takes = ()

    def instruction(self, problem: Problem) -> str:
        tabbed = problem.data["prompt"].replace("    ", "\t")
        return f"Create a Python script for this problem:\n{tabbed}"

    def prompt(self, problem: Problem) -> str:
        return _WIZARD.format(self.instruction(problem))

    def extract(self, problem: Problem, reply: str) -> str:
        return super().extract(problem, reply.replace("\t", "    "))


def _function(problem: Problem) -> ast.stmt:
    """The function to be written, which ends the prompt."""
    return parse_prompt(problem.data["prompt"])[-1].node


def _up_to_signature(problem: Problem) -> str:
    """The prompt's imports and helpers, and the line that starts the function."""
    lines = problem.data["prompt"].split("\n")
    return "\n".join(lines[: _function(problem).lineno]).strip()


def _docstring(problem: Problem) -> str:
    """The function's docstring as source text: escapes are kept, indentation is removed."""
    text = next(n for n in ast.walk(_function(problem)) if isinstance(n, ast.Expr))
    source = ast.get_source_segment(problem.data["prompt"], text) or ""
    return "\n".join(line.strip() for line in source[3:-3].split("\n") if line.strip())


TASKS = [InstructHumanEval(), WithoutContext(), Wizard()]
