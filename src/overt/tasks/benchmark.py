"""`Benchmark`: what every task has, whether its answers are code or patches."""

import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Literal

from overt.errors import ConfigError, InputError
from overt.records import Problem
from overt.settings.groups import TaskSettings
from overt.tasks.ids import ProblemIndex


class Benchmark(ABC):
    """Named problems, each with a prompt."""

    name: str
    version: int = 1
    """Increase it whenever a prompt, a test or the extraction changes."""
    description: str = ""
    licence: str = ""
    credit: str = ""
    language: str = "python"
    metric: Literal["pass", "majority", "none"] = "pass"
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

    def reference(self, problem: Problem) -> str:
        """The whole code of the benchmark's reference solution."""
        raise InputError(
            f"{self.name} has no solution of its own for {problem.id}",
            "score a file of samples in place of --references",
        )

    def instruction(self, problem: Problem) -> str:
        """The message that a chat model gets."""
        return script_request(self.prompt(problem), self.language, self.language.capitalize())

    def entry_point(self, problem: Problem) -> str | None:
        """The name that an answer must define. It identifies the answer in a chat reply."""
        name = problem.data.get("entry_point")
        # An entry point may be an expression that starts with a class, as `Solution().solve` is.
        start = re.match(r"\w+", name) if isinstance(name, str) else None
        return start[0] if start else None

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


def as_sent(task: Benchmark, text: str) -> str:
    """Strip a prompt's `text` if the task's `strip_prompt` is set."""
    return text.strip() if task.settings.strip_prompt else text


def _stable(value: object) -> object:
    """Encode a value that JSON cannot, in a way that is the same in every process."""
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    return getattr(value, "__qualname__", None) or getattr(value, "__dict__", None) or repr(value)
