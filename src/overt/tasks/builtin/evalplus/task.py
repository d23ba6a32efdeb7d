"""HumanEval+ and MBPP+: many more inputs, graded against what the reference returns for them."""

import json
from collections.abc import Mapping
from functools import cached_property

from overt.records import Problem, Program
from overt.tasks.builtin.evalplus.rules import RULES, SHAPES
from overt.tasks.builtin.humaneval import HumanEvalFormat
from overt.tasks.builtin.mbpp import Mbpp
from overt.tasks.data import DataFile, PinnedTask, embedded_source, github

_TIME_FACTOR = 30
"""120 s in all: EvalPlus allows 4 s per input, and 60 s each for the base and the plus inputs."""


class _PlusTask(HumanEvalFormat, PinnedTask):
    credit = "Liu et al. 2023, EvalPlus"
    timeout = 4.0

    def program(self, problem: Problem, code: str) -> Program:
        name = problem.data["entry_point"]
        return Program(
            code,
            _tests("evalplus/grader", name, RULES.get(problem.id, "same"), problem.data["atol"]),
            entry_point=name,
            setup="report_base(False)",
            time_factor=_TIME_FACTOR,
            oracle=self._oracle(problem),
        )

    def _oracle(self, problem: Problem) -> Program:
        if problem.id not in self._oracles:
            row, name = problem.data, problem.data["entry_point"]
            inputs = json.dumps([row["base_input"], list(row["plus_input"])])
            tests = _tests("evalplus/recorder", name, inputs, SHAPES.get(problem.id, "same"))
            self._oracles[problem.id] = Program(self.reference(problem), tests, entry_point=name)
        return self._oracles[problem.id]

    @cached_property
    def _oracles(self) -> dict[str, Program]:
        return {}


def _releases(name: str, file: str, pins: Mapping[str, tuple[str, str]]) -> dict[str, DataFile]:
    """The data file of each version. `pins` gives each version's commit and sha256."""
    repository = f"evalplus/{name}_release"
    return {
        version: DataFile(f"{name}/{version}/{file}", github(repository, commit, file), sha256)
        for version, (commit, sha256) in pins.items()
    }


class HumanEvalPlus(_PlusTask):
    name = "humanevalplus"
    benchmark = "humanevalplus"
    description = "HumanEval with about 750 more inputs for each problem"
    licence = "Apache-2.0 and MIT"
    data_version = "v0.1.10"
    versions = _releases(
        name,
        "HumanEvalPlus.jsonl.gz",
        {
            "v0.1.10": (
                "200defce9e3429d28ca215b6dd061c0f7f31c18b",
                "272720b90ac375502c8ed23cd791c2a93dfb22a911641a494da74a426c09f101",
            ),
            "v0.1.9": (
                "68cd26d53a0dec69f85eafe1f82a2a74155a2bd6",
                "e62f4130146963d969da64553f407a66e52d095adbfed4ee6733b4d59e14a3ed",
            ),
        },
    )


class UnstrippedHumanEvalPlus(HumanEvalPlus):
    name = "humanevalplus-unstripped"
    description = "HumanEval+ with each prompt's last newline kept"
    strip_prompt = False


class MbppPlus(_PlusTask):
    name = "mbppplus"
    description = "MBPP's checked problems with about 100 more inputs for each"
    licence = "Apache-2.0 and CC BY 4.0"
    stop_strings = Mbpp.stop_strings
    strip_prompt = False
    data_version = "v0.2.0"
    versions = _releases(
        name,
        "MbppPlus.jsonl.gz",
        {
            "v0.2.0": (
                "dadf43da556a00f7bacd71cb154f2932757d9144",
                "af43697e8791c4c149bdfd6b489d8b5412507551ac20e28a439f650b8225db63",
            ),
            "v0.1.0": (
                "f995b084ce4658b7647d6f4a91cd93626faeee75",
                "57d639e77667d88930052b2b07212011c25c0bab94dfc1f19d15e1f7f558bfa9",
            ),
        },
    )


def _tests(module: str, entry_point: str, *arguments: object) -> str:
    """Test code that embeds `module`'s source and calls its `main` with the entry point.

    The entry point is first taken out of the globals, where it might shadow a built-in.
    """
    start = f"_function = globals().pop({entry_point!r})"
    return f"{start}\n{embedded_source(module)}\nmain(_function, *{arguments!r})"


TASKS = [HumanEvalPlus(), UnstrippedHumanEvalPlus(), MbppPlus()]
