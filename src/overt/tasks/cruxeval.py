"""CRUXEval: given a function, predict its output, or find an input that gives an output.

The code of a sample is one expression, as in the benchmark's own files: a call of `f`, or a value.
"""

import ast
import re
from abc import abstractmethod
from collections.abc import Mapping

from overt.records import Form, Problem, Program
from overt.tasks import cruxeval_prompts
from overt.tasks.data import DataFile, github
from overt.tasks.pinned import PinnedTask
from overt.tasks.python_source import parse
from overt.tasks.replies import pick_block, without_reasoning
from overt.tasks.task import Task

_ASSERTION = re.compile(r"assert\s+(?=f\s*\()")
_MOST_TRIES = 50


class CruxEval(PinnedTask):
    licence = "MIT"
    credit = "Gu et al. 2024, Meta"
    prompt_formats = ("direct", "cot")
    stop_strings = ("[/ANSWER]",)
    max_new_tokens = 1024
    id_field = "id"
    templates: Mapping[str, str]
    data = DataFile(
        "cruxeval/cruxeval.jsonl",
        github(
            "facebookresearch/cruxeval",
            "190faf16d175b5847b0af05d937872b1fb395942",
            "data/cruxeval.jsonl",
        ),
        "8368b81047dc5014e4caf5a2f97604eff7644e0ecd7415e3ceeb184bbc2e0c96",
    )

    @abstractmethod
    def answer_in(self, left: str, right: str | None) -> str:
        """The answer, from the two sides of the model's `==`."""

    def prompt(self, problem: Problem) -> str:
        template = self.templates[self.settings.prompt or self.prompt_formats[0]]
        return template.format_map(problem.data)

    def instruction(self, problem: Problem) -> str:
        return self.prompt(problem)

    def code(self, problem: Problem, text: str, form: Form) -> str:
        if form == "solution":
            return text
        if form == "reply":
            return self.extract(problem, text)
        return self.answer_in(*_sides(text.partition("[/ANSWER]")[0].rpartition("[ANSWER]")[2]))

    def extract(self, problem: Problem, reply: str) -> str:
        """The last assertion in the last answer tags, or in the whole reply if it has none."""
        answer = without_reasoning(reply).rpartition("[ANSWER]")[2].partition("[/ANSWER]")[0]
        if assertions := list(_ASSERTION.finditer(answer)):
            answer = re.split(r"^\s*```|`+[.\s]*$", answer[assertions[-1].start() :], flags=re.M)[0]
        elif "```" in answer:
            answer = pick_block(answer, "python")
        return self.answer_in(*_sides(answer))

    def bigcode_reference(self, problem: Problem) -> list[str]:
        return [problem.data[field] for field in ("code", "input", "output")]


class InputPrediction(CruxEval):
    name = "cruxeval-input"
    description = "Find an input for which a function gives an output"
    templates = cruxeval_prompts.INPUT

    def answer_in(self, left: str, right: str | None) -> str:
        return left

    def program(self, problem: Problem, code: str) -> Program:
        call = _expression(code)
        # Anything but a call, such as `f(0) and 7`, could give the output without an input.
        if call and not (isinstance(call, ast.Call) and getattr(call.func, "id", "") == "f"):
            return Program("", "raise AssertionError('the answer is not a call of f')")
        return _judged(f"{problem.data['code']}\n", code, problem)

    def reference(self, problem: Problem) -> str:
        return f"f({problem.data['input']})"


class OutputPrediction(CruxEval):
    name = "cruxeval-output"
    description = "Predict what a function returns for an input"
    templates = cruxeval_prompts.OUTPUT

    def answer_in(self, left: str, right: str | None) -> str:
        return left if right is None else right

    def program(self, problem: Problem, code: str) -> Program:
        """The function is left out, so that an answer cannot call it."""
        return _judged("", code, problem)

    def reference(self, problem: Problem) -> str:
        return str(problem.data["output"])


def _judged(given: str, expression: str, problem: Problem) -> Program:
    code = f"{given}def _answer():\n    return eval({expression.strip()!r})\n"
    tests = f"value = _answer()\nassert {problem.data['output']} == value, f'it is {{value!r}}'\n"
    return Program(code, tests, entry_point="_answer")


def _expression(text: str) -> ast.expr | None:
    statements = parse(text.strip()) or []
    node = statements[0].node if len(statements) == 1 else None
    return node.value if isinstance(node, ast.Expr) else None


def _sides(answer: str) -> tuple[str, str | None]:
    """The two sides of `assert call == value`. An `==` inside a string does not divide them."""
    start = _ASSERTION.search(answer)
    text = answer[start.end() if start else 0 :].strip()
    signs = [sign.start() for sign in re.finditer("==", text)][:_MOST_TRIES]
    whole = [at for at in signs if _expression(text[:at])]
    if not signs or (not whole and _expression(text)):
        return _leading_expression(text), None
    at = (whole or signs)[0]
    return text[:at].strip(), _leading_expression(text[at + 2 :].strip())


def _leading_expression(text: str) -> str:
    """The first lines that make an expression, without the words that may follow them."""
    lines = text.split("\n")
    starts = ("\n".join(lines[:count]) for count in range(1, min(len(lines), _MOST_TRIES) + 1))
    return next((start.strip() for start in starts if _expression(start)), text)


def tasks() -> list[Task]:
    return [InputPrediction(), OutputPrediction()]
