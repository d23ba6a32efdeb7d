"""vLLM's OpenAI-style routes, with the fields that it would fill from the model's file."""

from dataclasses import replace

from overt.backends.interface import Rendered
from overt.backends.servers.dialect import (
    Ask,
    Call,
    Json,
    ServerInfo,
    count_at,
    is_before,
    is_prefilled,
)
from overt.backends.servers.dialects.history import checked, no_tools, templated
from overt.backends.servers.dialects.openai import (
    FOUR_STOP_STRINGS,
    MOST_STOP_STRINGS,
    OpenAIStyle,
    read_choice,
    route_of,
    shared_fields,
)
from overt.backends.support import SupportRule, server_rules
from overt.errors import InputError, ServerError
from overt.records import Completion, FinishReason, Prompt, Tools
from overt.settings.groups import DecodeSettings
from overt.settings.layers import Entry

_HAS_THINKING_BUDGET = (0, 19)


class Vllm(OpenAIStyle):
    key_env = "VLLM_API_KEY"
    owned_by = "vllm"
    weak_probes = (("/version", "version"),)
    gives_logprobs = renders = takes_prefill = True
    rules = server_rules(
        "chat max_new_tokens min_new_tokens seed do_sample temperature top_k top_p "
        "repetition_penalty presence_penalty frequency_penalty skip_special_tokens "
        "chat_template_kwargs reasoning_effort thinking_budget",
        stop_strings=FOUR_STOP_STRINGS,
        min_p=SupportRule("applied", "the server decides its place among the filters"),
        max_length=SupportRule("emulated", "the server counts the prompt first"),
        eos_token_id=SupportRule(
            "applied", "the server's own end tokens hold too", server_fills=True
        ),
    )

    def request(self, call: Call) -> tuple[str, Json]:
        body = engine_fields(call, "reasoning") | {"spaces_between_special_tokens": False}
        if call.decoding.thinking_budget is not None:
            body["thinking_token_budget"] = call.decoding.thinking_budget
        if call.logprobs:
            body["logprobs"] = True if call.chat else 0
        if call.logprobs or call.marks:
            body["return_token_ids"] = True
        return f"/v1{route_of(call)}", body | _continuation(call.prompt)

    def reply(self, call: Call, answer: Json, ask: Ask) -> Completion:
        choice = answer["choices"][0]
        cause = choice.get("stop_reason")
        at_stop_string = isinstance(cause, str) or cause in call.stop_tokens
        reply = read_engine_choice(call, answer, "stop" if at_stop_string else "eos")
        ids = tuple(choice.get("token_ids") or ())
        if not ids:
            return reply
        ids = ids[:-1] if reply.finish_reason == "eos" else ids
        lost = any(token in ids and mark not in reply.text for mark, token in call.marks.items())
        if lost and reply.reasoning is None and not reply.tool_calls:
            whole = ask("/detokenize", {"model": call.model, "tokens": ids})
            reply = replace(reply, text=whole["prompt"])
        only_reasoned = reply.reasoning and not (reply.text or reply.tool_calls)
        if only_reasoned and call.marks and set(call.marks.values()).isdisjoint(ids):
            # Its parsers take a reply without marks for reasoning, even after a prefill.
            # Only the prompt can tell what such a text is.
            text = reply.reasoning or ""
            reply = replace(reply, text=text, reasoning=None, reasoning_tokens=None)
        scored = choice.get("logprobs") or {}
        logprobs = scored.get("token_logprobs") or [t["logprob"] for t in scored.get("content", ())]
        return replace(reply, token_ids=ids, logprobs=tuple(logprobs[: len(ids)]))

    def is_verbatim(self, call: Call, event: Json, sets_apart: bool) -> bool:
        ids = (event.get("choices") or [{}])[0].get("token_ids") or ()
        marks = [mark for mark, token in call.marks.items() if token in ids]
        lost = not sets_apart and any(mark not in self.piece(event)[0] for mark in marks)
        return not lost and super().is_verbatim(call, event, sets_apart)

    def inspect(self, model: str, ask: Ask) -> ServerInfo:
        info, version = listed_model(model, ask), ask("/version").get("version")
        old = is_before(version, _HAS_THINKING_BUDGET)
        ignored = {"thinking_budget": "vLLM before 0.19 ignores it"} if old else {}
        return replace(info, version=version, ignored=ignored)

    def render(
        self,
        model: str,
        prompt: Prompt,
        decoding: DecodeSettings,
        ask: Ask,
        tools: Tools | None = None,
    ) -> Rendered:
        plain = super().render(model, prompt, decoding, ask, tools)
        offered = tools and Tools(tools.text)  # This route has no field for a choice among them.
        body = {"model": model, **templated(prompt, offered, "reasoning"), **_continuation(prompt)}
        if isinstance(prompt, str):
            return replace(plain, tokens=ask("/tokenize", body).get("count"))
        # The chat route derives these two from `reasoning_effort`, and this route does not.
        effort = decoding.reasoning_effort
        derived = {"reasoning_effort": effort, "enable_thinking": effort != "none"}
        body["chat_template_kwargs"] = (derived if effort else {}) | decoding.chat_template_kwargs
        counted = ask("/tokenize", body)
        if "count" not in counted:
            return plain
        written = ask("/detokenize", {"model": model, "tokens": counted["tokens"]})
        if not written:
            return replace(plain, tokens=counted["count"])
        return checked(Rendered(written["prompt"], counted["count"]), prompt, decoding, tools)

    def tokenize(self, model: str, text: str, ask: Ask) -> list[int]:
        body = {"model": model, "prompt": text, "add_special_tokens": False}
        return list(ask("/tokenize", body).get("tokens", ()))

    def explain_refusal(self, refusal: str, call: Call) -> InputError | None:
        if "--tool-call-parser" in refusal:
            return no_tools(
                refusal, "start it with --enable-auto-tool-choice --tool-call-parser NAME"
            )
        return super().explain_refusal(refusal, call)


