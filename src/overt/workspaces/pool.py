"""`Pool`: the workspaces that one run has open in this process, by name."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar
from uuid import uuid4

from overt.errors import MachineError
from overt.workspaces.images.children import stopped_by
from overt.workspaces.spec import WorkspaceSpec
from overt.workspaces.workspace import Workspace

T = TypeVar("T")


class Pool:
    """Any thread may call it. Closing it ends each workspace, also one that is still starting."""

    def __init__(self) -> None:
        self._open: dict[str, Workspace] = {}
        self._lock = threading.Lock()
        self._closed = threading.Event()

    def open(self, name: str, spec: WorkspaceSpec, prepare: Callable[[Workspace], T]) -> T:
        """Start a workspace, and call `prepare` on it. It stays until it is released."""
        with stopped_by(self._closed):
            workspace = Workspace._of(spec)
        with self._lock:
            self._open[name] = workspace
        if self._closed.is_set():
            self.release(name)
        return self.call(name, prepare)

    def call(self, name: str, function: Callable[[Workspace], T]) -> T:
        if (workspace := self._open.get(name)) is None:
            raise MachineError("the workspace has been closed", "run the same command again")
        return function(workspace)

    def once(self, spec: WorkspaceSpec, function: Callable[[Workspace], T]) -> T:
        """Call `function` on a fresh workspace, which then ends."""
        name = uuid4().hex
        try:
            return self.open(name, spec, function)
        finally:
            self.release(name)

    def release(self, name: str) -> None:
        with self._lock:
            workspace = self._open.pop(name, None)
        if workspace:
            workspace.close()

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            names = list(self._open)
        with ThreadPoolExecutor() as threads:
            list(threads.map(self.release, names))
