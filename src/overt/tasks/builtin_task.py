"""`BuiltinTask`: what Overt knows of the benchmarks that it ships, beyond what any task says."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property
from typing import Any

from overt.records import Problem
from overt.tasks.benchmark import Benchmark
from overt.tasks.ids import ProblemIndex
from overt.tasks.task import Task


class Builtin(Benchmark):
    """A benchmark whose code ships with Overt."""

    benchmark: str = ""
    """A name shared by tasks that have the same problems. Defaults to `name`."""
    data_version: str | None = None
    """The version of the data: the one chosen with `name@version`, or the default."""
    versions: Mapping[str, object] = {}
    """The data of each version that `name@version` accepts."""
    protocol: str = ""
    """The published protocol that gives the task's defaults, without its sampling settings."""
    prompt_formats: tuple[str, ...] = ()
    """The values that `--prompt` accepts. The first is the default."""
    takes: tuple[str, ...] = ()
    """The optional task settings that this task uses, such as `instruction_tokens`."""
    broken_references: Mapping[str, str] = {}
    """For each problem whose reference solution is known to fail: its id and the reason."""

    def details(self, problems: Collection[Problem]) -> dict[str, Any]:
        """Return further fields for the `TaskRecord` of a run over `problems`, such as `notes`."""
        return {}

    @cached_property
    def _index(self) -> ProblemIndex:
        return ProblemIndex(self.problems(), benchmark_of(self))


class BuiltinTask(Builtin, Task):
    """A built-in task of code. Its tests are known to be sound, so no run checks them."""


def benchmark_of(task: Benchmark) -> str:
    """Return the name that `task` shares with the tasks that have the same problems."""
    return (task.benchmark if isinstance(task, Builtin) else "") or task.name


def other_versions(task: Benchmark) -> list[str]:
    """Return the `--tasks` values for the task's other versions of its data."""
    if not isinstance(task, Builtin):
        return []
    return [f"{task.name}@{version}" for version in task.versions if version != task.data_version]


def grouped(
    problems: Iterable[Problem], key: Callable[[Problem], str], order: Iterable[str] = ()
) -> dict[str, tuple[str, ...]]:
    """Return the ids of the problems in each group: those of `order` first, then as they appear."""
    groups: dict[str, list[str]] = {name: [] for name in order}
    for problem in problems:
        groups.setdefault(key(problem), []).append(problem.id)
    return {name: tuple(ids) for name, ids in groups.items() if ids}
