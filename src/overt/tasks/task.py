"""`Task`: what a benchmark tells Overt. Adding a benchmark means writing one subclass."""

import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Literal

from overt.errors import ConfigError, InputError
from overt.records import Form, Problem, Program
from overt.settings.groups import TaskSettings
from overt.tasks.extraction.blocks import pick_block
from overt.tasks.extraction.python import python_answer
from overt.tasks.ids import ProblemIndex


class Task(ABC):
    """A benchmark. A subclass must define `name`, `problems`, `prompt` and `program`.

    The other members have defaults for code completion, where the prompt is the start of the
    program. Creating a task must be cheap, so read data in `problems`, not in `__init__`.

    In every method, `problem` is one of the objects that `problems` returns.
    """

    name: str
    version: int = 1
    """Increase it whenever a prompt, a test or the extraction changes."""
    description: str = ""
    licence: str = ""
    credit: str = ""
    language: str = "python"
    metric: Literal["pass", "majority", "none"] = "pass"
    stop_strings: tuple[str, ...] = ()
    max_new_tokens: int = 512
    timeout: float = 3.0
    strip_prompt: bool = False

    # Overt sets these when it loads the task.
    spec: str = ""
    """The `--tasks` value that loads this task again. Defaults to its name and data version."""
    settings: TaskSettings = TaskSettings()
    """The task's defaults merged with the user's values."""
    _renderings: dict[str, dict[str, str | ConfigError]]
    """For each template of `settings`, what it gives for each problem."""

    @abstractmethod
    def problems(self) -> Sequence[Problem]:
        """All problems, in the benchmark's order."""

    @abstractmethod
    def prompt(self, problem: Problem) -> str:
        """The text that a model continues, before any stripping."""

    @abstractmethod
    def program(self, problem: Problem, code: str) -> Program:
        """Combine an answer with the tests that check it.

        Args:
            problem: The problem that was answered.
            code: The whole code of the answer, as the method `code` or `reference` returns it.
        """

    def reference(self, problem: Problem) -> str:
        """The whole code of the benchmark's reference solution."""
        raise InputError(
            f"{self.name} has no solution of its own for {problem.id}",
            "score a file of samples in place of --references",
        )

    def instruction(self, problem: Problem) -> str:
        """The message that a chat model gets."""
        return script_request(self.prompt(problem), self.language, self.language.capitalize())

    def context(self, problem: Problem) -> str:
        """The code that the model's text is appended to. Override it if the prompt is not code."""
        return self.prompt(problem)

    def entry_point(self, problem: Problem) -> str | None:
        """The name that an answer must define. It identifies the answer in a chat reply."""
        name = problem.data.get("entry_point")
        # An entry point may be an expression that starts with a class, as `Solution().solve` is.
        start = re.match(r"\w+", name) if isinstance(name, str) else None
        return start[0] if start else None

    def extract(self, problem: Problem, reply: str) -> str:
        """Extract the whole code of the answer from a chat reply.

        Args:
            problem: The problem that was answered.
            reply: The model's reply after its reasoning, with any prose and code fences.
        """
        if self.language == "python":
            return python_answer(reply, self.context(problem), self.entry_point(problem))
        return pick_block(reply, self.language, self.entry_point(problem))

    def code(self, problem: Problem, text: str, form: Form) -> str:
        """Turn a sample's text into the whole code of the answer.

        Args:
            problem: The problem that was answered.
            text: The sample. The backend has already cut it at stop strings; this method does not.
            form: What `text` is: a "continuation" of the prompt as it was sent, a "completion" of
                the unstripped prompt, a whole "solution", or a chat "reply".
        """
        if form == "solution":
            return text
        if form == "reply":
            return self.extract(problem, text)
        context = self.context(problem)
        return (as_sent(self, context) if form == "continuation" else context) + text

    def find(self, problem_id: str | int) -> Problem | None:
        """Look up a problem. Returns None if the id matches none, or several.

        Args:
            problem_id: The id as any tool spells it: `Mbpp/2`, `mbpp/2` or `2`.
        """
        return self._index.find(problem_id)

    @cached_property
    def _index(self) -> ProblemIndex:
        return ProblemIndex(self.problems(), self.name)

    def data_sha256(self) -> str:
        """A hash that changes whenever the problems do."""
        rows = [(problem.id, dict(problem.data)) for problem in self.problems()]
        return hashlib.sha256(json.dumps(rows, default=_stable).encode()).hexdigest()


def script_request(prompt: str, language: str, title: str) -> str:
    """Ask for a script in EvalPlus's words, so that scores compare. `title` names `language`."""
    return (
        f"Please provide a self-contained {title} script that solves the following problem "
        f"in a markdown code block:\n```{language}\n{prompt.strip()}\n```"
    )


def as_sent(task: Task, text: str) -> str:
    """Strip a prompt's `text` if the task's `strip_prompt` is set."""
    return text.strip() if task.settings.strip_prompt else text


def _stable(value: object) -> object:
    """Encode a value that JSON cannot, in a way that is the same in every process."""
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    return getattr(value, "__qualname__", None) or getattr(value, "__dict__", None) or repr(value)
