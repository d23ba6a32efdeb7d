"""Anthropic's Messages API."""

import re
from collections.abc import Iterable

from overt.backends.interface import Rendered
from overt.backends.servers.dialect import (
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
    prompt_field,
    refused_value,
)
from overt.backends.support import NO_FIELD, SupportRule, server_rules
from overt.errors import InputError
from overt.records import Completion, FinishReason, Prompt, Tools
from overt.settings.groups import DecodeSettings

_API_VERSION = "2023-06-01"
_REASONS: dict[str, FinishReason] = {
    "end_turn": "eos",
    "refusal": "content_filter",
    "tool_use": "eos",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "context",
}
_PROMPT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_ABOUT_THINKING = re.compile(r"thinking\.(type|enabled|adaptive)|adaptive thinking|budget_tokens")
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
    )

    def headers(self, key: str | None, base_url: str) -> dict[str, str]:
        return {"anthropic-version": _API_VERSION} | ({"x-api-key": key} if key else {})

    def request(self, call: Call) -> tuple[str, Json]:
        decoding, sampling = call.decoding, call.sampling("top_k", "top_p")
        turns = prompt_field(call.prompt).get("messages", [])
        body = {"model": call.model, "max_tokens": call.budget}
        if turns and turns[0]["role"] == "system":
            body["system"] = turns.pop(0)["content"]
        body |= {"messages": turns, "temperature": sampling["temperature"], "stream": call.stream}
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
        read = [count_at(usage, name) for name in _PROMPT_COUNTS]
        thought = any(block.get("type") in ("thinking", "redacted_thinking") for block in blocks)
        return Completion(
            *call.sample,
            joined_text(blocks, "text"),
            _REASONS[reason],
            None if read[0] is None else sum(filter(None, read)),
            count_at(usage, "output_tokens"),
            reasoning=joined_text(blocks, "thinking") if thought else None,
            reasoning_tokens=count_at(usage, "output_tokens_details", "thinking_tokens"),
            block_reason=_refusal(answer.get("stop_details")) if reason == "refusal" else None,
        )

    def join(self, events: Iterable[Json]) -> Json:
        answer, usage, texts = Fold(), Fold(), Fold("text", "thinking")
        block_types = set()
        for event in events:
            kind = event.get("type")
            if kind == "message_stop":
                break
            if kind == "message_start":
                answer.add(event["message"])
            elif kind == "message_delta":
                answer.add(event["delta"])
            elif kind in ("content_block_start", "content_block_delta"):
                block = event.get("content_block") or event["delta"]
                block_types.add(block.get("type"))
                texts.add(block)
            if isinstance(counts := event.get("message", event).get("usage"), dict):
                usage.add(counts)
        blocks = [texts.total(), *({"type": name} for name in block_types)]
        return answer.total() | {"content": blocks, "usage": usage.total()}

    def piece(self, event: Json) -> tuple[str, str]:
        block = event.get("content_block") or event.get("delta") or {}
        return block.get("text") or "", block.get("thinking") or ""

    def render(
        self,
        model: str,
        prompt: Prompt,
        decoding: DecodeSettings,
        ask: Ask,
        tools: Tools | None = None,
    ) -> Rendered:
        if isinstance(prompt, str):
            raise InputError("Anthropic's API takes conversations, not plain text", "pass --chat")
        return super().render(model, prompt, decoding, ask, tools)

    def explain_refusal(self, refusal: str, call: Call) -> InputError | None:
        if is_prefilled(call.prompt) and "prefill" in refusal:
            return cannot_continue(refusal, "choose a model that can")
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


def _refusal(details: object) -> str:
    fields = details if isinstance(details, dict) else {}
    words = (fields.get(key) for key in ("category", "explanation"))
    return ": ".join(["refusal", *(word for word in words if isinstance(word, str))])
