"""LiteLLM and mini-swe-agent, unchanged, as clients of `overt serve`."""

import json
import os
import subprocess

import pytest

from tests.support.endpoints import BASH, calling, serving
from tests.support.processes import program
from tests.support.stand_ins import refusal

pytestmark = pytest.mark.slow

WITH_LITELLM = """
import json, sys, litellm

def ask(messages, **fields):
    return litellm.completion("openai/served", messages, tools=[json.loads(sys.argv[1])], **fields)

messages = [{"role": "user", "content": "List the files"}]
for stream in (False, True, False):
    reply = ask(messages, stream=stream, temperature=0.3)
    message = (litellm.stream_chunk_builder(list(reply)) if stream else reply).choices[0].message
    [call] = message.tool_calls
    print(json.dumps([message.reasoning_content, call.function.arguments]))
    messages += [message, {"role": "tool", "tool_call_id": call.id, "content": "a.py"}]
try:
    ask([{"role": "user", "content": "Too long"}])
except litellm.ContextWindowExceededError:
    print('"overflow"')
"""


def run_client(served, name, *words):
    env = os.environ | {
        "OPENAI_API_KEY": served.key,
        "OPENAI_BASE_URL": served.url,
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",  # It would download a list of prices.
        "MSWEA_GLOBAL_CONFIG_DIR": str(served.folder.parent),
        "MSWEA_CONFIGURED": "true",
        "MSWEA_COST_TRACKING": "ignore_errors",
    }
    done = subprocess.run(
        [program(name, "clients/env"), *map(str, words)],
        cwd=served.folder.parent,
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_litellm_calls_tools_streams_and_knows_an_overflow(provider, tmp_path):
    provider.script = lambda _: calling("  ls\n") | {"reasoning_content": "Look first."}
    overflow = "This model's maximum context length is 256 tokens. However, your messages resulted "
    overflow += "in 300 tokens."
    provider.intercept = lambda seen: "Too long" in str(seen.body) and refusal(400, overflow)
    with serving(tmp_path / "out", *provider.flags) as served:
        printed = run_client(served, "python", "-c", WITH_LITELLM, json.dumps(BASH))
    values = [json.loads(line) for line in printed.splitlines() if line.startswith(("[", '"'))]
    assert values == [*[["Look first.", '{"command": "  ls\\n"}']] * 3, "overflow"]
    steps = [(line["step"], len(line["messages"])) for line in served.lines()]
    assert steps == [(1, 1), (2, 1), (3, 1), (1, 1)]


def test_mini_swe_agent_solves_a_task_in_one_conversation(provider, tmp_path):
    replies = iter(
        [
            calling("printf '    indented\\n' > made.txt"),
            {"content": "I forgot to call the tool."},
            calling("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT", "call_2"),
        ]
    )
    provider.script = lambda _: next(replies)
    with serving(tmp_path / "out", *provider.flags, "--temperature", 0.6) as served:
        flags = ["--model", "openai/served", "--yolo", "--exit-immediately", "--output", "t.json"]
        run_client(served, "mini", *flags, "--task", "Make a file")
    assert (tmp_path / "made.txt").read_text() == "    indented\n"
    assert json.loads((tmp_path / "t.json").read_text())["info"]["exit_status"] == "Submitted"
    assert [(line["problem_id"], line["step"]) for line in served.lines()] == [
        ("1", step) for step in (1, 2, 3)
    ]
    assert served.prompts() == [
        [message["content"] or "" for message in body["messages"]] for body in provider.bodies
    ]
    assert {body["temperature"] for body in provider.bodies} == {0.6}
