"""`Model.generate(tools=...)` on tiny models that say a fixed text."""

from dataclasses import replace

import pytest

from overt import Model
from overt.messages import read_messages, read_tools
from tests.support.chat_models import EDIT, real_template, talking_model
from tests.support.decoding import make_job, open_torch
from tests.support.jobs import run_job

ASKED = [{"role": "user", "content": "Mend it"}]
MARKS = ["<tool_call>", "</tool_call>", "<|observation|>"]
ARGUMENT = "<arg_key>text</arg_key><arg_value>  123\n</arg_value>"
SAID = ["Hm.", "</think>", "Editing.", MARKS[0], "edit", ARGUMENT, *MARKS[1:], "and on"]


@pytest.fixture(scope="module")
def glm(tmp_path_factory):
    """Its prompt opens the reasoning, and its end tokens lack the one that follows a call."""
    path = tmp_path_factory.mktemp("glm")
    return talking_model(path, SAID, real_template("glm4_7"), MARKS)


def borrowed(path):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    parts = (auto.from_pretrained(path) for auto in (AutoModelForCausalLM, AutoTokenizer))
    return Model.from_transformers(*parts)


@pytest.mark.parametrize(
    "opened",
    [
        Model.from_pretrained,
        lambda path: Model.from_pretrained(path, decoding_path="general"),
        borrowed,
    ],
    ids=["fast", "general", "borrowed"],
)
def test_a_model_calls_a_tool_and_reads_its_result(glm, opened):
    model, pieces = opened(glm), []
    [reply] = model.generate(ASKED, tools=[EDIT], on_text=pieces.append, max_new_tokens=20)
    [call] = reply.tool_calls
    assert (call.name, call.arguments) == ("edit", {"text": "  123\n"})
    assert (reply.reasoning, reply.text, "".join(pieces)) == ("Hm.", "Editing.", "Editing.")
    assert (reply.finish_reason, reply.completion_tokens) == ("eos", 7)

    history = [*ASKED, reply.message, {"role": "tool", "tool_call_id": call.id, "content": "Saved"}]
    [again] = model.generate(history, tools=[EDIT], max_new_tokens=20)
    assert again.tool_calls[0].id != call.id
    [forgetful] = model.generate(history, tools=[EDIT], max_new_tokens=20, keep_reasoning=False)
    assert forgetful.prompt_tokens < again.prompt_tokens


def test_without_tools_a_call_is_text(glm):
    [reply] = Model.from_pretrained(glm).generate(ASKED, max_new_tokens=20)
    assert (reply.text, reply.tool_calls) == (f"Editing.edit{ARGUMENT}and on", ())


def test_a_call_may_follow_reasoning_that_the_budget_closed(glm):
    model = Model.from_pretrained(glm)
    [reply] = model.generate(ASKED, tools=[EDIT], max_new_tokens=20, thinking_budget=0)
    assert reply.tool_calls[0].arguments == {"text": "  123\n"}


@pytest.mark.parametrize(
    ("choice", "name"), [("required", "edit"), ({"function": {"name": "undo"}}, "undo")]
)
def test_a_required_call_is_begun_for_the_model(tmp_path, choice, name):
    jumps = [(MARKS[0], "edit"), ("edit", MARKS[1]), ("undo", MARKS[1]), tuple(MARKS[1:])]
    talking_model(tmp_path, ["No."], real_template("glm4_7"), MARKS, jumps)
    tools = read_tools([EDIT, {"function": {"name": "undo"}}], choice)
    job = make_job([read_messages(ASKED)], max_new_tokens=40)
    job = replace(job, requests=[replace(job.requests[0], tools=tools)])
    [reply] = run_job(open_torch(tmp_path), job)
    assert [(call.name, call.error) for call in reply.tool_calls] == [(name, None)]
    assert (reply.text, reply.finish_reason) == ("", "eos")
