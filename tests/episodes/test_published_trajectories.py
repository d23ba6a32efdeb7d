"""`mini-swe-agent-1` against the trajectories of a run on SWE-bench's leaderboard."""

import json
import lzma
import re

import pytest

from overt.records import CommandResult, Message
from overt.tasks.protocols.protocol import load_protocol
from overt.tasks.protocols.templates import Template
from tests.support.agent_episodes import play, prompts_from, reply

PROTOCOL = "mini-swe-agent-1"
WHOLE = re.compile(r"<returncode>(-?\d+)</returncode>\n<output>\n(.*)</output>", re.S)
CUT = re.compile(
    r"<returncode>(-?\d+)</returncode>\n<warning>.*?<output_head>\n(.{5000})\n</output_head>\n"
    r"<elided_chars>\n(\d+) .*?<output_tail>\n(.{5000})\n</output_tail>",
    re.S,
)
TIMED_OUT = re.compile(r"The last command .*? was:\n <output>\n(.*)\n</output>\nPlease.*", re.S)


def rows(data_dir, name):
    path = data_dir / "swebench" / f"{name}.jsonl.xz"
    if not path.exists():
        pytest.skip(f"the data folder lacks swebench/{path.name}")
    with lzma.open(path, "rt") as lines:
        return {row["instance_id"]: row for row in map(json.loads, lines)}


def results_of(trajectory):
    """Yield what each command gave, as far as the trajectory's messages tell."""
    for message in trajectory["messages"][3:-1:2]:
        if whole := WHOLE.fullmatch(message["content"]):
            yield CommandResult("", int(whole[1]), whole[2])
        elif cut := CUT.fullmatch(message["content"]):
            yield CommandResult("", int(cut[1]), cut[2] + "?" * int(cut[3]) + cut[4])
        elif late := TIMED_OUT.fullmatch(message["content"]):
            yield CommandResult("", -1, late[1], timed_out=True)
    patch = trajectory["info"]["submission"]
    yield CommandResult("", 0, f"COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT\n{patch}")


def test_the_same_replies_and_outputs_give_the_same_messages_and_patch(data_dir):
    trajectories, instances = rows(data_dir, "gemini-3-pro.trajs"), rows(data_dir, "verified")
    values = load_protocol(PROTOCOL).layer(None, True).values
    fields = [{"prompt": instances[name]["problem_statement"]} for name in trajectories]
    questions = Template(values["prompt_template"], "prompt_template").render_all(
        fields, ["prompt"]
    )
    assert len(trajectories) == 41
    for trajectory, question in zip(trajectories.values(), questions, strict=True):
        theirs = tuple(Message(m["role"], m["content"]) for m in trajectory["messages"])
        opening = (Message("system", values["system_prompt"]), Message("user", question))
        replies = [reply(message.content) for message in theirs[2::2]]

        played = play(PROTOCOL, replies, results_of(trajectory), opening)

        sent = [request.prompt for request in played.requests]
        assert sent == [theirs[:count] for count in range(2, len(theirs), 2)]
        assert prompts_from(played.steps, opening) == sent
        info = trajectory["info"]
        assert (played.final.text, played.final.ending) == (info["submission"], "submitted")
        assert played.final.turn == info["model_stats"]["api_calls"]
        environment = info["config"]["environment"]
        assert {(p.command[:2], p.timeout) for p in played.programs} == {
            (("bash", "-lc"), environment["timeout"])
        }
        assert played.programs[0].env == environment["env"]
