"""What an episode can ask for. A driver carries out each action, and sends the answer back in."""

from collections.abc import Callable, Generator, Hashable, Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeAlias, TypeVar

from overt.records import (
    Completion,
    Outcome,
    Program,
    Prompt,
    SampleId,
    Step,
    Tools,
    Unanswered,
    Verdict,
)
from overt.settings.groups import ScoreSettings
from overt.workspaces.spec import WorkspaceSpec
from overt.workspaces.workspace import Workspace

T = TypeVar("T")


class Generate(NamedTuple):
    """Asks the model. The answer is a `Step` with its reply."""

    sample: SampleId
    prompt: Prompt
    step: int = 1
    tools: Tools | None = None


class RunProgram(NamedTuple):
    """Runs a program in the sandbox. The answer is its `Outcome`."""

    program: Program
    limits: ScoreSettings
    key: Hashable
    """Actions with equal keys may share one run."""


class Open(NamedTuple):
    """Starts the episode's workspace, which lasts until `Verify` or the episode's end."""

    spec: WorkspaceSpec
    prepare: Callable[[Workspace], None]


class Exec(NamedTuple):
    """Runs a program in the episode's workspace. The answer is its `CommandResult`."""

    command: tuple[str, ...]
    cwd: str
    timeout: float
    env: Mapping[str, str]
    max_output: int


class Verify(NamedTuple):
    """Calls `test` on a fresh workspace. The answer is its `Outcome`."""

    spec: WorkspaceSpec
    test: Callable[[Workspace], Outcome]


class Await(NamedTuple):
    """Waits for the work of another program, such as Harbor. The answer is its result."""

    future: Future[Any]


class Store(NamedTuple):
    """Puts a record into the run folder. A completion and a verdict are the sample's last."""

    record: Step | Completion | Verdict | Unanswered


InWorkspace: TypeAlias = Open | Exec | Verify
"""A fault of the image or the machine is thrown into the episode, as a `MachineError`."""
Action: TypeAlias = Generate | RunProgram | InWorkspace | Await | Store
Episode: TypeAlias = Generator[Action, Any, T]


def run_program(program: Program, limits: ScoreSettings) -> Episode[Outcome]:
    outcome: Outcome = yield RunProgram(program, limits, program)
    return outcome
