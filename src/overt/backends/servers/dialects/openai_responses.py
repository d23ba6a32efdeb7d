"""OpenAI's Responses API, without state: each request holds the whole conversation."""

from collections.abc import Iterable, Iterator

from overt.backends.servers.dialect import (
    Ask,
    Call,
    Json,
    broken_off,
    cannot_continue,
    count_at,
    is_prefilled,
    joined_text,
    refused_value,
)
from overt.backends.servers.dialects.calls import cut_off, tool_call
from overt.backends.servers.dialects.history import (
    functions_of,
    reasoning_lost,
    sendable,
    tool_fields,
)
from overt.backends.servers.dialects.openai import OpenAIAddress, billed
from overt.backends.servers.dialects.signed import parts_of, split_parts
from overt.backends.support import NO_FIELD, SupportRule, server_rules
from overt.errors import InputError
from overt.records import Completion, FinishReason, Message, Prompt, ToolCall, Tools
from overt.settings.groups import DecodeSettings

_LIMITS: dict[str, FinishReason] = {
    "max_output_tokens": "length",
    "content_filter": "content_filter",
}
_LAST_EVENTS = ("response.completed", "response.incomplete")
_TEXT_EVENTS = ("response.output_text.delta", "response.refusal.delta")
_REASONING_EVENTS = ("response.reasoning_text.delta", "response.reasoning_summary_text.delta")
_PHASE = "message_phase"


class OpenAIResponses(OpenAIAddress):
    own_routes = ("/responses",)
    rules = server_rules(
        "chat max_new_tokens do_sample temperature top_p",
        stop_strings=SupportRule("emulated", "the client cuts the answer"),
        reasoning_effort=SupportRule("applied", server_fills=True),
        keep_reasoning=SupportRule("applied", "true is sent as reasoning.context all_turns"),
        **dict.fromkeys(("seed", "top_k", "min_p", "typical_p", "repetition_penalty"), NO_FIELD),
    )

    def request(self, call: Call) -> tuple[str, Json]:
        turns, decoding = sendable(call.prompt), call.decoding
        body = {
            "model": call.model,
            "input": [item for at, turn in enumerate(turns) for item in _items(at, turn, call)],
            "max_output_tokens": call.budget,
            **call.sampling("top_p"),
            **_tool_fields(call.tools),
            "store": False,
            "include": ["reasoning.encrypted_content"],
            "truncation": "disabled",
            "stream": call.stream,
        }
        reasoning = {"effort": decoding.reasoning_effort} if decoding.reasoning_effort else {}
        if decoding.keep_reasoning:
            reasoning["context"] = "all_turns"
        return "/responses", body | ({"reasoning": reasoning} if reasoning else {})

    def reply(self, call: Call, answer: Json, ask: Ask) -> Completion:
        status, limit = answer.get("status"), (answer.get("incomplete_details") or {}).get("reason")
        if status != "completed" and limit not in _LIMITS:
            raise broken_off(limit or status)
        reason = "eos" if status == "completed" else _LIMITS[str(limit)]
        output, usage = answer["output"], answer.get("usage")
        text, calls, signed = split_parts((p for item in output for p in _parts(item)), call)
        thoughts = [item for item in output if item["type"] == "reasoning"]
        shown = [
            part for item in thoughts for part in item.get("content") or item.get("summary") or ()
        ]
        reply = Completion(
            *call.sample,
            text,
            reason,
            count_at(usage, "input_tokens"),
            count_at(usage, "output_tokens"),
            reasoning="\n\n".join(part["text"] for part in shown) or None,
            reasoning_tokens=count_at(usage, "output_tokens_details", "reasoning_tokens"),
            block_reason=limit if reason == "content_filter" else None,
            tool_calls=calls,
            signed_reasoning=signed,
            cached_tokens=count_at(usage, "input_tokens_details", "cached_tokens"),
        )
        writes = count_at(usage, "input_tokens_details", "cache_write_tokens")
        return billed(reply, call, usage, writes)

    def join(self, events: Iterable[Json]) -> Json:
        finished_items = []
        for event in events:
            kind = event.get("type")
            if kind == "response.output_item.done":
                finished_items.append(event["item"])
            if kind in _LAST_EVENTS:
                # Some servers do not repeat the items in the last event.
                response: Json = event["response"]
                return response | {"output": response.get("output") or finished_items}
        return {}

    def piece(self, event: Json) -> tuple[str, str]:
        kind = event.get("type")
        if kind == "response.reasoning_summary_part.added" and event.get("summary_index"):
            return "", "\n\n"
        if kind in _REASONING_EVENTS:
            return "", event["delta"]
        return event["delta"] if kind in _TEXT_EVENTS else "", ""

    def check(self, prompt: Prompt, decoding: DecodeSettings, tools: Tools | None) -> None:
        if isinstance(prompt, str):
            raise InputError("the Responses API takes conversations, not plain text", "pass --chat")
        if is_prefilled(prompt):
            raise cannot_continue("the Responses API answers it with a new message")

    def explain_refusal(self, refusal: str, call: Call) -> InputError | None:
        name = "keep_reasoning" if "reasoning.context" in refusal else "reasoning_effort"
        entry = call.decoding.explain()[name]
        if entry.value and ("reasoning.context" in refusal or "reasoning.effort" in refusal):
            return refused_value(name, entry, refusal, f"remove {name}, or pass another value")
        return super().explain_refusal(refusal, call)


