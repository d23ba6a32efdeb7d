"""llama.cpp's `llama-server`, through its own routes, which take every sampler and its order."""

import re
from collections.abc import Iterable

from overt.backends.interface import Rendered
from overt.backends.servers.dialect import (
    Ask,
    Call,
    Dialect,
    Fold,
    Json,
    ServerInfo,
    broken_off,
    cannot_continue,
    count_at,
    is_prefilled,
    prompt_field,
)
from overt.backends.support import SupportRule, server_rules
from overt.records import Completion, FinishReason, Prompt, Tools
from overt.settings.groups import DecodeSettings
from overt.settings.layers import Entry

# transformers' order. The server's own puts the temperature last, and a sampler left out is off.
_SAMPLERS = ["penalties", "temperature", "top_k", "top_p", "min_p", "typ_p"]
_REASONS: dict[str, FinishReason] = {"eos": "eos", "word": "stop", "limit": "length"}

COUNTS_THE_PROMPT = SupportRule("unsupported", "the server would count the prompt's tokens too")


class LlamaCpp(Dialect):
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
        config = call.config
        return "/completion", {
            "model": call.model,
            "prompt": call.rendered.text,
            "n_predict": call.budget,
            "stop": call.stops,
            # Without this, a stop string or a mark that is a special token leaves no text.
            "preserved_tokens": [*config.stop_strings, *call.marks],
            "seed": call.seed,
            "samplers": _SAMPLERS,
            **call.sampling("top_k", "top_p", "min_p", "typical_p"),
            **call.repeat_penalty(),
            "logit_bias": [[token, False] for token in config.suppress_tokens],
            "presence_penalty": 0.0,
            "frequency_penalty": 0.0,
            "dynatemp_range": 0.0,
            "mirostat": 0,
            "min_keep": 0,
            "grammar": "",
            "ignore_eos": False,
            "return_tokens": True,
            "stream": call.stream,
            **({"n_probs": 1, "post_sampling_probs": False} if call.logprobs else {}),
        }

    def reply(self, call: Call, answer: Json, ask: Ask) -> Completion:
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
            *call.sample, text, reason, read, count, token_ids=tuple(tokens), logprobs=logprobs
        )

    def join(self, events: Iterable[Json]) -> Json:
        answer = Fold("content", "tokens", "completion_probabilities")
        for event in events:
            answer.add(event)
            if event.get("stop"):
                break
        return {"content": ""} | answer.total()

    def piece(self, event: Json) -> tuple[str, str]:
        return event.get("content") or "", ""

    def inspect(self, model: str, ask: Ask) -> ServerInfo:
        props = ask("/props")
        facts = {}
        if props.get("role") != "router" and (loaded := props.get("model_alias")):
            note = "the server runs it whatever name is sent"
            facts["served_model_name"] = Entry(loaded, "server", note=note)
        context = props["default_generation_settings"].get("n_ctx")
        return ServerInfo(
            props.get("build_info"), context or None, facts, template=props.get("chat_template")
        )

    def render(
        self,
        model: str,
        prompt: Prompt,
        decoding: DecodeSettings,
        ask: Ask,
        tools: Tools | None = None,
    ) -> Rendered:
        if isinstance(prompt, str):
            text = prompt
        else:
            effort = decoding.reasoning_effort
            variables = (
                {"reasoning_effort": effort} if effort else {}
            ) | decoding.chat_template_kwargs
            body = {"model": model, **prompt_field(prompt), "chat_template_kwargs": variables}
            text = ask("/apply-template", body)["prompt"]
            if is_prefilled(prompt) and not text.rstrip().endswith(prompt[-1].content.strip()):
                raise cannot_continue(
                    "the server closes that message", "start it with --prefill-assistant"
                )
        counted = ask("/tokenize", {"model": model, "content": text, "add_special": True})
        return Rendered(text, len(counted["tokens"]) if counted else None)

    def tokenize(self, model: str, text: str, ask: Ask) -> list[int]:
        return list(ask("/tokenize", {"model": model, "content": text}).get("tokens", ()))


DIALECT = LlamaCpp()
