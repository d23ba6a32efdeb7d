"""OpenAI's API, and any server that speaks it. It sends only the fields that all of them take."""

import re
from collections.abc import Callable
from urllib.parse import urlsplit

from overt.backends.servers.dialect import Ask, Call, Dialect, Json, Reply, prompt_field
from overt.backends.support import SupportRule, server_rules
from overt.errors import ServerError
from overt.records import FinishReason

_MOST_STOP_STRINGS = 4
_NO_FIELD = SupportRule("server", "the API has no field for it, so the server decides")
_INTERRUPTIONS = ("abort", "error", "content_filter")


class OpenAI(Dialect):
    key_env = "OPENAI_API_KEY"
    rules = server_rules(
        "chat max_new_tokens do_sample temperature top_p",
        stop_strings=SupportRule(
            "emulated", "the server takes four at most; the client cuts at all"
        ),
        seed=SupportRule("applied", "sent, but the API does not promise to honour it"),
        top_k=_NO_FIELD,
        min_p=_NO_FIELD,
        typical_p=_NO_FIELD,
        repetition_penalty=_NO_FIELD,
    )

    def root(self, base_url: str) -> str:
        address = base_url.rstrip("/")
        return address if urlsplit(address).path else f"{address}/v1"

    def request(self, call: Call) -> tuple[str, Json]:
        body = shared_fields(call)
        if stops := call.config.stop_strings[:_MOST_STOP_STRINGS]:
            body["stop"] = list(stops)
        return route_of(call), body

    def reply(self, call: Call, answer: Json, ask: Ask) -> Reply:
        # The API gives one reason for a stop string and for an end token.
        return read_choice(answer, "stop" if call.config.stop_strings else "eos")

    def rewrite_for(self, refusal: str) -> tuple[str, Callable[[Json], Json]] | None:
        if "max_completion_tokens" in refusal:
            return "the server takes the token budget as max_completion_tokens", _rename_budget
        if re.search(r"\bstop\b", refusal, re.IGNORECASE):
            return "the server takes no stop strings, so the client alone cuts at them", _drop_stop
        return None


DIALECT = OpenAI()


def route_of(call: Call) -> str:
    return "/completions" if isinstance(call.prompt, str) else "/chat/completions"


def shared_fields(call: Call) -> Json:
    return {
        "model": call.model,
        **prompt_field(call.prompt),
        "max_tokens": call.budget,
        "seed": call.seed,
        **call.sampling("top_p"),
        "presence_penalty": 0.0,
        "frequency_penalty": 0.0,
        "n": 1,
        "stream": False,
    }


def read_choice(answer: Json, ended: FinishReason) -> Reply:
    """The only choice of an answer. `ended` is its reason, unless it ran out of tokens."""
    choice, usage = answer["choices"][0], answer.get("usage") or {}
    reason = choice["finish_reason"]
    if reason in _INTERRUPTIONS:
        raise ServerError(f"the server broke off its answer, for the reason {reason}")
    # A model that spends its whole budget on reasoning has null content.
    text = choice["message"].get("content") if "message" in choice else choice["text"]
    counts = usage.get("prompt_tokens"), usage.get("completion_tokens")
    return Reply("" if text is None else text, "length" if reason == "length" else ended, *counts)


def _rename_budget(body: Json) -> Json:
    return {"max_completion_tokens" if k == "max_tokens" else k: v for k, v in body.items()}


def _drop_stop(body: Json) -> Json:
    return {key: value for key, value in body.items() if key != "stop"}
