"""Tasks that other packages add through the entry point group `overt.tasks`."""

from overt.errors import InputError
from overt.tasks.task import Task

GROUP = "overt.tasks"


def plugin_names() -> list[str]:
    """The names on offer. No plugin is imported."""
    from importlib.metadata import entry_points

    return sorted(entry_points(group=GROUP).names)


def load_plugin(name: str) -> Task | None:
    """The task of the entry point `name`, if there is one."""
    from importlib.metadata import entry_points

    points = {point.value: point for point in entry_points(group=GROUP, name=name)}
    if len(points) > 1:
        raise InputError(
            f"several packages offer a task called {name}: {', '.join(points)}",
            "uninstall all but one, or rename their entry points",
        )
    if not points:
        return None
    [point] = points.values()
    try:
        loaded = point.load()
        task = loaded() if callable(loaded) else loaded
    except Exception as error:
        raise InputError(
            f"the task {name} ({point.value}) cannot be loaded: {type(error).__name__}: {error}",
            "repair or uninstall the package that offers it; --debug shows the traceback",
        ) from error
    if isinstance(task, Task):
        task.name = getattr(task, "name", name)
        task.spec = name
    return checked(task)


def checked(task: object) -> Task:
    """`task`, if it is one that a run can use."""
    if not isinstance(task, Task):
        raise InputError(
            f"{task!r} is not a task",
            "give a task's name, a file's path, or an instance of a subclass of overt.Task",
        )
    if not isinstance(getattr(task, "name", None), str) or not task.name:
        raise InputError(f"{type(task).__name__} has no name", 'give it one: name = "my-task"')
    return task
