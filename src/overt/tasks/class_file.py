"""Loads a task from a class in a Python file, as `--tasks my.py:MyTask` names it."""

import hashlib
import importlib.util
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from overt.errors import InputError
from overt.tasks.task import Task


def load_task(path: Path, name: str | None) -> object:
    """An instance of the class `name`. Without a name, the file must define one task."""
    path = path.expanduser().absolute()
    if not path.is_file():
        raise InputError(f"the task file {path} does not exist", "write --tasks FILE.py:CLASS")
    module = _import(path)
    offered = [
        key
        for key, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Task)
        if value.__module__ == module.__name__
    ]
    concrete = [key for key in offered if not inspect.isabstract(getattr(module, key))]
    name = name or (concrete[0] if len(concrete) == 1 else "")
    if not hasattr(module, name):
        raise InputError(
            f"{path} does not define {name or 'exactly one task'}",
            f"write {path.name}:CLASS with one of {', '.join(offered)}"
            if offered
            else "define a subclass of overt.Task in it",
        )
    return instantiate(lambda: getattr(module, name), name, f"{path}:{name}", f"{name} of {path}")


def instantiate(load: Callable[[], object], name: str, spec: str, label: str) -> object:
    """Make a task from the class or the instance that `load` gives. Errors call it `label`."""
    try:
        loaded = load()
        task = loaded() if callable(loaded) else loaded
    except Exception as error:
        raise _unloadable(label, error) from error
    if isinstance(task, Task):
        task.name = getattr(task, "name", name)
        task.spec = spec
    return task


def _import(path: Path) -> ModuleType:
    """Import the file once for each content, with its folder on the path, as a script has it."""
    source = path.read_bytes()
    name = f"_overt_task_{hashlib.sha256(bytes(path) + source).hexdigest()[:16]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec, "a .py file always has one"
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        try:
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        except (Exception, SystemExit) as error:
            del sys.modules[name]
            raise _unloadable(str(path), error) from error
    return sys.modules[name]


def _unloadable(what: str, error: BaseException) -> InputError:
    return InputError(
        f"{what} cannot be loaded: {type(error).__name__}: {error}",
        "repair its code; --debug shows the traceback",
    )
