"""The plain, frozen data that moves through a run.

Problem -> Request -> Completion -> Program -> Verdict
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias


class SampleId(NamedTuple):
    """What identifies a sample. Its position in a file or a batch never does."""

    task: str
    problem_id: str
    sample: int


@dataclass(frozen=True)
class Message:
    """One turn of a conversation."""

    role: str
    content: str


Prompt: TypeAlias = str | tuple[Message, ...]
"""Text to continue, or a conversation for the model's chat template."""


@dataclass(frozen=True)
class Problem:
    """One problem of a benchmark: its own id, and its row of the benchmark's data."""

    id: str
    data: Mapping[str, Any]


@dataclass(frozen=True)
class Request:
    """The samples still wanted for one prompt."""

    task: str
    problem_id: str
    prompt: Prompt
    samples: tuple[int, ...]


FinishReason: TypeAlias = Literal["stop", "eos", "length", "context"]
"""A stop string, an end token, the token budget, or no room left in the context."""

Form: TypeAlias = Literal["continuation", "completion", "solution", "reply"]
"""What a text is: it continues the prompt as the task rendered it; it continues the benchmark's
unstripped prompt, as in human-eval's files; it is a whole program; it is a chat reply."""


@dataclass(frozen=True)
class Completion:
    """One sample's text. A sample made by another tool has no finish reason and no counts."""

    task: str
    problem_id: str
    sample: int
    text: str
    finish_reason: FinishReason | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    form: Form = "continuation"
    token_ids: tuple[int, ...] | None = field(default=None, compare=False, repr=False)
    """The generated ids, without a final end token, where the backend knows them. Not stored."""

    @property
    def id(self) -> SampleId:
        return SampleId(self.task, self.problem_id, self.sample)


@dataclass(frozen=True)
class Program:
    """A candidate's code, and the trusted tests that judge it.

    In Python, `code` and `tests` run in separate processes. The tests see the code's top-level
    names, except built-in names and those that `setup` defines; `entry_point` always comes from the
    code. They can also call `report_answer(value)` and `report_base(passed)`, which fill the
    `Outcome`; `call_each`, for many inputs; and, for a `script`, `run_script(stdin) -> stdout`.
    In other languages the two are joined into one source file.
    """

    code: str
    tests: str
    language: str = "python"
    entry_point: str | None = None
    setup: str = ""
    """Trusted code that the tests need first, such as the helper functions of a prompt."""
    script: bool = False
    """The code reads standard input, so it runs only when the tests call `run_script`."""
    time_factor: float = 1.0
    """Each call of the code gets the time limit, and all calls together this many times it."""
    oracle: "Program | None" = None
    """A trusted program whose tests call `record(value)`. It runs once and its values are cached;
    these tests get them in order from `recorded()`."""


Status: TypeAlias = Literal[
    "passed", "failed", "error", "syntax", "timeout", "memory", "output", "exited", "context"
]
"""`context` is for a prompt that did not fit, so that no program ran."""


@dataclass(frozen=True)
class Outcome:
    """What the sandbox found out about a program."""

    status: Status
    output: str = ""
    """The failing assertion or error, and the end of what the program printed."""
    cpu_seconds: float = 0.0
    base_passed: bool | None = None
    """For tests in two parts, whether the base part passed."""
    answer: str | None = None


@dataclass(frozen=True)
class Verdict:
    """A sample's outcome, with the code that was run."""

    task: str
    problem_id: str
    sample: int
    status: Status
    output: str = ""
    cpu_seconds: float = 0.0
    base_passed: bool | None = None
    answer: str | None = None
    code: str = ""

    @property
    def id(self) -> SampleId:
        return SampleId(self.task, self.problem_id, self.sample)


@dataclass(frozen=True)
class RenderedPrompt:
    """The exact text that the model was given for a problem."""

    task: str
    problem_id: str
    text: str
