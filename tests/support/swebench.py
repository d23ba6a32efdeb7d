"""Instances in SWE-bench's format, as files and as tasks."""

import io
import json

from overt.tasks.registry import find_tasks
from overt.workspaces.spec import WorkspaceSpec
from overt.workspaces.workspace import Workspace

ROW = {
    "instance_id": "toy__stats-1",
    "image": "example.invalid/toy:latest",
    "repo": "toy/stats",
    "problem_statement": "The median is wrong.",
    "eval_script": "#!/bin/bash\nset -uxo pipefail\n: '>>>>> End Test Output'\n",
    "log_parser": "parse_log_pytest",
    "FAIL_TO_PASS": ["test_stats.py::test_even"],
    "PASS_TO_PASS": ["test_stats.py::test_odd"],
}
"""A row that can be read, but has no image."""


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def task_of_rows(folder, *rows):
    [task] = find_tasks([str(write_rows(folder / "mine.jsonl", rows))])
    return task


def workspace_for(task):
    """A fresh workspace of the task's first instance."""
    image = task.image(task.problems()[0])
    return Workspace._of(WorkspaceSpec(image, None, "rootless", False, 4096, 50))


def as_parquet(rows):
    import pyarrow
    from pyarrow import parquet

    stream = io.BytesIO()
    parquet.write_table(pyarrow.Table.from_pylist(rows), stream)
    return stream.getvalue()
