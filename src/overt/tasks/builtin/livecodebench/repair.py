"""The prompt of LiveCodeBench's self-repair, as its authors word it for OpenAI's chat models."""

from overt.records import Message, Problem
from overt.tasks.builtin.livecodebench.failures import CaseFailure

_SYSTEM = (
    "You are a helpful programming assistant and an expert Python programmer. You are helping a "
    "user write a program to solve a problem. The user has written some code, but it has some "
    "errors and is not passing the tests. You will help the user by first giving a concise (at "
    "most 2-3 sentences) textual explanation of what is wrong with the code. After you have "
    "pointed out what is wrong with the code, you will then generate a fixed version of the "
    "program. You must put the entired fixed program within code delimiters only for once."
)
_USER = (
    "### Question:\n{question}\n\n### Answer:\n```python\n{code}\n```\n\n{feedback}\n### Format: "
    "Read the inputs from stdin solve the problem and write the answer to stdout (do not directly "
    "test on the sample inputs). Enclose your code within delimiters as follows.\n```python\n"
    "# YOUR CODE HERE\n```\n\n### Answer: (use the provided format with backticks)\n\n\n\nFirst "
    "reason about the code providing a textual explanation of what is wrong with the code and then "
    "generate a fixed of the program enclosed code delimiters."
)
_GOT = {
    "wrong": "a wrong answer.\nInput: {input}\nGenerated Output: {output}\nExpected: {expected}",
    "timeout": "time limit exceeded.\nTimeoutException()\nInput: {input}\nExpected: {expected}",
    "error": "a runtime error.\nInput: {input}\nExpected: {expected}\n{error}",
}
_BEFORE_ANY_CASE = "the following compilation error.\n{error}"


def repair_feedback(failure: CaseFailure) -> str:
    """What the authors tell a model of its first failing case, which may be a private one."""
    wording = _BEFORE_ANY_CASE if failure.input is None else _GOT[failure.kind]
    fields = vars(failure) | {"error": _as_repr(failure.error)}
    return f"The above code is incorrect and got {wording.format_map(fields)}"


def repair_messages(problem: Problem, code: str, feedback: str) -> tuple[Message, ...]:
    """A new conversation, which holds the code and not the reply that it came from."""
    user = _USER.format(question=problem.data["question_content"], code=code, feedback=feedback)
    return Message("system", _SYSTEM), Message("user", user)


def _as_repr(last_line: str) -> str:
    """The exception's `repr`, which the authors show, from the last line of its traceback."""
    name, _, message = last_line.partition(": ")
    if not name.isidentifier():
        return last_line
    return f"{name}({message if name == 'KeyError' or not message else repr(message)})"
