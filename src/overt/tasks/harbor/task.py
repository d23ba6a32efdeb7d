"""`HarborTask`: a data set of Harbor's. Each of Harbor's tasks is one of its problems."""

import hashlib
import json
import logging
from abc import abstractmethod
from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path
from pydantic import BaseModel

from overt.errors import InputError, MachineError
from overt.files import write_atomic
from overt.records import Problem
from overt.run_record import TrialSetup
from overt.tasks.builtin_task import Builtin
from overt.tasks.harbor.process import VERSION, Harbor, HarborError

log = logging.getLogger(__name__)

PREFIX = "harbor:"
TERMINAL_BENCH = "terminal-bench"
TERMINAL_BENCHES = {
    "2.0": "terminal-bench@2.0",
    "2.1": "terminal-bench/terminal-bench-2-1",
    "4.0": "terminal-bench/terminal-bench@4.0.0",
}
_MOST_NAMED = 20


class ListedTask(BaseModel, defer_build=True):
    """What Harbor says of one of its tasks."""

    name: str
    config: dict[str, Any]
    """How a trial names it."""
    name_in_dataset: str
    folder: Path
    instruction: str
    metadata: dict[str, Any]
    images: list[str]
    has_solution: bool
    needs: list[str]
    """What it needs that a workspace lacks, in words."""
    variables: dict[str, bool]
    """This machine's variables that it puts into its container, and whether each must exist."""
    setup: TrialSetup


class Listing(BaseModel, defer_build=True):
    dataset: dict[str, Any] | None
    """How a job names the data set. None for a single task."""
    tasks: list[ListedTask]
    invalid: list[str]


class HarborTask(Builtin):
    """Harbor runs its agent and its verifier, so it has no prompt and no test of its own here."""

    language = "bash"
    max_new_tokens = 8192

    @cached_property
    def listing(self) -> Listing:
        listing = self._list()
        if listing.invalid:
            more = len(listing.invalid) - _MOST_NAMED
            lines = listing.invalid[:_MOST_NAMED] + [f"and {more} more"] * (more > 0)
            raise InputError(
                f"Harbor cannot read these tasks of {self.name}\n  " + "\n  ".join(lines),
                "mend them, or move them elsewhere",
            )
        return listing

    @cached_property
    def listed(self) -> dict[str, ListedTask]:
        """By the problem's id."""
        return {task.name: task for task in self.listing.tasks}

    def problems(self) -> Sequence[Problem]:
        tasks = self.listing.tasks
        return [Problem(t.name, {**t.metadata, "instruction": t.instruction}) for t in tasks]

    def find(self, problem_id: str | int) -> Problem | None:
        """A name may leave out its organisation."""
        named = [name for name in self.listed if name.partition("/")[2] == problem_id]
        return super().find(problem_id) or (super().find(named[0]) if len(named) == 1 else None)

    def prompt(self, problem: Problem) -> str:
        return self.listed[problem.id].instruction

    def instruction(self, problem: Problem) -> str:
        return self.prompt(problem)

    def data_sha256(self) -> str:
        return sha256_of_tasks([task.setup for task in self.listing.tasks])

    @abstractmethod
    def _list(self) -> Listing:
        """Ask Harbor, which downloads the tasks that this machine lacks."""


class HarborFolder(HarborTask):
    """A user's folder that holds `task.toml`, or folders that do."""

    def __init__(self, path: Path) -> None:
        self._path = path.expanduser().resolve()
        self.name, self.spec = self._path.name, str(self._path)
        self.description = f"The Harbor tasks in {path}"

    def _list(self) -> Listing:
        if (self._path / "task.toml").exists():
            return _listing(None, [{"path": self.spec}])
        folders = sorted(file.parent for file in self._path.glob("*/task.toml"))
        tasks = [{"path": str(folder), "source": self.name} for folder in folders]
        return _listing({"path": self.spec}, tasks)


class HarborDataset(HarborTask):
    """A data set in Harbor's registry. Its listing is cached, so a version stays what it was."""

    @property
    def registered_as(self) -> str:
        return self.spec.removeprefix(PREFIX)

    def _list(self) -> Listing:
        name, _, version = self.registered_as.partition("@")
        key = hashlib.sha256(f"{VERSION} {self.registered_as}".encode()).hexdigest()[:32]
        cached = user_cache_path("overt") / "harbor" / f"{key}.json"
        dataset, tasks = {"name": name, "version": version or None}, []
        with suppress(OSError, ValueError):  # A damaged entry is made again.
            known = Listing.model_validate_json(cached.read_bytes())
            if version != "latest" and known.dataset:
                dataset, tasks = known.dataset, [task.config for task in known.tasks]
        if not tasks:
            log.info("Harbor is downloading the tasks of %s.", self.registered_as)
        try:
            listing = _listing(dataset, tasks)
        except HarborError as error:
            raise MachineError(
                f"Harbor could not fetch {self.registered_as}: {error.message}",
                "check the name, the version and the network; or give a folder of tasks",
            ) from None
        if not (tasks or listing.invalid):
            cached.parent.mkdir(parents=True, exist_ok=True)
            write_atomic(cached, listing.model_dump_json())
        return listing


def named_dataset(spec: str) -> HarborDataset:
    """The task that `harbor:NAME@VERSION` stands for."""
    reference = spec.removeprefix(PREFIX)
    name, _, version = reference.partition("@")
    if not (name and version):
        raise InputError(
            f"{spec} does not name a data set and its version",
            f"write {PREFIX}NAME@VERSION, as in {PREFIX}aider-polyglot@1.0",
        )
    task = HarborDataset()
    task.name, task.data_version = name_of_dataset(name), version
    task.spec, task.description = spec, f"Harbor's data set {reference}"
    return task


def holds_harbor_tasks(path: Path) -> bool:
    return (path / "task.toml").is_file() or (path.is_dir() and any(path.glob("*/task.toml")))


def name_of_dataset(source: str) -> str:
    """A task's name in a run, from what Harbor calls its data set."""
    names = {reference.partition("@")[0] for reference in TERMINAL_BENCHES.values()}
    return TERMINAL_BENCH if source in names else source.rpartition("/")[2]


def sha256_of_tasks(setups: Collection[TrialSetup]) -> str:
    return hashlib.sha256(json.dumps(sorted(str(s.digest) for s in setups)).encode()).hexdigest()


def _listing(dataset: dict[str, Any] | None, tasks: list[dict[str, Any]]) -> Listing:
    with closing(Harbor()) as harbor:
        return Listing(**harbor.ask("list_tasks", dataset=dataset, tasks=tasks).result())
