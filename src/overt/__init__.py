"""Generate text with language models and score them on code benchmarks, with no hidden setting.

The names in `__all__` are the public interface; every module is private. They are imported on
first use, so that `import overt` stays quick.
"""

import importlib
from typing import TYPE_CHECKING, Any

from overt.log import show_by_default

if TYPE_CHECKING:
    from overt.analysis.comparison import Comparison
    from overt.config.generation_config import GenerationConfig
    from overt.errors import ConfigError, InputError, MachineError, OvertError, ServerError
    from overt.models.model import Model
    from overt.records import Completion, Outcome, Problem, Program, Verdict
    from overt.runs.compare import compare
    from overt.runs.evaluate import evaluate
    from overt.runs.judge import Judge
    from overt.runs.sandbox import Sandbox
    from overt.runs.score import score
    from overt.runs.store.run import Run
    from overt.tasks.task import Task
    from overt.workspaces.workspace import Workspace

__version__ = "0.1.0"

__all__ = [
    "Comparison",
    "Completion",
    "ConfigError",
    "GenerationConfig",
    "InputError",
    "Judge",
    "MachineError",
    "Model",
    "Outcome",
    "OvertError",
    "Problem",
    "Program",
    "Run",
    "Sandbox",
    "ServerError",
    "Task",
    "Verdict",
    "Workspace",
    "compare",
    "evaluate",
    "score",
]

_HOMES = {
    "analysis.comparison": ["Comparison"],
    "config.generation_config": ["GenerationConfig"],
    "errors": ["ConfigError", "InputError", "MachineError", "OvertError", "ServerError"],
    "models.model": ["Model"],
    "records": ["Completion", "Outcome", "Problem", "Program", "Verdict"],
    "runs.compare": ["compare"],
    "runs.evaluate": ["evaluate"],
    "runs.judge": ["Judge"],
    "runs.store.run": ["Run"],
    "runs.score": ["score"],
    "runs.sandbox": ["Sandbox"],
    "tasks.task": ["Task"],
    "workspaces.workspace": ["Workspace"],
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"overt.{module}"), name)
    raise AttributeError(f"module 'overt' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


show_by_default()
