"""The agent's episode, driven by hand: its endings, what it stores, and replies of every shape."""

import json
from dataclasses import replace
from itertools import repeat

import pytest

from overt.episodes.agent import MAX_OUTPUT
from overt.errors import ConfigError
from overt.records import CommandResult, Start, ToolCall
from tests.support.agent_episodes import OPENING, play, prompts_from, reply

TOOLS, TEXT, FIRST = "mini-swe-agent", "mini-swe-agent-text", "mini-swe-agent-1"
SUBMIT = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


def calling(*commands, **fields):
    arguments = (json.dumps({"command": command}) for command in commands)
    calls = tuple(ToolCall(f"c{n}", "bash", text) for n, text in enumerate(arguments))
    return reply(tool_calls=calls, **fields)


def wrote(output, exit_code=0, **fields):
    return CommandResult("bash -c ...", exit_code, output, **fields)


PATCH = wrote(f"{SUBMIT}\nthe patch\n")


@pytest.mark.parametrize(
    ("replies", "settings", "ending", "steps"),
    [
        (repeat(calling("ls")), {}, "max_steps", 250),
        (repeat(calling("ls", cost=1.0)), {}, "max_cost", 3),
        (repeat(reply("No call.", cost=0.25)), {"max_cost": 0.5}, "max_cost", 2),
        (repeat(reply("No call.")), {}, "max_malformed", 3),
        ([reply(), reply(), calling("ls"), reply(), reply(), reply()], {}, "max_malformed", 6),
        ([calling("ls"), reply("", "context")], {}, "context", 2),
        ([reply("", "context")], {"max_cost": 1}, "context", 1),
        ([calling("ls", finish_reason="context"), reply("Cut", "context")], {}, "context", 2),
        ([calling("ls", finish_reason="content_filter")], {}, "content_filter", 1),
    ],
)
def test_a_limit_ends_the_episode_with_no_patch(replies, settings, ending, steps):
    played = play(TOOLS, replies, repeat(wrote("a.py\n")), **settings)
    final = played.final
    assert (final.ending, final.turn, final.text, final.form) == (ending, steps, "", "patch")
    assert [step.number for step in played.steps] == list(range(1, steps + 1))


def test_the_last_allowed_reply_may_submit():
    played = play(TOOLS, [calling("submit", cost=9.0)], [PATCH], max_steps=1)
    assert (played.final.ending, played.final.text) == ("submitted", "the patch\n")


def test_the_users_own_max_cost_needs_a_known_cost():
    with pytest.raises(ConfigError, match="max_cost is 2, but the cost") as refusal:
        play(TOOLS, repeat(calling("ls")), repeat(wrote("")), max_cost=2)
    assert "--prices" in refusal.value.hint


@pytest.mark.parametrize(
    ("protocol", "result", "patch"),
    [
        (TEXT, wrote(f"\n  {SUBMIT} \r\n-a\r\n+b\r\r\n"), "-a\r\n+b\r\r\n"),
        (TEXT, wrote(SUBMIT), ""),
        (TEXT, wrote(f"{SUBMIT}\ncat: no patch.txt\n", 1), None),
        (TEXT, wrote(f"Now: {SUBMIT}\n"), None),
        (TEXT, wrote("MINI_SWE_AGENT_FINAL_OUTPUT\nx"), None),
        (FIRST, wrote("MINI_SWE_AGENT_FINAL_OUTPUT\nx"), "x"),
        (FIRST, wrote(f"{SUBMIT}\nx", 1), "x"),
        (FIRST, wrote(f"{SUBMIT}\nx", -1, timed_out=True), None),
    ],
)
def test_what_submits_and_that_the_patch_keeps_its_line_ends(protocol, result, patch):
    fence = "bash" if protocol == FIRST else "mswea_bash_command"
    final = play(protocol, [reply(f"```{fence}\nsubmit\n```")], [result], max_steps=1).final
    assert (final.ending, final.text) == (
        ("max_steps", "") if patch is None else ("submitted", patch)
    )


def test_a_patch_that_was_cut_is_not_submitted():
    played = play(TOOLS, [calling("submit")], [wrote(f"{SUBMIT}\nhalf of it", omitted=1)])
    assert (played.final.ending, played.final.text) == ("output", "")
    assert played.programs[0].max_output == MAX_OUTPUT


