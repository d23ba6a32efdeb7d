"""mini-swe-agent 2 on podman and `overt run` send one scripted server the same requests."""

import json
import re
import subprocess

import pytest

from tests.support.agents import AgentStandIn, bash, called, fenced
from tests.support.images import image
from tests.support.instances import FIX, write_instances
from tests.support.mini_swe_agent import RUNNER, batch_command, podman_with_toy
from tests.support.processes import program

pytestmark = pytest.mark.slow

TIMEOUT = 8
SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT && cat patch.txt"
COMMANDS = [
    "ls; echo $PAGER $LESS $BASH_ENV; pwd; shopt login_shell",
    "echo failed >&2; exit 3",
    r"printf 'a\r\nb\rc \303\251 \377 {{ length }}'",
    "seq 20000",
    "head -c 9999 /dev/zero | tr '\\0' x",
    "head -c 10000 /dev/zero | tr '\\0' x",
    "seq 600000",
    "printf 'so far\\r\\n'; sleep 99",
    "echo \0",
    SUBMIT,
    f"{FIX} && git diff > patch.txt",
]
WITH_TOOLS = [
    {"content": "I forgot the call."},
    called('{"command": "ls"'),
    bash("echo one", "echo two", "false", reasoning_content="All at once."),
    called('{"command": "ls"}', name="python"),
    called('{"command": "touch never"}', '{"cmd": "ls"}'),
    bash(7),
    called("", name="python"),
    called('["ls"]'),
    bash("true", content=None),
    {"content": "I think and th", "finish_reason": "length"},
    called('{"command": "cat <<E', finish_reason="length"),
    *map(bash, COMMANDS),
    bash(SUBMIT),
]
WITH_FENCES = [
    {"content": "I forgot the command."},
    fenced("ls", "pwd"),
    fenced("  echo cut after it  ", finish_reason="length", reasoning_content="Look."),
    fenced("ls", fence="bash"),
    {"content": "```mswea_bash_command\ncat <<E", "finish_reason": "length"},
    *map(fenced, COMMANDS),
    fenced(SUBMIT),
]
TEXT_MODEL = ["--model-class", "litellm_textbased"]


@pytest.fixture(scope="module")
def podman(tmp_path_factory):
    image("toy"), program("podman", "runtimes"), program(RUNNER.name, "clients/env")
    with podman_with_toy(tmp_path_factory.mktemp("podman") / "storage") as env:
        yield env


def without_known_differences(message):
    """Leave out LiteLLM's empty fields, and the `podman exec` that a timeout's message quotes."""
    kept = {k: v for k, v in message.items() if v and k != "provider_specific_fields"}
    text = re.sub(
        r"\['[^']*podman', 'exec', .*?'[0-9a-f]{64}', ", "[", message.get("content") or ""
    )
    return kept | {"content": text}


@pytest.mark.parametrize(
    ("protocol", "config", "flags", "script", "ending"),
    [
        ("mini-swe-agent", "swebench.yaml", [], WITH_TOOLS, "submitted"),
        ("mini-swe-agent-text", "swebench_backticks.yaml", TEXT_MODEL, WITH_FENCES, "submitted"),
        ("mini-swe-agent", "swebench.yaml", [], [{"content": "No."}], "max_malformed"),
    ],
    ids=["tools", "fences", "never a call"],
)
def test_the_same_requests(overt_cli, podman, tmp_path, protocol, config, flags, script, ending):
    task = write_instances(tmp_path, "toy")
    with AgentStandIn(*script) as server:
        flags = [*flags, "-c", f"environment.timeout={TIMEOUT}"]
        words, env = batch_command(
            task, server.url, tmp_path / "mini", podman, *flags, config=config
        )
        done = subprocess.run(words, env=env, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stdout + done.stderr
        theirs = server.bodies
        server.seen.clear()
        flags = ["--protocol", protocol, "--command_timeout", TIMEOUT, "--generation_only"]
        result = overt_cli(
            "run", *server.flags, "--tasks", task, *flags, "--output", tmp_path / "run"
        )
        assert result.code == 0, result.err
        ours = server.bodies

    assert len(ours) == len(theirs) == max(len(script), 3)
    for our, their in zip(ours, theirs, strict=True):
        assert our["messages"] == list(map(without_known_differences, their["messages"]))
        assert our.get("tools") == their.get("tools")
        # Overt leaves out this field at its default, and states the defaults of sampling.
        assert our.get("parallel_tool_calls", True) == their.get("parallel_tool_calls", True)
        assert their.keys() <= {"model", "messages", "tools", "parallel_tool_calls"}
        assert (our["temperature"], our["top_p"]) == (1, 1)
    [patch] = map(json.loads, (tmp_path / "run/completions.jsonl").read_text().splitlines())
    [prediction] = json.loads((tmp_path / "mini/preds.json").read_text()).values()
    assert (patch["text"], patch["ending"]) == (prediction["model_patch"], ending)
