"""`Sandbox`: runs programs confined for a caller in Python, such as a training loop."""

from collections.abc import Iterable
from typing import Any

from overt.episodes.actions import run_program
from overt.errors import InputError
from overt.records import Outcome, Program
from overt.runs.cases import with_cases_as_tests
from overt.runs.training.warm import WarmScorer, listed
from overt.sandbox.program_files import check_files
from overt.settings.base import resolve
from overt.settings.groups import ScoreSettings, arguments, declared


class Sandbox(WarmScorer):
    """Runs programs confined, on processes that stay warm. Any thread may call it.

    It needs no `with`: its processes end at `close`, when it is collected, or when Python exits.

    Args:
        **settings: `timeout`, `memory_mb`, `isolation`, `stop_at_failure`, `python`, `sandbox`,
            `workers` and `share_programs`, as for `overt score`.
            `isolation` defaults to "separate".
    """

    def __init__(self, **settings: Any) -> None:
        layer = arguments(settings, declared([ScoreSettings]), "Sandbox")
        super().__init__(resolve(ScoreSettings, [layer]), (), "python")

    def run(self, programs: Iterable[Program]) -> list[Outcome]:
        """Run the programs, several at once, and return their outcomes in the same order.

        A fault of the machine raises `MachineError`, and the sandbox can be used again after it.

        Args:
            programs: The programs, each with its tests or its cases.
        """
        programs = listed(programs, "programs")
        for index, program in enumerate(programs):
            _check(program, place := f"programs[{index}]")
            try:
                check_files(program, self._settings.isolation)
                programs[index] = with_cases_as_tests(program)
            except InputError as error:
                raise InputError(f"{place}: {error.message}", error.hint) from None
        return self._run(run_program(program, self._settings) for program in programs)

    def __repr__(self) -> str:
        return f"Sandbox({self._describe()})"


def _check(program: object, place: str) -> None:
    if not isinstance(program, Program):
        raise InputError(
            f"{place} is of type {type(program).__name__}, not a Program",
            "make each with overt.Program(code, tests)",
        )
    for name in ("code", "tests", "setup", "language"):
        if not isinstance(value := getattr(program, name), str):
            raise InputError(
                f"{place}.{name} is of type {type(value).__name__}, not text",
                'pass a string; join lines with "\\n"; give inputs and outputs as cases',
            )
