"""A server that plays an agent's replies from a script."""

import json
from itertools import pairwise

from tests.support.stand_ins import MODEL, Answer, OpenAIStandIn


def called(*arguments, name="bash", **fields):
    """A reply with a tool call for each of `arguments`, which are texts of JSON, or broken ones."""
    functions = [{"name": name, "arguments": text} for text in arguments]
    calls = [{"type": "function", "function": function} for function in functions]
    return {"content": "Next.", "tool_calls": calls, "finish_reason": "tool_calls", **fields}


def bash(*commands, **fields):
    return called(*(json.dumps({"command": command}) for command in commands), **fields)


def fenced(*commands, fence="mswea_bash_command", **fields):
    blocks = "".join(f"\n\n```{fence}\n{command}\n```" for command in commands)
    return {"content": f"THOUGHT: Next.{blocks}", **fields}


class AgentStandIn(OpenAIStandIn):
    """Answers step n of any episode with the nth of `script`, or with its last.

    An item is a reply's message, with any `finish_reason` and `cost`, or a whole `Answer`.
    """

    def __init__(self, *script):
        super().__init__()
        self.script = script

    @property
    def flags(self):
        return ["--model", MODEL, "--backend", "openai", "--base_url", self.url]

    def generate(self, body):
        # A dropped reply leaves only the user's message about it.
        roles = [message["role"] for message in body["messages"] if message["role"] != "system"]
        done = sum(
            role == "assistant" or (role == "user" and before != "assistant")
            for before, role in pairwise(roles)
        )
        item = self.script[min(done, len(self.script) - 1)]
        if isinstance(item, Answer):
            return item
        message = {"role": "assistant", **item}
        usage = {"prompt_tokens": 100 * (done + 1), "completion_tokens": 10}
        usage |= {"cost": message.pop("cost")} if "cost" in message else {}
        if calls := message.get("tool_calls"):
            message["tool_calls"] = [c | {"id": f"call_{done}_{n}"} for n, c in enumerate(calls)]
        choice = {"finish_reason": message.pop("finish_reason", "stop"), "message": message}
        return Answer({"model": MODEL, "choices": [choice], "usage": usage})
