"""Made-up tasks in Harbor's format, and replies that Terminus 2 understands."""

import json
import os

import pytest

from overt.tasks.environments.pinned import HARBOR
from tests.support.images import image

WRITE = "echo hello > /testbed/greeting.txt"
CHECK = """if [ "$(cat /testbed/greeting.txt)" = hello ]; then r=1; else r=0; fi
echo "checked the greeting"
echo $r > /logs/verifier/reward.txt"""


def require_harbor():
    if HARBOR.state != "built":
        pytest.skip("Harbor is not built; see overt env build harbor")


def write_task(folder, test=CHECK, solution=WRITE, **tables):
    """A task that asks for a greeting. `tables` add to those of its task.toml."""
    defaults = {
        "environment": {"docker_image": image("toy"), "memory_mb": 1024, "cpus": 1},
        "agent": {"timeout_sec": 300},
        "verifier": {"timeout_sec": 60},
    }
    lines = ['version = "1.0"']
    for name in defaults | tables:
        values = defaults.get(name, {}) | tables.get(name, {})
        lines.append(f"[{name}]")
        lines += [f"{k} = {json.dumps(v)}" for k, v in values.items() if v is not None]
    files = {
        "task.toml": "\n".join(lines),
        "instruction.md": f"Write hello to /testbed/greeting.txt. This is {folder.name}.",
        "tests/test.sh": f"#!/bin/bash\n{test}",
        "solution/solve.sh": solution and f"#!/bin/bash\n{solution}",
    }
    (folder / "environment").mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        if text:
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text + "\n")
    return folder


def typed(*commands, done=False, seconds=0.2, **fields):
    """A reply with which Terminus 2 types `commands`."""
    keys = [{"keystrokes": f"{command}\n", "duration": seconds} for command in commands]
    reply = {"analysis": "Fine.", "plan": "Go on.", "commands": keys, "task_complete": done}
    return {"content": json.dumps(reply), **fields}


SOLVING = (typed(WRITE), typed(done=True))
"""Terminus 2 asks once more after a claim of completion, so this takes three steps."""
CONTEXT = ("--agent_kwargs", '{"model_info": {"max_input_tokens": 32000}}')


def harbor_command(*words, env=os.environ):
    """The words and the variables that run Harbor's own command line, with no download."""
    quiet = {"HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    variables = dict(env) | quiet | {"OPENAI_API_KEY": "unused", "HF_HUB_OFFLINE": "1"}
    variables.pop("PYTHONPATH", None)
    return [str(HARBOR.folder / "bin" / "harbor"), *map(str, words)], variables
