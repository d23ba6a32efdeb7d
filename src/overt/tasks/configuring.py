"""Which settings a task uses, and which values it gives them before the user does."""

from collections.abc import Sequence
from typing import Any

from overt.checkpoints.model_files import ModelFiles
from overt.errors import ConfigError
from overt.settings import workspaces
from overt.settings.base import pick
from overt.settings.groups import TaskSettings
from overt.settings.layers import Layer
from overt.tasks.benchmark import Benchmark
from overt.tasks.builtin_task import Builtin
from overt.tasks.environments.task import MEMORY_MB, EnvironmentTask
from overt.tasks.fim_tokens import tokenizer_layers
from overt.tasks.harbor.task import HarborTask
from overt.tasks.own_file.task import OwnFile
from overt.tasks.task import Task
from overt.tasks.workspace_task import WorkspaceTask

_FOR_PROMPTS = ("prompt_template", "examples", "strip_prompt")
_FOR_EVERY_TASK = ("data_dir", "protocol", "group_by", *_FOR_PROMPTS)
_FOR_CODE = ("prefill", "extractor")


def prompt_formats(task: Benchmark) -> tuple[str, ...]:
    """Return the values that `--prompt` accepts for `task`. The first is the default."""
    return task.prompt_formats if isinstance(task, Builtin) else ()


def honours(task: Benchmark, setting: str) -> bool:
    """Whether the task setting named `setting`, such as `fim_tokens`, affects `task`."""
    if isinstance(task, HarborTask) and setting in _FOR_PROMPTS:
        return False
    if setting == "prompt":
        return bool(prompt_formats(task))
    if setting == "column_map":
        return isinstance(task, OwnFile)
    if setting in _FOR_CODE:
        return isinstance(task, Task)
    return setting in _FOR_EVERY_TASK or (isinstance(task, Builtin) and setting in task.takes)


def configure(task: Benchmark, layers: Sequence[Layer], files: ModelFiles | None) -> None:
    """Resolve `task.settings` from the user's `layers`. `files` are the model's, if it has any."""
    from_model = tokenizer_layers(files) if files and honours(task, "fim_tokens") else []
    defaults = Layer("task", task.name, _prompt_defaults(task))
    task.settings = pick(TaskSettings, [defaults, *from_model, *layers])
    task._renderings = {}
    if (formats := prompt_formats(task)) and task.settings.prompt not in formats:
        raise ConfigError(
            f"{task.name} has no prompt format called {task.settings.prompt}",
            f"pass --prompt with one of {', '.join(formats)}",
        )


def task_layer(task: Benchmark, chat: bool) -> Layer:
    """Return the task's limits and defaults as a settings layer. `chat` drops the stop strings."""
    limits = {"max_new_tokens": task.max_new_tokens, "timeout": task.timeout}
    values = limits | _prompt_defaults(task)
    if not chat and isinstance(task, Task) and task.stop_strings:
        values["stop_strings"] = tuple(task.stop_strings)
    # Only the other built-in tasks are known to pass nothing but plain data to the answer.
    if isinstance(task, EnvironmentTask):
        values |= {"isolation": "shared", "memory_mb": MEMORY_MB}
    elif isinstance(task, WorkspaceTask):
        values["memory_mb"] = workspaces.MEMORY_MB
    elif isinstance(task, HarborTask):
        # Harbor's agents send no sampling values, so a server samples.
        values |= {"chat": True, "do_sample": True, "max_steps": None}
        values["memory_mb"] = workspaces.MEMORY_MB
        del values["timeout"]
    elif task.language == "python" and not isinstance(task, Builtin):
        values["isolation"] = "shared"
    return Layer("task", task.name, values)


def _prompt_defaults(task: Benchmark) -> dict[str, Any]:
    values: dict[str, Any] = {"strip_prompt": task.strip_prompt}
    if formats := prompt_formats(task):
        values["prompt"] = formats[0]
    return values
