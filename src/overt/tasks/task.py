"""`Task`: what a benchmark tells Overt. Adding a benchmark means writing one subclass."""

import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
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
from overt.tasks.shown_tests import shown_part

_FOR_EVERY_TASK = (
    *("data_dir", "protocol", "prompt_template", "prefill", "examples", "extractor"),
    "strip_prompt",
)


class Task(ABC):
    """A benchmark. A subclass must define `name`, `problems`, `prompt` and `program`.

    The other members have defaults for code completion, where the prompt is the start of the
    program. Creating a task must be cheap, so read data in `problems`, not in `__init__`.

    In every method, `problem` is one of the objects that `problems` returns.
    """

    name: str
    version: int = 1
    """Increase it whenever a prompt or a test changes."""
    description: str = ""
    licence: str = ""
    credit: str = ""
    benchmark: str = ""
    """A name shared by tasks that have the same problems. Defaults to `name`."""
    language: str = "python"
    metric: Literal["pass", "majority", "none"] = "pass"
    stop_strings: tuple[str, ...] = ()
    max_new_tokens: int = 512
    timeout: float = 3.0
    strip_prompt: bool = False
    prompt_formats: tuple[str, ...] = ()
    """The values that `--prompt` accepts. The first is the default."""
    takes: tuple[str, ...] = ()
    """The optional task settings that this task uses, such as `instruction_tokens`."""
    broken_references: Mapping[str, str] = {}
    """For each problem whose reference solution is known to fail: its id and the reason."""

    data_version: str | None = None
    """The version of the data: the one chosen with `name@version`, or the default."""
    spec: str = ""
    """The `--tasks` value that loads this task again. Defaults to its name and data version."""
    settings: TaskSettings = TaskSettings()
    """The task's defaults merged with the user's values. Set when the task is loaded."""
    _protocol: str = ""
    """The published protocol that gives the task's defaults, without its sampling settings."""
    _renderings: dict[str, dict[str, str | ConfigError]]
    """For each template of `settings`, what it gives for each problem."""
    _language_title: str = ""
    """The language's name in `instruction`, such as C++. Defaults to `language`, capitalized."""
    _isolation: Literal["shared", "separate"] = "shared"
    """The default of `isolation`. A built-in task whose values are plain data has "separate"."""
    _group_order: tuple[str, ...] = ()
    """The order in which `_groups` are shown. Others follow, as they first appear."""

    @abstractmethod
    def problems(self) -> Sequence[Problem]:
        """All problems, in the benchmark's order."""

    @abstractmethod
    def prompt(self, problem: Problem) -> str:
        """The text that a model continues, before any stripping."""

    @abstractmethod
    def program(self, problem: Problem, code: str) -> Program:
        """Combine an answer with the tests that judge it.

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
        """The message that a chat model gets. The wording is EvalPlus's, so that scores compare."""
        title = self._language_title or self.language.capitalize()
        return (
            f"Please provide a self-contained {title} script that solves the following problem "
            f"in a markdown code block:\n```{self.language}\n{self.prompt(problem).strip()}\n```"
        )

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

    def render(self, problem: Problem, chat: bool) -> Prompt:
        """Build the exact prompt that the backend gets, stripped if `strip_prompt` is set.

        Args:
            problem: The problem to ask.
            chat: True for a conversation that holds `instruction`, False for `prompt` as text.
        """
        if chat:
            return (Message("user", self._as_sent(self.instruction(problem))),)
        return self._as_sent(self.prompt(problem))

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
        return (self._as_sent(context) if form == "continuation" else context) + text

    def _examples(self, problem: Problem) -> Sequence[Mapping[str, Any]]:
        """The worked examples that a template gets if the setting `examples` is unset."""
        return ()

    def _as_sent(self, text: str) -> str:
        return text.strip() if self.settings.strip_prompt else text

    def find(self, problem_id: str | int) -> Problem | None:
        """Look up a problem. Returns None if the id matches none, or several.

        Args:
            problem_id: The id as any tool spells it: `Mbpp/2`, `mbpp/2` or `2`.
        """
        return self._index.find(problem_id)

    @cached_property
    def _index(self) -> ProblemIndex:
        return ProblemIndex(self.problems(), self.benchmark or self.name)

    def to_bigcode(self, problem: Problem, text: str, form: Form) -> str:
        """Convert a sample, given as for `code`, to bigcode-evaluation-harness's format."""
        return self.code(problem, text, form)

    def from_bigcode(self, problem: Problem, generation: str) -> tuple[str, Form]:
        """Convert `generation`, a string from that harness's file, to a sample's text and form."""
        return generation, "solution"

    def bigcode_reference(self, problem: Problem) -> Any:
        """The problem's entry in that harness's `references.json`."""
        return self.program(problem, "").tests

    def data_versions(self) -> tuple[str, ...]:
        """The data versions that `name@version` accepts."""
        return ()

    def honours(self, setting: str) -> bool:
        """Whether the task setting named `setting`, such as `fim_tokens`, affects this task."""
        if setting == "prompt":
            return bool(self.prompt_formats)
        return setting in (*_FOR_EVERY_TASK, *self.takes)

    def configure(self, layers: Sequence[Layer], files: ModelFiles | None) -> None:
        """Resolve `settings` from the user's `layers`. `files` are the model's, if it has any."""
        self.settings = pick(TaskSettings, [Layer("task", self.name, self._defaults()), *layers])
        self._renderings = {}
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
        """The task's limits and defaults as a settings layer. `chat` drops the stop strings."""
        values = {"max_new_tokens": self.max_new_tokens, "timeout": self.timeout} | self._defaults()
        if not chat and (stops := self.stops()):
            values["stop_strings"] = stops
        if self.language == "python" and self._isolation == "shared":
            values["isolation"] = "shared"
        return Layer("task", self.name, values)

    def _trusted_programs(self, problems: Iterable[Problem]) -> Iterator[tuple[Problem, Program]]:
        """Each problem's tests around its prompt's code, for the check before a run starts.

        A task whose tests are known to be sound and to need no library gives none.
        """
        for problem in problems:
            try:
                program = self.program(problem, self.context(problem))
            except Exception:  # A task may need a real answer to build its tests.
                continue
            yield problem, program

    def _shown_program(self, problem: Problem, code: str, prompt: str) -> Program | None:
        """Python `code` with only the tests that `prompt` shows. Its output becomes feedback."""
        return shown_part(self.program(problem, code), code, prompt, self.entry_point(problem))

    def _groups(self, problem: Problem) -> Mapping[str, str]:
        """The groups that get a score of their own, such as `{"library": "Pandas"}`."""
        return {}

    def _leaves_out(self, problem_id: str) -> bool:
        """Whether the benchmark has this problem, but `settings` keep it out of `problems`."""
        return False

    def _edition(self) -> str | None:
        """Which set of problems this is, for a benchmark whose name leaves that open."""
        return None

    def _notes(self, problems: Collection[Problem]) -> Sequence[str]:
        """Sentences to show with a score over `problems`."""
        return ()

    def data_sha256(self) -> str:
        """A hash that changes whenever the problems do."""
        rows = [(problem.id, dict(problem.data)) for problem in self.problems()]
        return hashlib.sha256(json.dumps(rows, default=_stable).encode()).hexdigest()

    def record(self) -> TaskRecord:
        """The task's entry in `run.json`. The run adds its problems, sample count and settings."""
        versioned = f"{self.name}@{self.data_version}" if self.data_version else self.name
        return TaskRecord(
            name=self.name,
            spec=self.spec or versioned,
            benchmark=self.benchmark or self.name,
            version=self.version,
            data_version=self.data_version,
            data_sha256=self.data_sha256(),
            edition=self._edition(),
            language=self.language,
            metric=self.metric,
            total_problems=len(self._index),
            broken_references=dict(self.broken_references),
        )


def _stable(value: object) -> object:
    """Encode a value that JSON cannot, in a way that is the same in every process."""
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    return getattr(value, "__qualname__", None) or getattr(value, "__dict__", None) or repr(value)
