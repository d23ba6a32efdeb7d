"""llama.cpp's `llama-server`, through its own routes, which take every sampler and its order."""

from overt.backends.protocol import Rendered
from overt.backends.servers.dialect import Ask, Call, Dialect, Json, Reply, ServerInfo, prompt_field
from overt.backends.support import SupportRule, server_rules
from overt.errors import ServerError
from overt.records import FinishReason, Prompt
from overt.settings.layers import Entry

# transformers' order. The server's own puts the temperature last, and a sampler left out is off.
_SAMPLERS = ["penalties", "temperature", "top_k", "top_p", "min_p", "typ_p"]
_REASONS: dict[str, FinishReason] = {"eos": "eos", "word": "stop", "limit": "length"}


class LlamaCpp(Dialect):
    key_env = "LLAMA_API_KEY"
    owned_by = "llamacpp"
    probes = (("/props", "default_generation_settings"),)
    rules = server_rules(
        "chat max_new_tokens stop_strings seed do_sample temperature top_k top_p min_p typical_p "
        "repetition_penalty suppress_tokens",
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
            "stop": list(config.stop_strings),
            # Without this, a stop string that is a special token leaves no text to match.
            "preserved_tokens": list(config.stop_strings),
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
            "stream": False,
        }

    def reply(self, call: Call, answer: Json, ask: Ask) -> Reply:
        text, reason = answer["content"] or "", _REASONS[answer["stop_type"]]
        tokens, count = answer.get("tokens") or [], answer.get("tokens_predicted")
        end = next((i for i, token in enumerate(tokens) if token in call.config.eos_token_id), None)
        if end is not None and (end < len(tokens) - 1 or reason != "eos"):
            tokens, count, reason = tokens[: end + 1], end + 1, "eos"
            body = {"model": call.model, "tokens": tokens[:end]}
            text = _needed(ask, "/detokenize", body)["content"]
        if reason == "eos":
            tokens, count = tokens[:-1], count and count - 1
        return Reply(text, reason, answer.get("tokens_evaluated"), count, tuple(tokens))

    def inspect(self, model: str, ask: Ask) -> ServerInfo:
        props = _needed(ask, "/props")
        facts = {}
        if props.get("role") != "router" and (loaded := props.get("model_alias")):
            note = "the server runs it whatever name is sent"
            facts["served_model_name"] = Entry(loaded, "server", note=note)
        context = props.get("default_generation_settings", {}).get("n_ctx")
        return ServerInfo(props.get("build_info"), context or None, facts)

    def render(self, model: str, prompt: Prompt, ask: Ask) -> Rendered:
        if isinstance(prompt, str):
            text = prompt
        else:
            body = {"model": model, **prompt_field(prompt)}
            text = _needed(ask, "/apply-template", body)["prompt"]
        counted = ask("/tokenize", {"model": model, "content": text, "add_special": True})
        return Rendered(text, len(counted["tokens"]) if counted else None)

    def prompt_is_too_long(self, refusal: str) -> bool:
        return "exceeds the available context size" in refusal


DIALECT = LlamaCpp()


def _needed(ask: Ask, route: str, body: Json | None = None) -> Json:
    answer = ask(route, body)
    if answer is None:
        raise ServerError(
            f"the server answered 404 to {route}, a route that llama.cpp has",
            "check --base_url, or leave out --backend to have the server recognised",
        )
    return answer
