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


def write_job(folder, *trials, attempts=1, planned=(), **config):
    """A job as Harbor leaves it. Each trial is a task's name, and its reward or its exception."""
    locks = {
        name: {"task": {"name": name, "digest": f"sha256:{name}", "source": "terminal-bench"}}
        for name in (*planned, *(name for name, _ in trials))
    }
    rewards = [0 if isinstance(end, str) else end for _, end in trials]
    means = {"metrics": [{"mean": sum(rewards) / len(rewards)}]}
    datasets = [{"name": "terminal-bench", "version": "2.0"}]
    files = {
        "config.json": {"n_attempts": attempts, "datasets": datasets},
        "lock.json": {"harbor": {"version": "0.20.0"}, "trials": list(locks.values())},
        "result.json": {"stats": {"evals": {"terminus-2__gpt__terminal-bench": means}}},
    }
    for number, (name, end) in enumerate(trials):
        trial, raised = f"{name}__{number}", isinstance(end, str)
        asked = {"source": "user", "message": f"Do {name}."}
        replied = {"source": "agent", "message": "<b>Done.</b>", "metrics": {"prompt_tokens": 7}}
        files[f"{trial}/agent/trajectory.json"] = {"steps": [asked, replied]}
        files[f"{trial}/lock.json"] = locks[name]
        files[f"{trial}/result.json"] = {
            "task_name": name,
            "trial_name": trial,
            "source": "terminal-bench",
            "config": config,
            "agent_info": {"name": "terminus-2", "version": "2", "model_info": {"name": "gpt"}},
            "agent_result": {"n_input_tokens": 10, "n_output_tokens": 3, "cost_usd": 0.25},
            "verifier_result": {"rewards": {"reward": rewards[number]}},
            "exception_info": {"exception_type": end} if raised else None,
        }
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return folder