def test_no_command_runs_after_a_submission_or_beside_a_malformed_call():
    unknown = ToolCall("u", "python", "{}")
    spoilt = reply(tool_calls=(*calling("first").tool_calls, unknown))
    played = play(TOOLS, [spoilt, calling("ls", "submit", "never")], [wrote(""), PATCH])
    assert [program.command for program in played.programs] == [
        ("bash", "-c", "ls"),
        ("bash", "-c", "submit"),
    ]
    assert [[c.command for c in step.commands] for step in played.steps] == [[], ["ls", "submit"]]


@pytest.mark.parametrize("keep_malformed", [False, True])
def test_the_stored_steps_give_back_every_prompt(keep_malformed):
    broken = reply(tool_calls=(ToolCall("b", "bash", "{"),))
    replies = [reply("Hm."), calling("a", "b"), broken, reply("Hm."), calling("submit")]
    played = play(TOOLS, replies, [wrote("1"), wrote("2"), PATCH], keep_malformed=keep_malformed)
    assert prompts_from(played.steps) == [request.prompt for request in played.requests]
    assert [len(step.messages) for step in played.steps] == [0, 1, 2, 1, 1]
    assert [bool(step.tools) for step in played.steps] == [True, False, False, False, False]
    assert played.steps[1].start == (None if keep_malformed else Start("problem", 1, len(OPENING)))
    [answer] = played.steps[3].messages
    assert (answer.role, answer.tool_call_id) == (
        ("tool", "b") if keep_malformed else ("user", None)
    )


def test_reasoning_is_left_out_of_the_prompts_but_stored():
    def finish(prompt):
        return tuple(replace(message, reasoning=None) for message in prompt)

    replies = [calling("ls", reasoning="Look."), calling("submit")]
    kept = play(TOOLS, replies, [wrote(""), PATCH])
    dropped = play(TOOLS, replies, [wrote(""), PATCH], finish=finish)
    assert [played.requests[1].prompt[2].reasoning for played in (kept, dropped)] == ["Look.", None]
    assert dropped.steps[0].reply.reasoning == "Look."


def test_long_output_is_counted_whole_for_the_model_and_for_the_reader():
    result = wrote("a" * 6000 + "z" * 6000, omitted=500)
    played = play(TOOLS, repeat(calling("cat")), repeat(result), max_steps=2)
    assert "\n2500 characters elided\n" in played.steps[1].messages[0].content
    assert played.steps[0].commands == (
        CommandResult("cat", 0, "a" * 5000 + "z" * 5000, omitted=2500),
    )


@pytest.mark.parametrize(
    ("command", "why"),
    [
        (7, "not int"),
        (None, "not NoneType"),
        (["ls", {"a": float("nan")}], "not list"),
        ("echo \0", "null byte"),
        ("echo \ud800", "surrogates not allowed"),
        ("é" * 2**16, "Argument list too long"),
    ],
    ids=["number", "null", "list", "null byte", "surrogate", "too long"],
)
def test_a_command_that_no_shell_takes_is_answered_with_the_reason(command, why):
    played = play(TOOLS, repeat(calling(command)), max_steps=2)
    [told], [stored] = played.steps[1].messages, played.steps[0].commands
    assert not played.programs
    assert why in told.content and "<returncode>-1<" in told.content
    assert why in stored.output and stored.command.encode()


@pytest.mark.parametrize("arguments", ["", "[]", '"command"', "[" * 100_000, "9" * 5000], ids=len)
def test_arguments_of_any_shape_are_a_malformed_reply(arguments):
    played = play(TOOLS, repeat(reply(tool_calls=(ToolCall("c", "bash", arguments),))))
    assert played.final.ending == "max_malformed"
    assert "Missing 'command' argument" in played.steps[1].messages[0].content


def test_a_template_that_fails_late_names_its_setting():
    with pytest.raises(ConfigError, match="observation_template cannot be rendered"):
        play(TOOLS, [calling("ls")], [wrote("abc")], observation_template="{{ 1 // (length - 3) }}")
