"""CRUXEval: given a function, predict its output, or find an input that gives an output.

The code of a sample is one expression, as in the benchmark's own files: a call of `f`, or a value.
"""

import ast
import re
from abc import abstractmethod
from collections.abc import Mapping

from overt.records import Form, Problem, Program
from overt.tasks.data import DataFile, PinnedTask, github
from overt.tasks.extraction.blocks import normalized, pick_block
from overt.tasks.extraction.python_source import parse_expression
from overt.tasks.shown_tests import PicksShownTests

# CRUXEval's prompts, exactly as Gu et al. 2024 published them (MIT), for each `--prompt`.
_INPUT_PROMPTS = {
    "direct": """\
You will be given a function f and an output in the form f(??) == output. Find any input such that\
 executing f on the input leads to the given output. There may be multiple answers, but you should\
 only output one. In [ANSWER] and [/ANSWER] tags, complete the assertion with one such input that \
will produce the output when executing the function.

[PYTHON]
def f(my_list):
    count = 0
    for i in my_list:
        if len(i) % 2 == 0:
            count += 1
    return count
assert f(??) == 3
[/PYTHON]
[ANSWER]
assert f(["mq", "px", "zy"]) == 3
[/ANSWER]

[PYTHON]
def f(s1, s2):
    return s1 + s2
assert f(??) == "banana"
[/PYTHON]
[ANSWER]
assert f("ba", "nana") == "banana"
[/ANSWER]

[PYTHON]
{code}
assert f(??) == {output}
[/PYTHON]
[ANSWER]
""",
    "cot": """\
You will be given a function f and an output in the form f(??) == output. Your task is to find any\
 input such that executing f on the input leads to the given output. There may be multiple \
answers, but only output one. First, think step by step. You MUST surround the answer with \
[ANSWER] and [/ANSWER] tags. Express your answer as a passing assertion containing the input and \
the given output.

[PYTHON]
def f(x):
    return x + 1
assert f(??) == 17
[/PYTHON]
[THOUGHT]
To find an input such that executing f on the input leads to the given output, we can work \
backwards from the given assertion. We know that f(??) == 17.\x20

Since the function f(x) returns x + 1, for f(??) to be equal to 17, the value of ?? \
should be 16.\x20
[/THOUGHT]
[ANSWER]
assert f(16) == 17
[/ANSWER]

[PYTHON]
{code}
assert f(??) == {output}
[/PYTHON]
[THOUGHT]
""",
}

_OUTPUT_PROMPTS = {
    "direct": """\
You are given a Python function and an assertion containing an input to the function. Complete the\
 assertion with a literal (no unsimplified expressions, no function calls) containing the output \
when executing the provided code on the given input, even if the function is incorrect or \
incomplete. Do NOT output any extra information. Provide the full assertion with the correct \
output in [ANSWER] and [/ANSWER] tags, following the examples.

[PYTHON]
def f(n):
    return n
assert f(17) == ??
[/PYTHON]
[ANSWER]
assert f(17) == 17
[/ANSWER]

[PYTHON]
def f(s):
    return s + "a"
assert f("x9j") == ??
[/PYTHON]
[ANSWER]
assert f("x9j") == "x9ja"
[/ANSWER]

[PYTHON]
{code}
assert f({input}) == ??
[/PYTHON]
[ANSWER]
""",
    "cot": """\
You are given a Python function and an assertion containing an input to the function. Complete the\
 assertion with a literal (no unsimplified expressions, no function calls) containing the output \
when executing the provided code on the given input, even if the function is incorrect or \
incomplete. Do NOT output any extra information. Execute the program step by step before arriving \
at an answer, and provide the full assertion with the correct output in [ANSWER] and [/ANSWER] \
tags, following the examples.

[PYTHON]
def f(s):
    s = s + s
    return "b" + s + "a"
assert f("hi") == ??
[/PYTHON]
[THOUGHT]
Let's execute the code step by step:

1. The function f is defined, which takes a single argument s.
2. The function is called with the argument "hi", so within the function, s is initially "hi".
3. Inside the function, s is concatenated with itself, so s becomes "hihi".
4. The function then returns a new string that starts with "b", followed by the value of s (which \
is now "hihi"), and ends with "a".
5. The return value of the function is therefore "bhihia".
[/THOUGHT]
[ANSWER]
assert f("hi") == "bhihia"
[/ANSWER]

[PYTHON]
{code}
assert f({input}) == ??
[/PYTHON]
[THOUGHT]
""",
}

