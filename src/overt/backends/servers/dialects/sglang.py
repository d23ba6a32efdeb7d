"""SGLang's OpenAI-style routes, with the fields that it would fill from the model's file."""

import logging
import re
from dataclasses import replace

from overt.backends.interface import Rendered
from overt.backends.servers.dialect import Ask, Call, Json, ServerInfo, is_prefilled
from overt.backends.servers.dialects.history import checked, no_tools, templated
from overt.backends.servers.dialects.openai import (
    FOUR_STOP_STRINGS,
    OpenAIStyle,
    route_of,
    template_fields,
)
from overt.backends.servers.dialects.vllm import engine_fields, listed_model, read_engine_choice
from overt.backends.support import SupportRule, server_rules
from overt.errors import ServerError
from overt.records import Completion, Prompt, Tools
from overt.settings.groups import DecodeSettings
from overt.settings.layers import Entry

logger = logging.getLogger(__name__)

# Older versions refuse a prompt and a budget that add up to the whole context.
_UNUSABLE_TOKENS = 1
_REASONING = "reasoning_content"
_SPECIAL = re.compile(r"<\|\w+\|>")


class Sglang(OpenAIStyle):
    key_env = "SGLANG_API_KEY"
    owned_by = "sglang"
    renders = takes_prefill = True
    prompt_too_long = re.compile(r"(?i)input( length)? \(\d+ tokens\) (exceeds|is longer)")
    rules = server_rules(
        "chat max_new_tokens min_new_tokens do_sample temperature top_k top_p min_p "
        "presence_penalty frequency_penalty skip_special_tokens "
        "chat_template_kwargs reasoning_effort",
        stop_strings=replace(FOUR_STOP_STRINGS, note="four are sent; the client cuts at all"),
        seed=SupportRule("applied", "sent; some servers need --enable-deterministic-inference"),
        repetition_penalty=SupportRule("applied", "the server leaves the prompt's tokens out"),
        max_length=SupportRule("emulated", "the server counts the prompt first"),
        eos_token_id=SupportRule(
            "applied", "the server's own end tokens hold too", server_fills=True
        ),
    )

    def request(self, call: Call) -> tuple[str, Json]:
        if call.tools and call.tools.choice != "none" and call.info.lacks_tools:
            raise no_tools("it has no parser for their calls", "start it with --tool-call-parser")
        body = engine_fields(call, _REASONING) | _continuation(call.prompt)
        if call.marks:  # Without them, a draft could not be told from the answer.
            body["skip_special_tokens"] = False
        return f"/v1{route_of(call)}", body

    def reply(self, call: Call, answer: Json, ask: Ask) -> Completion:
        cause = answer["choices"][0].get("matched_stop")
        # The server ends a request whose logits are not numbers as if at a stop string.
        if cause == "NaN happened":
            raise ServerError("the server computed NaN logits", "see the server's log")
        at_stop_string = isinstance(cause, str) or cause in call.stop_tokens
        reply = read_engine_choice(call, answer, "stop" if at_stop_string else "eos")
        if not (call.marks and call.decoding.skip_special_tokens):
            return reply
        others = set(_SPECIAL.findall(reply.text)).difference(call.marks)
        for token in (t for t in others if len(self.tokenize(call.model, t, ask)) == 1):
            reply = replace(reply, text=reply.text.replace(token, ""))
        return reply

    def inspect(self, model: str, ask: Ask) -> ServerInfo:
        listed = listed_model(model, ask)
        started = ask("/server_info") or ask("/get_server_info")
        facts = dict(listed.facts)
        if started.get("model_path"):
            facts["server_weights"] = Entry(started["model_path"], "server")
        if started.get("quantization"):
            facts["precision"] = Entry(started["quantization"], "server")
        if started.get("allow_auto_truncate"):
            logger.warning(
                "SGLang runs with --allow-auto-truncate, so it may shorten a prompt and not say so"
            )
        context = listed.context and listed.context - _UNUSABLE_TOKENS
        lacks_tools = not started.get("tool_call_parser", True)
        return ServerInfo(started.get("version"), context, facts, lacks_tools=lacks_tools)

    def render(
        self,
        model: str,
        prompt: Prompt,
        decoding: DecodeSettings,
        ask: Ask,
        tools: Tools | None = None,
    ) -> Rendered:
        plain = super().render(model, prompt, decoding, ask, tools)
        body = {"model": model, **templated(prompt, tools, _REASONING)}
        if isinstance(prompt, str):
            return replace(plain, tokens=ask("/tokenize", body).get("count"))
        try:
            counted = ask("/tokenize", body | template_fields(decoding) | _continuation(prompt))
        except ServerError as error:
            # Older versions tokenize only plain text, and miss the field `prompt`.
            if re.search(r"missing.*\bprompt\b", error.message):
                return plain
            raise
        if not counted:
            return plain
        body = {"model": model, "tokens": counted["tokens"], "skip_special_tokens": False}
        if (text := ask("/detokenize", body).get("text")) is None:
            return replace(plain, tokens=counted["count"])
        return checked(Rendered(text, counted["count"]), prompt, decoding, tools)

    def tokenize(self, model: str, text: str, ask: Ask) -> list[int]:
        body = {"model": model, "prompt": text, "add_special_tokens": False}
        return list(ask("/tokenize", body).get("tokens", ()))


DIALECT = Sglang()


def _continuation(prompt: Prompt) -> Json:
    """Without this field, the server turns a last assistant message into a user's."""
    return {"continue_final_message": True} if is_prefilled(prompt) else {}
