"""OpenAI's API, and any server that speaks it. It sends only the fields that most of them take."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, ClassVar
from urllib.parse import urlsplit

from overt.backends.servers.dialect import (
    PASTED_ROUTE,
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
)
from overt.backends.servers.dialects.calls import (
    StreamedCalls,
    cut_off,
    read_calls,
    unparsed_answer,
)
from overt.backends.servers.dialects.gateways import (
    StreamedDetails,
    gateway_messages,
    is_openrouter,
    items_to_return,
)
from overt.backends.servers.dialects.history import tool_fields
from overt.backends.support import NO_FIELD, SupportRule, server_rules
from overt.errors import InputError
from overt.records import Completion, FinishReason, Prompt, Tools
from overt.settings.groups import DecodeSettings
from overt.settings.prices import cost_at

MOST_STOP_STRINGS = 4
FOUR_STOP_STRINGS = SupportRule("emulated", "the server takes four at most; the client cuts at all")


_ENDS = ("stop", "eos", "eos_token", "stop_sequence", "end_turn", "tool_calls", "function_call")
_LIMITS: dict[str, FinishReason] = {
    "length": "length",
    **dict.fromkeys(("max_tokens", "max_output_tokens", "max_completion_tokens"), "length"),
    **dict.fromkeys(("model_length", "model_context_window_exceeded"), "context"),
    **dict.fromkeys(("content_filter", "content_filtered", "sensitive"), "content_filter"),
    # Gateways pass on Gemini's and Anthropic's own words.
    **dict.fromkeys(("safety", "recitation", "prohibited_content", "refusal"), "content_filter"),
}
_GEMINIS_MALFORMED_CALL = "MALFORMED_FUNCTION_CALL"
_UNFINISHED = (None, "", "null")
_THINKING_PARTS = ("thinking", "reasoning")
# OpenAI's, DeepSeek's and Moonshot's.
_CACHED_COUNTS = (
    ("prompt_tokens_details", "cached_tokens"),
    ("prompt_cache_hit_tokens",),
    ("cached_tokens",),
)


class OpenAIStyle(Dialect):
    """A server that streams in OpenAI's chunks."""

    takes_names = True

    def join(self, events: Iterable[Json]) -> Json:
        answer, choice, logprobs = Fold(), Fold("token_ids"), Fold("content", "token_logprobs")
        message = Fold("content", "reasoning", "reasoning_content", "refusal")
        calls, details, finished = StreamedCalls(), StreamedDetails(), False
        for event in events:
            answer.add(event)  # The usage comes after the finish.
            if finished or not event.get("choices"):
                continue
            chunk = event["choices"][0]
            delta = chunk.get("delta") or {"content": chunk.get("text")}
            if isinstance(delta.get("content"), (list, dict)):
                text, reasoning = _texts(delta)
                # `in_parts` keeps the way that it came, in which it has to go back.
                delta = delta | {"content": text, "reasoning": reasoning, "in_parts": reasoning}
            for part in delta.get("tool_calls") or ():
                calls.add(part)
            for part in delta.get("reasoning_details") or ():
                details.add(part)
            choice.add(chunk)
            message.add(delta)
            if chunk.get("logprobs"):
                logprobs.add(chunk["logprobs"])
            finished = chunk.get("finish_reason") not in _UNFINISHED
        lists = {"tool_calls": calls.total(), "reasoning_details": details.total()}
        parts = {"message": {"content": ""} | message.total() | lists, "logprobs": logprobs.total()}
        return answer.total() | {"choices": [choice.total() | parts]}

    def piece(self, event: Json) -> tuple[str, str]:
        chunk = (event.get("choices") or [{}])[0]
        text, reasoning = _texts(chunk.get("delta") or {"content": chunk.get("text")})
        return text, reasoning or ""

    def is_verbatim(self, call: Call, event: Json, sets_apart: bool) -> bool:
        return (event.get("choices") or [{}])[0].get("finish_reason") in _UNFINISHED