_ASSERTION = re.compile(r"assert\s+(?=f\s*\()")
_MAX_PARSE_ATTEMPTS = 50


class CruxEval(PinnedTask, PicksShownTests):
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
    def pick_side(self, left: str, right: str | None) -> str:
        """Return the side of the model's `==` that is the answer. With no `==`, `right` is None."""

    def prompt(self, problem: Problem) -> str:
        template = self.templates[self.settings.prompt or self.prompt_formats[0]]
        return template.format_map(problem.data)

    def instruction(self, problem: Problem) -> str:
        return self.prompt(problem)

    def code(self, problem: Problem, text: str, form: Form) -> str:
        if form in ("solution", "reply"):
            return super().code(problem, text, form)
        answer = text.partition("[/ANSWER]")[0].rpartition("[ANSWER]")[2]
        return self.pick_side(*_split_assertion(answer))

    def extract(self, problem: Problem, reply: str) -> str:
        """The last assertion in the last answer tags, or in the whole reply if it has none."""
        answer = normalized(reply).rpartition("[ANSWER]")[2].partition("[/ANSWER]")[0]
        if assertions := list(_ASSERTION.finditer(answer)):
            answer = re.split(r"^\s*```|`+[.\s]*$", answer[assertions[-1].start() :], flags=re.M)[0]
        elif "```" in answer:
            answer = pick_block(answer, "python")
        return self.pick_side(*_split_assertion(answer))

    def shown_program(self, problem: Problem, code: str, prompt: str) -> None:
        """An answer is no program, and the prompt's asserts are about other functions."""


class InputPrediction(CruxEval):
    name = "cruxeval-input"
    description = "Find an input for which a function gives an output"
    templates = _INPUT_PROMPTS

    def pick_side(self, left: str, right: str | None) -> str:
        return left

    def program(self, problem: Problem, code: str) -> Program:
        call = parse_expression(code.strip())
        # Anything but a call, such as `f(0) and 7`, could give the output without an input.
        if call and not (isinstance(call, ast.Call) and getattr(call.func, "id", "") == "f"):
            return Program("", "raise AssertionError('the answer is not a call of f')")
        return _program(f"{problem.data['code']}\n", code, problem)

    def reference(self, problem: Problem) -> str:
        return f"f({problem.data['input']})"


class OutputPrediction(CruxEval):
    name = "cruxeval-output"
    description = "Predict what a function returns for an input"
    templates = _OUTPUT_PROMPTS

    def pick_side(self, left: str, right: str | None) -> str:
        return left if right is None else right

    def program(self, problem: Problem, code: str) -> Program:
        """The function is left out, so that an answer cannot call it."""
        return _program("", code, problem)

    def reference(self, problem: Problem) -> str:
        return str(problem.data["output"])


def _program(function: str, expression: str, problem: Problem) -> Program:
    code = f"{function}def _answer():\n    return eval({expression.strip()!r})\n"
    tests = f"value = _answer()\nassert {problem.data['output']} == value, f'it is {{value!r}}'\n"
    return Program(code, tests, entry_point="_answer")


def _split_assertion(answer: str) -> tuple[str, str | None]:
    """The two sides of `assert call == value`. An `==` inside a string does not divide them."""
    start = _ASSERTION.search(answer)
    text = answer[start.end() if start else 0 :].strip()
    signs = [sign.start() for sign in re.finditer("==", text)][:_MAX_PARSE_ATTEMPTS]
    whole = [at for at in signs if parse_expression(text[:at].strip())]
    if not signs or (not whole and parse_expression(text)):
        return _leading_expression(text), None
    at = (whole or signs)[0]
    return text[:at].strip(), _leading_expression(text[at + 2 :].strip())


def _leading_expression(text: str) -> str:
    """The first lines of `text` that parse as an expression, without any prose after them."""
    lines = text.split("\n")[:_MAX_PARSE_ATTEMPTS]
    starts = ("\n".join(lines[:count]) for count in range(1, len(lines) + 1))
    return next((start.strip() for start in starts if parse_expression(start)), text)


TASKS = [InputPrediction(), OutputPrediction()]
