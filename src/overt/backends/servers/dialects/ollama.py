"""Ollama's own routes. Its /v1 routes put a template around every prompt, and hide most options."""

import re
from collections.abc import Iterable

from overt.backends.servers.dialect import (
    REASONING_UNSEEN,
    Ask,
    Call,
    Dialect,
    Fold,
    Json,
    ServerInfo,
    broken_off,
    cannot_continue,
    count_at,
    is_before,
    is_prefilled,
    joined_text,
)
from overt.backends.servers.dialects.calls import read_calls, unparsed_call
from overt.backends.servers.dialects.history import chat_message, no_tools, sendable, tool_fields
from overt.backends.servers.dialects.llamacpp import COUNTS_THE_PROMPT
from overt.backends.support import SupportRule, server_rules
from overt.errors import InputError
from overt.records import Completion, FinishReason, Message, Prompt, Tools
from overt.settings.groups import DecodeSettings
from overt.settings.layers import Entry

_FILTER = SupportRule("applied", "the server decides whether it comes before the temperature")
_SWITCH = "enable_thinking"
_REPEATS = 25
# The errors of its parsers for tool calls come with no code, and most are just those of Go's.
# The EOF of a runner that has crashed has other words before it.
_UNPARSED = re.compile(
    r"(unexpected )?EOF$|invalid character |unexpected end of JSON input|json: cannot unmarshal "
    r"|XML syntax error|expected element type |failed to parse (JSON|XML)|empty function name"
    r"|mismatched arg_key|tool .* (not found|is not declared)|required argument .* is missing"
    r"|.*(error parsing|failed to parse|invalid|incomplete) (\w+ ){0,2}tool call"
)
_KEEPS_PROMPTS_WHOLE = (0, 12, 6)
_PENALISES_EVERY_MODEL = (0, 30)
# Before that version, these families run on an engine that has no repetition penalty.
_UNPENALISED = (
    *("deepseek2", "gemma3", "gemma4", "glm4moelite", "gpt-oss", "gptoss", "laguna", "lfm2"),
    *("llama4", "mistral3", "mllama", "nemotron_h", "olmo3", "qwen25vl", "qwen3"),
)


