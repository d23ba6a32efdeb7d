"""What an episode can ask for. A driver carries out each action, and sends the answer back in."""

from collections.abc import Generator, Hashable
from typing import Any, NamedTuple, TypeAlias, TypeVar

from overt.records import Completion, Outcome, Program, Prompt, SampleId, Step, Verdict
from overt.settings.groups import ScoreSettings

T = TypeVar("T")


class Generate(NamedTuple):
    """Asks the model. The answer is a `Step` with its reply."""

    sample: SampleId
    prompt: Prompt
    step: int = 1


class RunProgram(NamedTuple):
    """Runs a program in the sandbox. The answer is its `Outcome`."""

    program: Program
    limits: ScoreSettings
    key: Hashable
    """Actions with equal keys may share one run."""


class Store(NamedTuple):
    """Puts a record into the run folder. A completion and a verdict are the sample's last."""

    record: Step | Completion | Verdict


Action: TypeAlias = Generate | RunProgram | Store
Episode: TypeAlias = Generator[Action, Any, T]


def run_program(program: Program, limits: ScoreSettings) -> Episode[Outcome]:
    outcome: Outcome = yield RunProgram(program, limits, program)
    return outcome