class OpenAIAddress(Dialect):
    """A server whose address and key are given as for OpenAI's SDK."""

    key_env = "OPENAI_API_KEY"
    own_host = "api.openai.com"

    def root(self, base_url: str) -> str:
        address = base_url.partition("?")[0].rstrip("/")
        return PASTED_ROUTE.sub("", address) if urlsplit(address).path else f"{address}/v1"

    def headers(self, key: str | None, base_url: str) -> dict[str, str]:
        address = urlsplit(base_url)
        azure = "api-version=" in address.query or (address.hostname or "").endswith(".azure.com")
        return super().headers(key, base_url) | ({"api-key": key} if key and azure else {})


class OpenAI(OpenAIAddress, OpenAIStyle):
    renamed: ClassVar[Mapping[str, str]] = {"max_tokens": "max_completion_tokens"}
    rules = server_rules(
        "chat max_new_tokens do_sample temperature top_p presence_penalty frequency_penalty",
        stop_strings=FOUR_STOP_STRINGS,
        seed=SupportRule("applied", "sent, but the API does not promise to honour it"),
        reasoning_effort=SupportRule("applied", server_fills=True),
        chat_template_kwargs=SupportRule(
            "applied", "sent, but a server that lacks the field may ignore it"
        ),
        top_k=NO_FIELD,
        min_p=NO_FIELD,
        typical_p=NO_FIELD,
        repetition_penalty=NO_FIELD,
        keep_reasoning=REASONING_UNSEEN,
    )

    def request(self, call: Call) -> tuple[str, Json]:
        if call.chat:
            body = shared_fields(
                call, {"messages": gateway_messages(call)} | tool_fields(call.tools)
            )
        else:
            body = shared_fields(call, {"prompt": call.prompt})
        if call.stops:
            body["stop"] = call.stops[:MOST_STOP_STRINGS]
        if is_openrouter(call):
            # Without this, it may choose a provider that ignores some of the fields.
            body["provider"] = {"require_parameters": True}
        return route_of(call), body

    def reply(self, call: Call, answer: Json, ask: Ask) -> Completion:
        choice = answer["choices"][0]
        reasons = f"{choice.get('finish_reason')} {choice.get('native_finish_reason')}"
        if _GEMINIS_MALFORMED_CALL in reasons.upper():
            answer = answer | unparsed_answer(_GEMINIS_MALFORMED_CALL)
        # The API gives one reason for a stop string and for an end token.
        reply = read_choice(call, answer, "stop" if call.stops else "eos")
        message = answer["choices"][0].get("message")
        return (
            replace(reply, signed_reasoning=items_to_return(message, reply, call))
            if message
            else reply
        )

    def check(self, prompt: Prompt, decoding: DecodeSettings, tools: Tools | None) -> None:
        if is_prefilled(prompt) and not decoding.extra_body.get("continue_final_message"):
            raise cannot_continue(
                "OpenAI's API answers it with a new message",
                "use the server's own backend, such as vllm or llamacpp",
            )

    def sampling_switch(self, get: Callable[[str], Json]) -> Json:
        # Only `transformers serve` has this route. It samples only if the model's file says so.
        paths = get("/openapi.json").get("paths")
        if isinstance(paths, dict) and "/load_model" in paths:
            return {"generation_config": '{"do_sample": true}'}
        return {}

    def explain_refusal(self, refusal: str, call: Call) -> InputError | None:
        if "v1/responses" in refusal:
            return InputError(
                f"{call.model} needs the Responses API: {refusal}",
                "pass --backend openai-responses",
            )
        return super().explain_refusal(refusal, call)

    def as_reply(self, body: Json, failure: object) -> Json | None:
        match failure:  # Groq's.
            case {"error": {"code": "tool_use_failed"} as error}:
                return unparsed_answer(str(error.get("failed_generation", "")))
        return None


DIALECT = OpenAI()


def route_of(call: Call) -> str:
    return "/chat/completions" if call.chat else "/completions"


def shared_fields(call: Call, prompt: Json) -> Json:
    return {
        "model": call.model,
        **prompt,
        "max_tokens": call.budget,
        "seed": call.seed,
        **call.sampling("top_p"),
        "presence_penalty": call.config.presence_penalty,
        "frequency_penalty": call.config.frequency_penalty,
        **(template_fields(call.decoding) if call.chat else {}),
        "n": 1,
        "stream": call.stream,
        **({"stream_options": {"include_usage": True}} if call.stream else {}),
    }