DIALECT = OpenAIResponses()


def _tool_fields(tools: Tools | None) -> Json:
    if tools is None:
        return {}
    # Unlike the chat API, this one would make a schema strict by itself.
    functions = [{"type": "function", "strict": False} | f for f in functions_of(tools)]
    forced = {"tool_choice": {"type": "function", "name": tools.forced}} if tools.forced else {}
    return tool_fields(tools) | {"tools": functions} | forced


def _items(at: int, turn: Message, call: Call) -> list[Json]:
    """The input items of the conversation's message number `at`."""
    if turn.role == "tool":
        return [
            {"type": "function_call_output", "call_id": turn.tool_call_id, "output": turn.content}
        ]
    if turn.role != "assistant":
        return [{"role": turn.role, "content": turn.content}]
    items: list[Json] = []
    phase: Json = {}
    for part in parts_of(turn, call, "reasoning", _PHASE):
        if isinstance(part, str):
            items.append({"role": "assistant", "content": part, **phase})
        elif isinstance(part, ToolCall):
            function = {"name": part.name, "arguments": part.arguments_text}
            items.append({"type": "function_call", "call_id": part.id, **function})
        elif part["type"] == _PHASE:
            phase = {"phase": part.get("phase")}
        else:
            items.append(part)
    # The API refuses reasoning that nothing follows, as in a reply that was cut off.
    while items and items[-1].get("type") == "reasoning":
        items.pop()
    is_lost = items and turn.reasoning and all(i.get("type") != "reasoning" for i in items)
    if is_lost and call.decoding.keep_reasoning:
        raise reasoning_lost(at, "the API takes only its own items", "return reasoning_details too")
    return items


def _parts(item: Json) -> Iterator[str | ToolCall | Json]:
    """What an output item adds to the reply. A model's refusal is its answer, as in a chat."""
    if item["type"] == "message":
        if item.get("phase"):
            yield {"type": _PHASE, "phase": item["phase"]}
        yield joined_text(item["content"], "text") + joined_text(item["content"], "refusal")
    elif item["type"] == "function_call":
        call = tool_call(item.get("call_id"), item.get("name"), item.get("arguments"))
        yield cut_off(call) if item.get("status") in ("incomplete", "in_progress") else call
    # With neither, the item is only an id, which a server that stores nothing cannot look up.
    elif item["type"] == "reasoning" and (item.get("encrypted_content") or item.get("content")):
        yield {key: value for key, value in item.items() if value is not None}
