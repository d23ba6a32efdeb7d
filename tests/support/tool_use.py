"""A tool, a conversation that uses it, and checks against the types of the providers' SDKs."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from overt.messages import read_messages, read_tools
from overt.models.model import Model, parts_of
from overt.records import Request
from tests.support.jobs import run_job
from tests.support.served import job
from tests.support.stand_ins import MODEL

CODE = "    if x:\n\treturn 'é <think>a</think>'  \n"
ARGUMENTS = json.dumps({"code": CODE}, ensure_ascii=False)
SCHEMA = {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]}
TOOLS = [
    {"type": "function", "function": {"name": "run_code", "parameters": SCHEMA}},
    {"type": "function", "function": {"name": "give_up", "description": "Ends the task."}},
]
FORCED = {"type": "function", "function": {"name": "run_code"}}
ASKED = [{"role": "user", "content": "Try it."}]


def call(call_id, arguments=ARGUMENTS, name="run_code"):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def answered(reply, before=ASKED):
    """The conversation after `reply`, with a result for each of its calls."""
    results = [{"role": "tool", "tool_call_id": c.id, "content": "ok"} for c in reply.tool_calls]
    return [*before, reply.message, *(results or [{"role": "user", "content": "Go on."}])]


@contextmanager
def served(stand_in, backend, *answers, **settings):
    """A model on a stand-in that gives `answers` in turn, and then the last again."""
    with stand_in as server:
        if answers:
            server.intercept = lambda seen: answers[min(len(server.bodies), len(answers)) - 1]
        settings = {"max_new_tokens": 64, "max_retries": 0, "base_url": server.url} | settings
        with Model.from_pretrained(MODEL, backend=backend, **settings) as model:
            yield model


def reply_to(model, messages=ASKED, tools=TOOLS, choice=None, parallel=None, **settings):
    """One reply. `Model.generate` has no arguments for a choice among the tools."""
    asked = job([], decoding={"chat": True, **settings}, max_new_tokens=64)
    offered = read_tools(tools, choice, parallel)
    asked.requests.append(Request("t", "0", read_messages(messages), (0,), tools=offered))
    [reply] = run_job(parts_of(model)[1], asked)
    return reply


def check_type(kind, value):
    """Raise unless `value` is of the SDK's type `kind`, with no conversion and no unknown key."""
    _exhaust(_adapter(kind).validate_python(value, strict=True, extra="forbid"))


def built(kind, **fields):
    """An answer or an event, as the SDK's model `kind` writes it."""
    valid = _adapter(kind).validate_python(fields, extra="forbid")
    return valid.model_dump(mode="json", by_alias=True)


@cache
def _adapter(kind):
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def _exhaust(value):
    """pydantic checks the items of an `Iterable` only as they are read."""
    if isinstance(value, dict | list | Iterator):
        for item in value.values() if isinstance(value, dict) else value:
            _exhaust(item)