def template_fields(decoding: DecodeSettings) -> Json:
    names = ("chat_template_kwargs", "reasoning_effort")
    return {name: value for name in names if (value := getattr(decoding, name)) not in (None, {})}


def read_choice(call: Call, answer: Json, ended: FinishReason) -> Completion:
    """The only choice of an answer. `ended` is its reason, unless it ran out of tokens."""
    choice, usage = answer["choices"][0], answer.get("usage")
    stated = choice.get("finish_reason")
    reason = stated.lower().partition(":")[0] if isinstance(stated, str) else ""
    if choice.get("error") or reason not in (*_ENDS, *_LIMITS):
        raise broken_off("error" if choice.get("error") else stated)
    blocked = _LIMITS.get(reason) == "content_filter"
    message = choice.get("message") or {
        "content": choice.get("text") if blocked else choice["text"]
    }
    (text, reasoning), calls = _texts(message), read_calls(message)
    if calls and reason in _LIMITS:
        calls = (*calls[:-1], cut_off(calls[-1]))
    written = count_at(usage, "completion_tokens")
    thought = count_at(usage, "completion_tokens_details", "reasoning_tokens")
    if thought is None:
        thought = count_at(usage, "reasoning_tokens") or None
    prompt_tokens, total = count_at(usage, "prompt_tokens"), count_at(usage, "total_tokens")
    # Some servers count the reasoning in the total, but not among the completion's tokens.
    rest = total - prompt_tokens - (written or 0) if total and prompt_tokens else 0
    if rest > 0 and thought in (None, rest) and (written is not None or not text):
        thought, written = rest, (written or 0) + rest
    elif thought and written is not None and thought > written:
        written += thought
    cached = (count_at(usage, *path) for path in _CACHED_COUNTS)
    reply = Completion(
        *call.sample,
        text,
        _LIMITS.get(reason, ended),
        prompt_tokens,
        written,
        reasoning=reasoning,
        reasoning_tokens=thought,
        block_reason=stated if blocked else None,
        tool_calls=calls,
        cached_tokens=next((count for count in cached if count is not None), None),
    )
    return billed(
        reply, call, usage, count_at(usage, "prompt_tokens_details", "cache_write_tokens")
    )


def billed(reply: Completion, call: Call, usage: object, cache_writes: int | None) -> Completion:
    """Fill in the cost that `usage` states, as OpenRouter's does, or else that at the prices."""
    match usage:
        case {
            "cost": int(fee) | float(fee),
            "is_byok": True,  # The provider bills the user's own key apart.
            "cost_details": {"upstream_inference_cost": int(upstream) | float(upstream)},
        } if 0 <= fee + upstream < math.inf:
            return replace(reply, cost=float(fee + upstream))
        case {"cost": int(cost) | float(cost)} if 0 <= cost < math.inf:
            return replace(reply, cost=float(cost))
    return replace(reply, cost=cost_at(call.prices, reply, cache_writes))


def _texts(message: Json) -> tuple[str, str | None]:
    """A message's answer, and the reasoning that the server set apart."""
    parts = _parts(message.get("content"))
    # The parts of other types, such as citations and images, are no text of the reply.
    written = (part for part in parts if part.get("type", "text") in ("text", "output_text"))
    text = joined_text(written, "text") or joined_text([*parts, message], "refusal")
    thoughts = [
        inner
        for part in parts
        if part.get("type") in _THINKING_PARTS
        for inner in _parts(part.get(part["type"]) or part.get("text"))
    ]
    field = message.get("reasoning_content") or message.get("reasoning")
    return text, joined_text(thoughts, "text") or (field if isinstance(field, str) else "") or None


def _parts(content: Any) -> list[Json]:
    """`content` as a list of parts. A model that spent its budget on reasoning has none."""
    items = content if isinstance(content, list) else [content]
    return [item if isinstance(item, dict) else {"text": item} for item in items]
