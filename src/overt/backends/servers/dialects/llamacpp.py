"""llama.cpp's `llama-server`, through its own routes, which take every sampler and its order.

Only its chat route parses tool calls. That takes the same fields, and answers in OpenAI's form.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

from overt.backends.interface import Rendered
from overt.backends.servers.dialect import (
    Ask,
    Call,
    Fold,
    Json,
    ServerInfo,
    broken_off,
    cannot_continue,
    count_at,
    is_prefilled,
)
from overt.backends.servers.dialects.calls import unparsed_answer
from overt.backends.servers.dialects.history import checked, no_tools, templated
from overt.backends.servers.dialects.openai import OpenAIStyle, read_choice
from overt.backends.servers.streams import error_in
from overt.backends.support import SupportRule, server_rules
from overt.errors import InputError
from overt.records import Completion, FinishReason, Prompt, Tools
from overt.settings.groups import DecodeSettings
from overt.settings.layers import Entry

# transformers' order. The server's own puts the temperature last, and a sampler left out is off.
SAMPLERS = ["penalties", "temperature", "top_k", "top_p", "min_p", "typ_p"]
_REASONS: dict[str, FinishReason] = {"eos": "eos", "word": "stop", "limit": "length"}
_UNPARSED = ("Failed to parse input at pos", "The model produced output that does not match")

COUNTS_THE_PROMPT = SupportRule("unsupported", "the server would count the prompt's tokens too")


class LlamaCpp(OpenAIStyle):
    key_env = "LLAMA_API_KEY"
    owned_by = "llamacpp"
    probes = (("/props", "default_generation_settings"),)
    stops_only_streams = True  # It looks for the client only after a second with no result for any.
    gives_logprobs = renders = takes_prefill = True
    prompt_too_long = re.compile("exceeds the available context size")
    rules = server_rules(
        "chat max_new_tokens stop_strings seed do_sample temperature top_k top_p min_p typical_p "
        "repetition_penalty suppress_tokens chat_template_kwargs reasoning_effort",
        presence_penalty=COUNTS_THE_PROMPT,
        frequency_penalty=COUNTS_THE_PROMPT,
        max_length=SupportRule("emulated", "the server counts the prompt first"),
        eos_token_id=SupportRule(
            "emulated", "cut by the client; the server's own end tokens hold too", server_fills=True
        ),
    )

    def request(self, call: Call) -> tuple[str, Json]:
        if _parses_calls(call):
            return "/v1/chat/completions", _chat_fields(call)
        return "/completion", {
            "model": call.model,
            "prompt": call.rendered.text,
            **_sampler_fields(call),
            # Without this, a stop string or a mark that is a special token leaves no text.
            "preserved_tokens": [*call.config.stop_strings, *call.marks],
            "grammar": "",
            "return_tokens": True,
            "stream": call.stream,
            **({"n_probs": 1, "post_sampling_probs": False} if call.logprobs else {}),
        }

    def reply(self, call: Call, answer: Json, ask: Ask) -> Completion:
        if _parses_calls(call):
            return _chat_reply(call, answer)
        text, reason = answer["content"] or "", _REASONS.get(answer.get("stop_type", ""))
        if reason is None:
            raise broken_off(answer.get("stop_type"))
        tokens, count = answer.get("tokens") or [], count_at(answer, "tokens_predicted")
        end = next((i for i, token in enumerate(tokens) if token in call.config.eos_token_id), None)
        if end is not None and (end < len(tokens) - 1 or reason != "eos"):
            tokens, count, reason = tokens[: end + 1], end + 1, "eos"
            body = {"model": call.model, "tokens": tokens[:end]}
            text = ask("/detokenize", body)["content"]
        if reason == "eos":
            tokens, count = tokens[:-1], count and count - 1
        scored = answer.get("completion_probabilities") or []
        logprobs = tuple(token["logprob"] for token in scored[: len(tokens)])
        read = count_at(answer, "tokens_evaluated")
        return Completion(
            *call.sample,
            text,
            reason,
            read,
            count,
            token_ids=tuple(tokens),
            logprobs=logprobs,
            cached_tokens=count_at(answer, "timings", "cache_n"),
        )

    def join(self, events: Iterable[Json]) -> Json:
        events = iter(events)
        first = next(events, {})
        if "choices" in first:
            return super().join(chain([first], events))
        answer = Fold("content", "tokens", "completion_probabilities")
        for event in chain([first], events):
            answer.add(event)
            if event.get("stop"):
                break
        return {"content": ""} | answer.total()

    def piece(self, event: Json) -> tuple[str, str]:
        return super().piece(event) if "choices" in event else (event.get("content") or "", "")

    def is_verbatim(self, call: Call, event: Json, sets_apart: bool) -> bool:
        is_cut = any(token in call.config.eos_token_id for token in event.get("tokens") or ())
        return not is_cut and super().is_verbatim(call, event, sets_apart)

    def as_reply(self, body: Json, failure: object) -> Json | None:
        complaint = str(error_in(failure).get("message"))
        is_mistake = "tools" in body and complaint.startswith(_UNPARSED)
        return unparsed_answer(complaint) if is_mistake else None

    def inspect(self, model: str, ask: Ask) -> ServerInfo:
        props = ask("/props")
        facts = {}
        if props.get("role") != "router" and (loaded := props.get("model_alias")):
            note = "the server runs it whatever name is sent"
            facts["served_model_name"] = Entry(loaded, "server", note=note)
        context = props["default_generation_settings"].get("n_ctx")
        return ServerInfo(
            props.get("build_info"),
            context or None,
            facts,
            template=props.get("chat_template"),
            lacks_tools=not (props.get("chat_template_caps") or {}).get(
                "supports_tool_calls", True
            ),
        )

    def render(
        self,
        model: str,
        prompt: Prompt,
        decoding: DecodeSettings,
        ask: Ask,
        tools: Tools | None = None,
    ) -> Rendered:
        rendered = super().render(model, prompt, decoding, ask, tools)
        if not isinstance(prompt, str):
            text = ask("/apply-template", _template_fields(model, prompt, decoding, tools))[
                "prompt"
            ]
            rendered = checked(Rendered(text), prompt, decoding, tools)
            if is_prefilled(prompt) and not text.rstrip().endswith(prompt[-1].content.strip()):
                raise cannot_continue(
                    "the server closes that message", "start it with --prefill-assistant"
                )
        counted = ask("/tokenize", {"model": model, "content": rendered.text, "add_special": True})
        return replace(rendered, tokens=len(counted["tokens"]) if counted else None)

    def tokenize(self, model: str, text: str, ask: Ask) -> list[int]:
        return list(ask("/tokenize", {"model": model, "content": text}).get("tokens", ()))


DIALECT = LlamaCpp()


def _parses_calls(call: Call) -> bool:
    return call.tools is not None and call.tools.choice != "none"


def _sampler_fields(call: Call) -> Json:
    return {
        "n_predict": call.budget,
        "stop": call.stops,
        "seed": call.seed,
        "samplers": SAMPLERS,
        **call.sampling("top_k", "top_p", "min_p", "typical_p"),
        **call.repeat_penalty(),
        "logit_bias": [[token, False] for token in call.config.suppress_tokens],
        "presence_penalty": 0.0,
        "frequency_penalty": 0.0,
        "dynatemp_range": 0.0,
        "mirostat": 0,
        "min_keep": 0,
        "ignore_eos": False,
    }


def _template_fields(
    model: str, prompt: Prompt, decoding: DecodeSettings, tools: Tools | None
) -> Json:
    if tools and tools.forced:
        # The server would ignore a choice that names a tool, so that tool becomes the only one.
        forced = [tool for tool in tools.definitions if tool["function"]["name"] == tools.forced]
        tools = replace(tools, text=json.dumps(forced), forced=None)
    effort = decoding.reasoning_effort
    variables = ({"reasoning_effort": effort} if effort else {}) | decoding.chat_template_kwargs
    return {
        "model": model,
        **templated(prompt, tools, "reasoning_content"),
        **({"parallel_tool_calls": tools.parallel} if tools else {}),
        "chat_template_kwargs": variables,
    }


def _chat_fields(call: Call) -> Json:
    if call.info.lacks_tools:
        raise no_tools(
            "its chat template has no calls", "start it with another --chat-template-file"
        )
    if is_prefilled(call.prompt):
        raise cannot_continue(
            "the server would parse that message as a part of its reply", "remove tools"
        )
    if call.config.eos_token_id and call.config.explain()["eos_token_id"].source != "model":
        raise InputError(
            "eos_token_id cannot be applied with tools, as the server then gives no token ids",
            "remove eos_token_id",
        )
    streams = call.stream and not call.logprobs  # The server refuses the two together.
    return {
        **_template_fields(call.model, call.prompt, call.decoding, call.tools),
        **_sampler_fields(call),
        "reasoning_format": "deepseek",
        "stream": streams,
        **({"stream_options": {"include_usage": True}} if streams else {}),
        **(
            {"logprobs": True, "top_logprobs": 1, "post_sampling_probs": False}
            if call.logprobs
            else {}
        ),
    }


def _chat_reply(call: Call, answer: Json) -> Completion:
    reply = read_choice(call, answer, "eos")
    scored = (answer["choices"][0].get("logprobs") or {}).get("content") or []
    if reply.finish_reason == "eos":
        count, scored = reply.completion_tokens, scored[:-1]
        # The server has looked for reasoning, so a text without any is the answer.
        thought = None if reply.reasoning else 0
        reply = replace(reply, completion_tokens=count and count - 1, reasoning_tokens=thought)
    if not call.logprobs:
        return reply
    ids, logprobs = (tuple(token[key] for token in scored) for key in ("id", "logprob"))
    return replace(reply, token_ids=ids, logprobs=logprobs)
