"""`overt env pull`."""

import argparse

from overt.analysis.formatting import counted
from overt.cli.options import add_settings, typed_layer
from overt.errors import InputError, MachineError
from overt.runs.pipeline.plan import RunRequest, plan_tasks
from overt.settings.groups import RunSettings, TaskSettings
from overt.settings.workspaces import WorkspaceSettings
from overt.tasks.harbor.task import HarborTask
from overt.tasks.registry import find_tasks
from overt.tasks.workspace_task import WorkspaceTask
from overt.workspaces.images.store import pull
from overt.workspaces.programs import PROGRAMS

EXAMPLES = ("overt env pull swebench-verified", "overt env pull swebench-lite --limit 10")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", metavar="TASK", help="A task in workspaces: a name, or a file")
    add_settings(parser, [RunSettings], only=["problems", "limit", "limit_start"])
    add_settings(parser, [TaskSettings], only=["data_dir"])
    add_settings(parser, [WorkspaceSettings], only=["runtime", "image_cache_gb"])


def run(args: argparse.Namespace) -> None:
    for task in find_tasks([args.task]):
        if not isinstance(task, WorkspaceTask | HarborTask):
            raise InputError(f"{task.name} has no images", "name a task such as swebench-verified")
    request = RunRequest([args.task], None, [typed_layer(args)])
    for name, plan in plan_tasks(request.resolve(), request, ()).items():
        assert plan.workspace
        if not plan.pulls_images:
            raise InputError(
                f"the runtime {plan.workspace.runtime} pulls and keeps the images of {name} itself",
                "use its own command, such as docker pull, or choose another --runtime",
            )
        images = plan.images
        PROGRAMS.build(wait=True)
        if faults := pull(images, plan.workspace.image_cache_gb):
            first = next(iter(faults.values()))
            raise MachineError(
                f"{len(faults)} of {counted(len(images), 'image')} failed, and the rest are kept. "
                f"The first: {first}"
            )
        print(f"{name} is ready to run with no download: {counted(len(images), 'image')}.")