DIALECT = Vllm()


def engine_fields(call: Call, reasoning_field: str) -> Json:
    """OpenAI's fields, and those that vLLM and SGLang both add."""
    config = call.config
    filters = call.sampling("top_k", "min_p")
    fewest = config.min_new_tokens or 0
    return {
        **shared_fields(call, templated(call.prompt, call.tools, reasoning_field)),
        "stop": call.stops[:MOST_STOP_STRINGS],
        # Every version reads -1 as off; older ones refuse 0.
        "top_k": filters["top_k"] or -1,
        "min_p": filters["min_p"],
        "repetition_penalty": config.repetition_penalty,
        "min_tokens": min(fewest, call.rendered.room or config.max_new_tokens or fewest),
        "stop_token_ids": [*config.eos_token_id, *call.stop_tokens],
        "ignore_eos": False,
        "skip_special_tokens": call.decoding.skip_special_tokens,
    }


def read_engine_choice(call: Call, answer: Json, ended: FinishReason) -> Completion:
    """As `read_choice`. These servers may give the reason `tool_calls` to a reply that ran out."""
    choice, written = answer["choices"][0], count_at(answer, "usage", "completion_tokens")
    if choice.get("finish_reason") == "tool_calls" and written == call.budget:
        answer = answer | {"choices": [choice | {"finish_reason": "length"}]}
    return read_choice(call, answer, ended)


def listed_model(model: str, ask: Ask) -> ServerInfo:
    """What `/v1/models` says of `model`."""
    rows = {row["id"]: row for row in ask("/v1/models").get("data") or []}
    if rows and model not in rows:
        raise ServerError(
            f"the server has no model named {model}; it serves {', '.join(rows)}",
            f"pass --served_model_name {next(iter(rows))}",
        )
    row = rows.get(model, {})
    facts = {"server_weights": Entry(row["root"], "server")} if row.get("root") else {}
    # An adapter's row leaves the context to its parent's.
    return ServerInfo(None, rows.get(row.get("parent"), row).get("max_model_len"), facts)


def _continuation(prompt: Prompt) -> Json:
    fields = {"continue_final_message": True, "add_generation_prompt": False}
    return fields if is_prefilled(prompt) else {}