class Ollama(Dialect):
    key_env = "OLLAMA_API_KEY"
    own_host = "ollama.com"
    own_routes = ("/api/chat", "/api/generate")
    probes = (("/api/tags", "models"), ("/api/version", "version"))
    prompt_too_long = re.compile("(exceeds|longer than) the (available )?context")
    rules = server_rules(
        "chat max_new_tokens stop_strings seed do_sample temperature top_k repetition_penalty",
        keep_reasoning=REASONING_UNSEEN,
        top_p=_FILTER,
        min_p=_FILTER,
        typical_p=SupportRule("unsupported", "only some of the server's engines apply it"),
        presence_penalty=COUNTS_THE_PROMPT,
        frequency_penalty=COUNTS_THE_PROMPT,
        reasoning_effort=SupportRule(
            "applied", "sent as think; a model without levels only switches its thinking on"
        ),
        chat_template_kwargs=SupportRule(
            "unsupported",
            f"the server takes only {_SWITCH}, as true or false",
            allows=lambda values: set(values) == {_SWITCH} and isinstance(values[_SWITCH], bool),
        ),
    )

    def root(self, base_url: str) -> str:
        return re.sub(r"/api(/chat|/generate)?$", "", super().root(base_url))

    def request(self, call: Call) -> tuple[str, Json]:
        raw = not call.chat
        return "/api/generate" if raw else "/api/chat", {
            "model": call.model,
            **({"prompt": call.prompt, "raw": True} if raw else _chat_fields(call) | _think(call)),
            "options": {
                "num_predict": call.budget,
                "stop": call.stops,
                "seed": call.seed,
                **call.sampling("top_k", "top_p", "min_p", "typical_p"),
                **call.repeat_penalty(),
                "presence_penalty": 0.0,
                "frequency_penalty": 0.0,
            },
            "truncate": False,
            "shift": False,
            "stream": call.stream,
        }

    def reply(self, call: Call, answer: Json, ask: Ask) -> Completion:
        message = answer.get("message", answer)
        text = message["content" if "message" in answer else "response"] or ""
        reasoning, count = joined_text([message], "thinking"), count_at(answer, "eval_count")
        reason: FinishReason
        if not answer["done"] and _repeats(text or reasoning):
            # The server gives up on a model that repeats one token some thirty times.
            reason = "length"
        elif answer.get("done_reason") == "length":
            full = (text or reasoning) and count and count < call.budget
            reason = "context" if full else "length"
        elif answer.get("done_reason") == "stop":
            reason = "stop" if call.stops else "eos"
        else:
            raise broken_off(answer.get("done_reason"))
        read = count_at(answer, "prompt_eval_count")
        return Completion(
            *call.sample,
            text,
            reason,
            read,
            count,
            reasoning=reasoning or None,
            tool_calls=read_calls(message),
        )

    def join(self, events: Iterable[Json]) -> Json:
        message = Fold("content", "thinking", "tool_calls")
        for event in events:
            text, reasoning = self.piece(event)
            calls = event.get("message", event).get("tool_calls")
            message.add({"content": text, "thinking": reasoning, "tool_calls": calls})
            if event.get("done"):
                break
        return event | {"message": {"content": ""} | message.total()}

    def piece(self, event: Json) -> tuple[str, str]:
        part = event.get("message", event)
        return part.get("content") or part.get("response") or "", part.get("thinking") or ""

    def check(self, prompt: Prompt, decoding: DecodeSettings, tools: Tools | None) -> None:
        if is_prefilled(prompt):
            raise cannot_continue(
                "some of Ollama's templates close it, and the server does not say"
            )
        if tools and tools.choice == "required":
            raise InputError(
                "tool_choice asks for a call, but Ollama cannot make a model call a tool",
                "pass tool_choice auto, or use the llamacpp or vllm backend",
            )

    def explain_refusal(self, refusal: str, call: Call) -> InputError | None:
        if "does not support tools" in refusal:
            return no_tools(refusal, "choose a model for which `ollama show` lists tools")
        return None

    def as_reply(self, body: Json, failure: object) -> Json | None:
        match failure:
            case {"error": str(complaint)} if "tools" in body and _UNPARSED.match(complaint):
                return {"message": unparsed_call(complaint), "done": True, "done_reason": "stop"}
        return None

    def inspect(self, model: str, ask: Ask) -> ServerInfo:
        version = ask("/api/version").get("version")
        shown = ask("/api/show", {"model": model})
        details = shown.get("details") or {}
        note = "the server decides; see OLLAMA_CONTEXT_LENGTH"
        facts = {"context_size": Entry(None, "server", note=note)}
        if (level := details.get("quantization_level", "unknown")) != "unknown":
            facts["precision"] = Entry(level, "server")
        if shown.get("system"):
            note = "put before a chat without one"
            facts["server_system_prompt"] = Entry(shown["system"], "server", note=note)
        if is_before(version, _KEEPS_PROMPTS_WHOLE):
            raise InputError(
                f"Ollama {version} shortens a prompt that overflows its context, and does not say",
                "upgrade it to 0.12.6 or later",
            )
        ignored = ignored_penalty(version, shown)
        thinks = "thinking" in shown["capabilities"] if "capabilities" in shown else None
        if thinks is False:
            names = ("reasoning_effort", "chat_template_kwargs")
            ignored |= dict.fromkeys(names, "the server says that this model does not think")
        else:
            note = f"in a chat, unless reasoning_effort or {_SWITCH} switches it off"
            facts["server_thinks"] = Entry(thinks, "server", note=note)
        return ServerInfo(version, None, facts, ignored, thinks)


DIALECT = Ollama()


def ignored_penalty(version: str | None, shown: Json) -> dict[str, str]:
    """The repetition penalty with the reason, if this version ignores it for the model `shown`."""
    family = (shown.get("details") or {}).get("family", "")
    if is_before(version, _PENALISES_EVERY_MODEL) and family.startswith(_UNPENALISED):
        return {"repetition_penalty": f"Ollama before 0.30 ignores it for {family} models"}
    return {}


def _chat_fields(call: Call) -> Json:
    """The messages and the tools. The only way to forbid calls is to offer no tool."""
    fields = {"messages": list(map(_message, sendable(call.prompt)))}
    if call.tools and call.tools.choice != "none":
        fields["tools"] = tool_fields(call.tools)["tools"]
    return fields


def _message(turn: Message) -> Json:
    message = chat_message(turn, "thinking")
    for sent, call in zip(message.get("tool_calls", ()), turn.tool_calls, strict=True):
        sent["function"]["arguments"] = call.arguments
    if "name" in message:
        message["tool_name"] = message.pop("name")
    return message


def _think(call: Call) -> Json:
    """The field `think`. Without it, a model that can think does."""
    effort, switch = call.decoding.reasoning_effort, call.decoding.chat_template_kwargs.get(_SWITCH)
    if switch is False or effort == "none":
        return {"think": False}
    think = effort or switch or call.info.thinks
    return {"think": think} if think else {}


def _repeats(text: str) -> bool:
    """Whether `text` ends with one short piece again and again, or with much white space."""
    tail = "".join(text[-2000:].split())
    blank = len(text) - len(text.rstrip()) >= _REPEATS
    return blank or any(tail and tail.endswith(tail[-size:] * _REPEATS) for size in range(1, 65))
