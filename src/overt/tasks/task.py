"""`Task`: what a benchmark tells Overt. Adding a benchmark means writing one subclass."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from overt.config.layers import Layer
from overt.config.prompting import TaskSettings
from overt.config.run_record import TaskRecord
from overt.records import Form, Problem, Program, Prompt


class Task(ABC):
    """A benchmark. A subclass gives `name` and the four abstract methods."""

    name: str
    version: int = 1
    description: str = ""
    language: str = "python"
    stop_strings: tuple[str, ...] = ()
    max_new_tokens: int = 512
    timeout: float = 3.0
    strip_prompt: bool = False
    broken_references: Mapping[str, str] = {}

    settings: TaskSettings = TaskSettings()
    """Resolved from this task's own layer and the user's, when the task is loaded."""

    @abstractmethod
    def problems(self) -> Sequence[Problem]:
        """All problems, in the benchmark's order."""

    @abstractmethod
    def prompt(self, problem: Problem) -> str:
        """The text that a model continues, before any stripping."""

    @abstractmethod
    def program(self, problem: Problem, code: str) -> Program:
        """`code` together with the tests that judge it."""

    @abstractmethod
    def reference(self, problem: Problem) -> str:
        """The benchmark's own solution, as `code`."""

    def render(self, problem: Problem, chat: bool) -> Prompt:
        """Exactly what the backend gets."""
        raise NotImplementedError

    def code(self, problem: Problem, text: str, form: Form) -> str:
        """The candidate's whole code. It never cuts `text` at stop strings: backends do that."""
        raise NotImplementedError

    def layer(self, chat: bool) -> Layer:
        """What the benchmark needs, from any group of settings."""
        values: dict[str, Any] = {
            "max_new_tokens": self.max_new_tokens,
            "timeout": self.timeout,
            "strip_prompt": self.strip_prompt,
        }
        if self.stop_strings and not chat:
            values["stop_strings"] = self.stop_strings
        return Layer("task", self.name, values)

    def record(self) -> TaskRecord:
        """The task's identity. The run fills in its problems, sample count and settings."""
        raise NotImplementedError
