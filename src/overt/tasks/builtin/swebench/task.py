"""The authors' three data sets, and a user's own file in their format."""

import logging
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from overt.errors import InputError, MachineError
from overt.records import Outcome, Problem
from overt.tasks.builtin.swebench.grader import grader_version
from overt.tasks.builtin.swebench.grading import FOLDER, grade
from overt.tasks.builtin.swebench.history import prepare
from overt.tasks.builtin.swebench.rows import FORMAT, read_instances
from overt.tasks.builtin_task import grouped
from overt.tasks.data import chosen_folder
from overt.tasks.downloads import HubFile
from overt.tasks.workspace_task import WorkspaceTask
from overt.workspaces.workspace import Workspace

log = logging.getLogger(__name__)

_ON_HUB = "data/test-00000-of-00001.parquet"
_MEGABYTES = 6


class SweBench(WorkspaceTask):
    """Instances in SWE-bench's format. A subclass reads them."""

    folder = FOLDER
    protocol = "mini-swe-agent"
    timeout = 1800.0

    def prompt(self, problem: Problem) -> str:
        return str(problem.data["problem_statement"])

    def instruction(self, problem: Problem) -> str:
        return self.prompt(problem)

    def reference(self, problem: Problem) -> str:
        return problem.data.get("patch") or super().reference(problem)

    def image(self, problem: Problem) -> str:
        return str(problem.data["image"])

    def preparation(self, problem: Problem, git_history: str) -> Callable[[Workspace], None]:
        return partial(prepare, problem.data, git_history)

    def test(self, problem: Problem, patch: str, timeout: float) -> Callable[[Workspace], Outcome]:
        return partial(grade, problem.data, patch, timeout)

    @staticmethod
    def grader() -> str:
        return grader_version()

    def details(self, problems: Collection[Problem]) -> dict[str, Any]:
        groups = grouped(problems, lambda problem: problem.data["repo"] or "other")
        return {"groups": {"repository": dict(sorted(groups.items()))}} if len(groups) > 1 else {}


class SweBenchOnHub(SweBench):
    """The `test` split of one of the authors' data sets. Its `data_version` is a revision."""

    licence = "MIT"

    def __init__(
        self, subset: str, description: str, credit: str, language: str = "python"
    ) -> None:
        self.name = f"swebench-{subset.lower()}"
        self.description, self.credit, self.language = description, credit, language
        self._repository = f"SWE-bench/SWE-bench_{subset}"
        self._in_data_dir = f"swebench/{subset.lower()}.parquet"

    def problems(self) -> Sequence[Problem]:
        return self._source[0]

    def details(self, problems: Collection[Problem]) -> dict[str, Any]:
        commit = self._source[1]
        spec = f"{self.name}@{commit}" if commit else self.name
        return super().details(problems) | {"data_version": commit, "spec": spec}

    @cached_property
    def _source(self) -> tuple[Sequence[Problem], str | None]:
        """The instances, and the Hub's commit if they are from there."""
        revision, folder = self.data_version or "main", chosen_folder(self.settings.data_dir)
        file = HubFile(self._repository, revision, _ON_HUB)
        saved = folder / self._in_data_dir if folder else None
        by_hand = f"save {_ON_HUB} of {self._repository} as {self._in_data_dir} under --data_dir"
        fix = f"{FORMAT}; pass --tasks {self.name}@main while the Hub is in reach, or {by_hand}"
        if saved and saved.is_file() and not self.data_version:
            return read_instances(saved, fix), None
        # The cache comes first, so that the data stays the same, unless it predates version 5.
        if self.data_version != "main" and (cached := file.cached()):
            with suppress(InputError):
                return read_instances(cached), cached.parents[1].name
        try:
            path = file.download(_MEGABYTES)
        except MachineError as error:
            if not (saved and saved.is_file()):
                raise MachineError(f"{self.name}: {error.message}", by_hand) from error
            # A stored run names its commit, and checks these rows by their hash.
            log.warning("%s, so %s stands in for the revision %s", error.message, saved, revision)
            return read_instances(saved, fix), None
        return read_instances(path, fix), path.parents[1].name


class SweBenchFile(SweBench):
    """The instances in a user's file, as a task that is named after the file."""

    def __init__(self, path: Path) -> None:
        self._path = path.expanduser().absolute()
        self.name = re.sub(r"(?<=.)(\.(jsonl|ndjson|json|parquet))?(\.[gx]z)?$", "", path.name)
        self.spec = str(self._path)
        self.description = f"The instances of {path}"

    def problems(self) -> Sequence[Problem]:
        return self._problems

    def image(self, problem: Problem) -> str:
        image = super().image(problem)
        if not image.startswith("oci:"):
            return image
        return f"oci:{self._path.parent / Path(image.removeprefix('oci:')).expanduser()}"

    @cached_property
    def _problems(self) -> Sequence[Problem]:
        return read_instances(self._path)


TASKS = [
    SweBenchOnHub(
        "Verified",
        "500 issues of Python projects, which people checked, to be fixed by an agent",
        "Jimenez et al. 2024; OpenAI 2024",
    ),
    SweBenchOnHub(
        "Lite", "300 issues of Python projects, to be fixed by an agent", "Jimenez et al. 2024"
    ),
    SweBenchOnHub(
        "Multilingual",
        "300 issues of projects in nine other languages, to be fixed by an agent",
        "Yang et al. 2025",
        "several",
    ),
]
