"""A problem's entry in bigcode-evaluation-harness's `references.json`."""

from typing import Any

from overt.records import Problem
from overt.tasks.builtin.apps.task import Apps
from overt.tasks.builtin.cruxeval import CruxEval
from overt.tasks.builtin.evalplus.task import HumanEvalPlus, MbppPlus
from overt.tasks.builtin.gsm import Gsm8k
from overt.tasks.builtin.humanevalpack.task import Describe, HumanEvalPack
from overt.tasks.builtin.livecodebench.task import LiveCodeBench
from overt.tasks.builtin.mbpp import Mbpp
from overt.tasks.builtin.multipl_e.task import MultiPLE
from overt.tasks.builtin.quixbugs import QuixBugs
from overt.tasks.own_file.task import OwnFile
from overt.tasks.task import Task


def reference_entry(task: Task, problem: Problem) -> Any:
    """Return what that harness stores for the problem: usually its tests."""
    row = problem.data
    match task:
        case Apps() | LiveCodeBench() | Describe():
            return None
        case HumanEvalPlus():
            return f"\n{row['test']}\ncheck({row['entry_point']})"
        case HumanEvalPack():
            return f"\n{row['test']}"
        case OwnFile():
            return f"\n{task.program(problem, '').tests}"
        case Mbpp():
            return "\n".join(row["test_list"])
        case MbppPlus():
            return row["assertion"].strip()
        case MultiPLE():
            return row["tests"]
        case QuixBugs():
            return [problem.id, row["tests"].strip()]
        case CruxEval():
            return [row["code"], row["input"], row["output"]]
        case Gsm8k():
            return task.target(problem)
    return task.program(problem, "").tests
