"""Quick instances in the toy image, and a backend that plays an agent in them."""

import json

from overt.records import Completion, SampleId, ToolCall
from tests.support.images import toy_row
from tests.support.scripted import ScriptedBackend
from tests.support.swebench import write_rows

FIX = "sed -i 's|ordered.middle.|(ordered[middle] + ordered[~middle]) / 2|' stats.py"
SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT && git diff"

_SCRIPT = """#!/bin/bash
set -uxo pipefail
: '>>>>> Start Test Output'
if {check}; then echo PASSED t.py::even; else echo FAILED t.py::even; fi
: '>>>>> End Test Output'
"""


def instance(id, check="grep -q '~middle' /testbed/stats.py", **changes):
    """An instance whose one test passes if the shell command `check` does."""
    tests = {"FAIL_TO_PASS": ["t.py::even"], "PASS_TO_PASS": []}
    return toy_row(instance_id=id, eval_script=_SCRIPT.format(check=check), **tests, **changes)


def write_instances(folder, *rows):
    return write_rows(
        folder / "mine.jsonl", [instance(r) if isinstance(r, str) else r for r in rows]
    )


class AgentBackend(ScriptedBackend):
    """Calls `bash` with each command of `scripts[problem]`, or else fixes the bug and submits.

    An exception in a script is raised.
    """

    def __init__(self):
        super().__init__()
        self.scripts, self.cost = {}, None

    def generate(self, job, requests):
        for request in requests:
            command = self.scripts.get(request.problem_id, [FIX, SUBMIT])[request.turn - 1]
            if isinstance(command, BaseException):
                raise command
            call = ToolCall(f"call{request.turn}", "bash", json.dumps({"command": command}))
            for number in request.samples:
                id = SampleId(request.task, request.problem_id, number)
                yield Completion(*id, "", "eos", 5, 4, tool_calls=(call,), cost=self.cost)
