"""Anthropic's Messages API."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from overt.backends.servers.dialect import (
    REASONING_UNSEEN,
    Ask,
    Call,
    Dialect,
    Fold,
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
    CACHE_MARK,
    functions_of,
    last_cached,
    opening,
    reasoning_lost,
    sendable,
)
from overt.backends.servers.dialects.signed import parts_of, split_parts
from overt.backends.support import NO_FIELD, SupportRule, server_rules
from overt.errors import InputError
from overt.records import Completion, FinishReason, Message, Prompt, ToolCall, Tools
from overt.settings.groups import DecodeSettings
from overt.settings.prices import cost_at

_API_VERSION = "2023-06-01"
_REASONS: dict[str, FinishReason] = {
    "end_turn": "eos",
    "refusal": "content_filter",
    "tool_use": "eos",
    "schema_enforcement_failed": "eos",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "context",
}
_PROMPT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_ABOUT_THINKING = re.compile(r"thinking\.(type|enabled|adaptive)|adaptive thinking|budget_tokens")
_SIGNED = ("thinking", "redacted_thinking")
_NOT_IN_AN_ID = re.compile(r"[^A-Za-z0-9_-]")
_IF_SET = SupportRule("applied", server_fills=True)


class Anthropic(Dialect):
    key_env = "ANTHROPIC_API_KEY"
    own_host = "api.anthropic.com"
    largest_whole_budget = 128_000 // 6  # Ten minutes, as the provider's own client reckons.
    own_routes = ("/v1/messages",)
    prompt_too_long = re.compile("prompt is too long")
    rules = server_rules(
        "chat max_new_tokens do_sample temperature",
        stop_strings=SupportRule("emulated", "the client cuts the answer"),
        top_k=_IF_SET,
        top_p=_IF_SET,
        reasoning_effort=SupportRule(
            "applied", "with adaptive thinking, unless thinking_budget is set", server_fills=True
        ),
        thinking_budget=SupportRule(
            "applied", "the model takes it as a target; 0 switches thinking off", server_fills=True
        ),
        seed=NO_FIELD,
        keep_reasoning=REASONING_UNSEEN,
    )

    def headers(self, key: str | None, base_url: str) -> dict[str, str]:
        return {"anthropic-version": _API_VERSION} | ({"x-api-key": key} if key else {})

    def request(self, call: Call) -> tuple[str, Json]:
        decoding, sampling = call.decoding, call.sampling("top_k", "top_p")
        body = {"model": call.model, "max_tokens": call.budget, **_conversation(call)}
        body |= {
            **_tool_fields(call.tools),
            "temperature": sampling["temperature"],
            "stream": call.stream,
        }
        # The API has no value that switches top_k off, and refuses top_p beside a temperature.
        body |= {k: sampling[k] for k, off in (("top_k", 0), ("top_p", 1)) if sampling[k] != off}
        if decoding.thinking_budget:
            body["thinking"] = {"type": "enabled", "budget_tokens": decoding.thinking_budget}
        elif decoding.thinking_budget == 0:
            body["thinking"] = {"type": "disabled"}
        elif decoding.reasoning_effort is not None:
            body["thinking"] = {"type": "adaptive"}
        if decoding.reasoning_effort is not None:
            body["output_config"] = {"effort": decoding.reasoning_effort}
        return "/v1/messages", body

    def reply(self, call: Call, answer: Json, ask: Ask) -> Completion:
        blocks, usage, reason = answer["content"], answer.get("usage"), answer.get("stop_reason")
        if reason not in _REASONS:
            raise broken_off(reason)
        uncached, writes, cached = (count_at(usage, name) for name in _PROMPT_COUNTS)
        thought = any(block.get("type") in _SIGNED for block in blocks)
        text, calls, signed = split_parts(_parts(blocks, reason), call)
        reply = Completion(
            *call.sample,
            text,
            _REASONS[reason],
            None if uncached is None else uncached + (writes or 0) + (cached or 0),
            count_at(usage, "output_tokens"),
            reasoning=joined_text(blocks, "thinking") if thought else None,
            reasoning_tokens=count_at(usage, "output_tokens_details", "thinking_tokens"),
            block_reason=_refusal(answer.get("stop_details")) if reason == "refusal" else None,
            tool_calls=calls,
            signed_reasoning=signed,
            cached_tokens=cached,
        )
        return replace(reply, cost=cost_at(call.prices, reply, writes))

    def join(self, events: Iterable[Json]) -> Json:
        answer, usage = Fold(), Fold()
        blocks: dict[object, tuple[Json, Fold]] = {}
        for event in events:
            kind = event.get("type")
            if kind == "message_stop":
                break
            if kind == "message_start":
                answer.add(event["message"])
            elif kind == "message_delta":
                answer.add(event["delta"])
            elif kind in ("content_block_start", "content_block_delta"):
                part = event.get("content_block") or event["delta"]
                if (index := event.get("index")) not in blocks:
                    blocks[index] = part, Fold("text", "thinking", "partial_json")
                blocks[index][1].add(part | {"type": None})
            if isinstance(counts := event.get("message", event).get("usage"), dict):
                usage.add(counts)
        content = [start | grown.total() for start, grown in blocks.values()]
        return answer.total() | {"content": content, "usage": usage.total()}

    def piece(self, event: Json) -> tuple[str, str]:
        block = event.get("content_block") or event.get("delta") or {}
        return block.get("text") or "", block.get("thinking") or ""

    def check(self, prompt: Prompt, decoding: DecodeSettings, tools: Tools | None) -> None:
        if isinstance(prompt, str):
            raise InputError("Anthropic's API takes conversations, not plain text", "pass --chat")

    def explain_refusal(self, refusal: str, call: Call) -> InputError | None:
        if is_prefilled(call.prompt) and "prefill" in refusal:
            return cannot_continue(refusal, "choose a model that can")
        if error := super().explain_refusal(refusal, call):
            return error
        name = "reasoning_effort" if call.decoding.thinking_budget is None else "thinking_budget"
        entry = call.decoding.explain()[name]
        if entry.value is None or not _ABOUT_THINKING.search(refusal):
            return None
        if name == "reasoning_effort":
            fix = "this model has no adaptive thinking: add --thinking_budget, 0 for no thinking"
        elif "adaptive" in refusal:
            fix = "remove thinking_budget, and pass --reasoning_effort, such as high"
        else:
            fix = "pass another --thinking_budget, or remove it"
        return refused_value(name, entry, refusal, fix)


DIALECT = Anthropic()


def _conversation(call: Call) -> Json:
    """The fields `system` and `messages`, with a mark where the part to cache ends."""
    turns = sendable(call.prompt)
    instructions, cached = opening(turns), last_cached(call) if turns else None
    messages: list[Json] = []
    for at, turn in enumerate(turns[len(instructions) :], len(instructions)):
        blocks = list(_blocks(turn, call))
        is_lost = blocks and turn.reasoning and all(b["type"] not in _SIGNED for b in blocks)
        if is_lost and call.decoding.keep_reasoning:
            raise reasoning_lost(
                at, "the API takes only its own blocks", "return reasoning_details too"
            )
        if at == cached and blocks and blocks[-1]["type"] not in _SIGNED:
            blocks[-1] |= CACHE_MARK
        role = {"tool": "user", "developer": "system"}.get(turn.role, turn.role)
        if at and turn.role == turns[at - 1].role == "tool":
            messages[-1]["content"] += blocks
        elif blocks == [_text(turn.content)]:
            messages.append({"role": role, "content": turn.content})
        elif blocks:  # The API refuses an empty reply in the history.
            messages.append({"role": role, "content": blocks})
    system = instructions[0] if len(instructions) == 1 else list(map(_text, instructions))
    return ({"system": system} if system else {}) | {"messages": messages}


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _blocks(turn: Message, call: Call) -> Iterator[Json]:
    if turn.role == "tool":
        answered = _NOT_IN_AN_ID.sub("_", turn.tool_call_id or "")
        yield {"type": "tool_result", "tool_use_id": answered, "content": turn.content}
    elif turn.role != "assistant":
        yield _text(turn.content)
    elif turn.content.strip() or turn.tool_calls:  # A message must not end with its thinking.
        for part in parts_of(turn, call, *_SIGNED):
            if isinstance(part, ToolCall):
                call_id = _NOT_IN_AN_ID.sub("_", part.id)
                yield {
                    "type": "tool_use",
                    "id": call_id,
                    "name": part.name,
                    "input": part.arguments,
                }
            else:
                yield _text(part) if isinstance(part, str) else part


def _tool_fields(tools: Tools | None) -> Json:
    if tools is None:
        return {}
    choice: Json = {"type": "any" if tools.choice == "required" else tools.choice}
    if tools.forced:
        choice = {"type": "tool", "name": tools.forced}
    if not tools.parallel and tools.choice != "none":
        choice["disable_parallel_tool_use"] = True
    functions = functions_of(tools)
    for function in functions:
        function["input_schema"] = {"type": "object"} | function.pop("parameters")
    return {"tools": functions, "tool_choice": choice}


def _parts(blocks: list[Json], reason: str) -> Iterator[str | ToolCall | Json]:
    for block in blocks:
        kind = block.get("type")
        if kind == "tool_use":
            arguments = block.get("partial_json") or block.get("input")
            call = tool_call(block.get("id"), block.get("name"), arguments)
            # The API closes the input of a call that it has cut off or rejected.
            is_cut = block is blocks[-1] and _REASONS[reason] != "eos"
            yield cut_off(call) if is_cut or reason == "schema_enforcement_failed" else call
        # Thinking that was cut off has no signature, and the API would refuse it.
        elif kind in _SIGNED and (block is not blocks[-1] or block.get("signature", True)):
            yield block
        else:
            yield joined_text([block], "text")


def _refusal(details: object) -> str:
    fields = details if isinstance(details, dict) else {}
    words = (fields.get(key) for key in ("category", "explanation"))
    return ": ".join(["refusal", *(word for word in words if isinstance(word, str))])
