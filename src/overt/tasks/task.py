"""`Task`: what a benchmark tells Overt. Adding a benchmark means writing one subclass."""

import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal

from overt.checkpoints.model_files import ModelFiles
from overt.errors import ConfigError, InputError
from overt.records import Form, Message, Problem, Program, Prompt
from overt.run_record import TaskRecord
from overt.settings.base import pick
from overt.settings.groups import TaskSettings
from overt.settings.layers import Layer
from overt.tasks.extraction.blocks import pick_block
from overt.tasks.extraction.python import python_answer
from overt.tasks.ids import ProblemIndex


class Task(ABC):
    """A benchmark. A subclass gives `name`, `problems`, `prompt` and `program`.

    The other attributes and methods suit a prompt that is the start of the program. Making a
    task must be cheap: data is read in `problems`, not before.
    """

    name: str
    version: int = 1
    """Raised whenever a prompt or a test changes."""
    description: str = ""
    licence: str = ""
    credit: str = ""
    benchmark: str = ""
    """Shared by tasks that hold the same problems; unset, the task's name."""
    language: str = "python"
    metric: Literal["pass", "majority", "none"] = "pass"
    stop_strings: tuple[str, ...] = ()
    max_new_tokens: int = 512
    timeout: float = 3.0
    strip_prompt: bool = False
    prompt_formats: tuple[str, ...] = ()
    """What `--prompt` may choose. The first is the default."""
    takes: tuple[str, ...] = ()
    """The further prompt settings that the task honours, such as `instruction_tokens`."""
    broken_references: Mapping[str, str] = {}
    """The reason why a problem's own solution fails, by the problem's id."""

    data_version: str | None = None
    """What `name@version` chose, or the default."""
    spec: str = ""
    """What `--tasks` takes to load the task again; unset, its name and data version."""
    settings: TaskSettings = TaskSettings()
    """Resolved from the task's own values and the user's, when the task is loaded."""

    @abstractmethod
    def problems(self) -> Sequence[Problem]:
        """All problems, in the benchmark's order."""

    @abstractmethod
    def prompt(self, problem: Problem) -> str:
        """The text that a model continues, before any stripping."""

    @abstractmethod
    def program(self, problem: Problem, code: str) -> Program:
        """`code` together with the tests that judge it."""

    def reference(self, problem: Problem) -> str:
        """The benchmark's own solution, as `code`."""
        raise InputError(
            f"{self.name} has no solution of its own for {problem.id}",
            "score a file of samples in place of --references",
        )

    def instruction(self, problem: Problem) -> str:
        """The message that a chat model gets. The wording is EvalPlus's, so that scores compare."""
        return (
            f"Please provide a self-contained {self.language.capitalize()} script that solves the "
            "following problem in a markdown code block:\n"
            f"```{self.language}\n{self.prompt(problem).strip()}\n```"
        )

    def context(self, problem: Problem) -> str:
        """The code that a continuation is added to. Override it if the prompt is not code."""
        return self.prompt(problem)

    def entry_point(self, problem: Problem) -> str | None:
        """The name that an answer must define, which tells it from the other code in a reply."""
        name = problem.data.get("entry_point")
        # An entry point may be an expression that starts with a class, as `Solution().solve` is.
        start = re.match(r"\w+", name) if isinstance(name, str) else None
        return start[0] if start else None

    def extract(self, problem: Problem, reply: str) -> str:
        """The whole code of a chat reply."""
        if self.language == "python":
            return python_answer(reply, self.context(problem), self.entry_point(problem))
        return pick_block(reply, self.language, self.entry_point(problem))

    def render(self, problem: Problem, chat: bool) -> Prompt:
        """Exactly what the backend gets."""
        if chat:
            return (Message("user", self._as_sent(self.instruction(problem))),)
        return self._as_sent(self.prompt(problem))

    def code(self, problem: Problem, text: str, form: Form) -> str:
        """The candidate's whole code. It never cuts `text` at stop strings: backends do that."""
        if form == "solution":
            return text
        if form == "reply":
            return self.extract(problem, text)
        context = self.context(problem)
        return (self._as_sent(context) if form == "continuation" else context) + text

    def _as_sent(self, text: str) -> str:
        return text.strip() if self.settings.strip_prompt else text

    def find(self, problem_id: str | int) -> Problem | None:
        """The problem with this id, as any tool spells it: `Mbpp/2`, `mbpp/2` or `2`."""
        return self._index.find(problem_id)

    @cached_property
    def _index(self) -> ProblemIndex:
        return ProblemIndex(self.problems(), self.benchmark or self.name)

    def to_bigcode(self, problem: Problem, text: str, form: Form) -> str:
        """A sample as a string of bigcode-evaluation-harness's `generations.json`."""
        return self.code(problem, text, form)

    def from_bigcode(self, problem: Problem, generation: str) -> tuple[str, Form]:
        """The text and form of the sample that a string of `generations.json` stands for."""
        return generation, "solution"

    def bigcode_reference(self, problem: Problem) -> Any:
        """The problem's entry in that harness's `references.json`."""
        return self.program(problem, "").tests

    def data_versions(self) -> tuple[str, ...]:
        """What `name@version` may choose."""
        return ()

    def honours(self, setting: str) -> bool:
        """Whether the prompt setting `setting` has an effect on this task."""
        if setting == "prompt":
            return bool(self.prompt_formats)
        return setting in ("data_dir", "strip_prompt", *self.takes)

    def configure(self, layers: Sequence[Layer], files: ModelFiles | None) -> None:
        """Resolve `settings` from the user's `layers`. `files` are the model's, if it has any."""
        self.settings = pick(TaskSettings, [Layer("task", self.name, self._defaults()), *layers])
        if self.prompt_formats and self.settings.prompt not in self.prompt_formats:
            raise ConfigError(
                f"{self.name} has no prompt format called {self.settings.prompt}",
                f"pass --prompt with one of {', '.join(self.prompt_formats)}",
            )

    def _defaults(self) -> dict[str, Any]:
        values: dict[str, Any] = {"strip_prompt": self.strip_prompt}
        if self.prompt_formats:
            values["prompt"] = self.prompt_formats[0]
        return values

    def stops(self) -> tuple[str, ...]:
        """The stop strings. Override it if they depend on `settings`."""
        return tuple(self.stop_strings)

    def layer(self, chat: bool) -> Layer:
        """What the benchmark needs, from any group of settings."""
        values = {"max_new_tokens": self.max_new_tokens, "timeout": self.timeout} | self._defaults()
        if not chat and (stops := self.stops()):
            values["stop_strings"] = stops
        return Layer("task", self.name, values)

    def data_sha256(self) -> str:
        """A hash that changes whenever the problems do."""
        rows = [(problem.id, dict(problem.data)) for problem in self.problems()]
        return hashlib.sha256(json.dumps(rows, default=_stable).encode()).hexdigest()

    def record(self) -> TaskRecord:
        """The task's identity. The run fills in its problems, sample count and settings."""
        versioned = f"{self.name}@{self.data_version}" if self.data_version else self.name
        return TaskRecord(
            name=self.name,
            spec=self.spec or versioned,
            benchmark=self.benchmark or self.name,
            version=self.version,
            data_version=self.data_version,
            data_sha256=self.data_sha256(),
            language=self.language,
            metric=self.metric,
            total_problems=len(self._index),
            broken_references=dict(self.broken_references),
        )


def _stable(value: object) -> object:
    """A value that JSON lacks, written the same way in every process."""
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    return getattr(value, "__qualname__", None) or getattr(value, "__dict__", None) or repr(value)
