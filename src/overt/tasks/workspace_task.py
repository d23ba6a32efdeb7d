"""`WorkspaceTask`: a benchmark whose answers are patches, made and tested in workspaces."""

from abc import abstractmethod
from collections.abc import Callable
from typing import TypeAlias

from overt.records import Outcome, Problem
from overt.tasks.builtin_task import Builtin
from overt.tasks.harbor.task import HarborTask
from overt.tasks.task import Task
from overt.workspaces.workspace import Workspace


class WorkspaceTask(Builtin):
    """Its `prompt` is the problem's statement, and its `reference` the gold patch.

    The functions that it returns may run on a cluster's worker, so they can be pickled. They raise
    a `MachineError` for a fault of the image or the machine.
    """

    max_new_tokens = 8192
    folder: str
    """Where the project lies in each image."""

    @abstractmethod
    def image(self, problem: Problem) -> str:
        """A registry's reference, or `oci:PATH`."""

    @abstractmethod
    def preparation(self, problem: Problem, git_history: str) -> Callable[[Workspace], None]:
        """The function that makes a fresh workspace ready for an agent."""

    @abstractmethod
    def test(self, problem: Problem, patch: str, timeout: float) -> Callable[[Workspace], Outcome]:
        """The function that grades `patch` in a fresh workspace. An empty one is graded too."""

    @staticmethod
    @abstractmethod
    def grader() -> str:
        """The name and version of what decides a verdict. Raises if this machine lacks it."""


AnyTask: TypeAlias = Task | WorkspaceTask | HarborTask
