"""vLLM's OpenAI-style routes, with the fields that it would fill from the model's file."""

import re

from overt.backends.protocol import Rendered
from overt.backends.servers.dialect import Ask, Call, Dialect, Json, Reply, ServerInfo, prompt_field
from overt.backends.servers.openai import read_choice, route_of, shared_fields
from overt.backends.support import SupportRule, server_rules
from overt.errors import ServerError
from overt.records import Prompt
from overt.settings.layers import Entry

_LIKE_A_SPECIAL_TOKEN = re.compile(r"<.+>|\[.+\]")


class Vllm(Dialect):
    key_env = "VLLM_API_KEY"
    owned_by = "vllm"
    weak_probes = (("/version", "version"),)
    rules = server_rules(
        "chat max_new_tokens min_new_tokens stop_strings seed do_sample temperature top_k top_p "
        "repetition_penalty",
        min_p=SupportRule("applied", "the server decides its place among the filters"),
        max_length=SupportRule("emulated", "the server counts the prompt first"),
        eos_token_id=SupportRule(
            "applied", "the server's own end tokens hold too", server_fills=True
        ),
    )

    def request(self, call: Call) -> tuple[str, Json]:
        config = call.config
        filters = call.sampling("top_k", "min_p")
        fewest = config.min_new_tokens or 0
        return f"/v1{route_of(call)}", {
            **shared_fields(call),
            "stop": list(config.stop_strings),
            # Every version reads -1 as off; older ones refuse 0.
            "top_k": filters["top_k"] or -1,
            "min_p": filters["min_p"],
            "repetition_penalty": config.repetition_penalty,
            "min_tokens": min(fewest, call.rendered.room or config.max_new_tokens or fewest),
            "stop_token_ids": [*config.eos_token_id, *call.stop_tokens],
            "ignore_eos": False,
            "skip_special_tokens": call.decoding.skip_special_tokens,
            "spaces_between_special_tokens": False,
        }

    def reply(self, call: Call, answer: Json, ask: Ask) -> Reply:
        cause = answer["choices"][0].get("stop_reason")
        at_stop_string = isinstance(cause, str) or cause in call.stop_tokens
        return read_choice(answer, "stop" if at_stop_string else "eos")

    def inspect(self, model: str, ask: Ask) -> ServerInfo:
        rows = {row["id"]: row for row in (ask("/v1/models") or {}).get("data") or []}
        if rows and model not in rows:
            raise ServerError(
                f"the server has no model named {model}; it serves {', '.join(rows)}",
                f"pass --served_model_name {next(iter(rows))}",
            )
        row = rows.get(model, {})
        facts = {"server_weights": Entry(row["root"], "server")} if row.get("root") else {}
        # An adapter's row leaves the context to its parent's.
        context = rows.get(row.get("parent"), row).get("max_model_len")
        return ServerInfo((ask("/version") or {}).get("version"), context, facts)

    def render(self, model: str, prompt: Prompt, ask: Ask) -> Rendered:
        plain = super().render(model, prompt, ask)
        counted = ask("/tokenize", {"model": model, **prompt_field(prompt)})
        if not counted or "count" not in counted:
            return plain
        text = plain.text
        if not isinstance(prompt, str):
            templated = ask("/detokenize", {"model": model, "tokens": counted["tokens"]})
            text = templated["prompt"] if templated else text
        return Rendered(text, counted["count"])

    def stop_tokens(self, model: str, stops: tuple[str, ...], ask: Ask) -> tuple[int, ...]:
        found = []
        for stop in filter(_LIKE_A_SPECIAL_TOKEN.fullmatch, stops):
            body = {"model": model, "prompt": stop, "add_special_tokens": False}
            tokens = (ask("/tokenize", body) or {}).get("tokens", ())
            if len(tokens) == 1:
                found.append(tokens[0])
        return tuple(found)


DIALECT = Vllm()
