"""Ollama's own routes. Its /v1 routes put a template around every prompt, and hide most options."""

import logging
import re

from overt.backends.servers.dialect import Ask, Call, Dialect, Json, Reply, ServerInfo, prompt_field
from overt.backends.support import SupportRule, server_rules
from overt.records import FinishReason
from overt.settings.layers import Entry

logger = logging.getLogger(__name__)

_FILTER = SupportRule("applied", "the server decides whether it comes before the temperature")
_KEEPS_PROMPTS_WHOLE = (0, 12, 6)
_PENALISES_EVERY_MODEL = (0, 30)
# Before that version, these families run on an engine that has no repetition penalty.
_UNPENALISED = (
    *("deepseek2", "gemma3", "gemma4", "glm4moelite", "gpt-oss", "gptoss", "laguna", "lfm2"),
    *("llama4", "mistral3", "mllama", "nemotron_h", "olmo3", "qwen25vl", "qwen3"),
)


class Ollama(Dialect):
    key_env = "OLLAMA_API_KEY"
    probes = (("/api/tags", "models"), ("/api/version", "version"))
    rules = server_rules(
        "chat max_new_tokens stop_strings seed do_sample temperature top_k repetition_penalty",
        top_p=_FILTER,
        min_p=_FILTER,
        typical_p=SupportRule("unsupported", "only some of the server's engines apply it"),
    )

    def request(self, call: Call) -> tuple[str, Json]:
        config, raw = call.config, isinstance(call.prompt, str)
        return "/api/generate" if raw else "/api/chat", {
            "model": call.model,
            **prompt_field(call.prompt),
            **({"raw": True} if raw else {}),
            "options": {
                "num_predict": call.budget,
                "stop": list(config.stop_strings),
                "seed": call.seed,
                **call.sampling("top_k", "top_p", "min_p", "typical_p"),
                **call.repeat_penalty(),
                "presence_penalty": 0.0,
                "frequency_penalty": 0.0,
            },
            "truncate": False,
            "shift": False,
            "stream": False,
        }

    def reply(self, call: Call, answer: Json, ask: Ask) -> Reply:
        text = answer["message"]["content"] if "message" in answer else answer["response"]
        count = answer.get("eval_count")
        reason: FinishReason
        if not answer["done"]:
            # The server gives up on a model that repeats one token some thirty times.
            reason = "length"
        elif answer["done_reason"] == "length":
            reason = "context" if text and count and count < call.budget else "length"
        else:
            reason = "stop" if call.config.stop_strings else "eos"
        return Reply(text or "", reason, answer.get("prompt_eval_count"), count)

    def inspect(self, model: str, ask: Ask) -> ServerInfo:
        version = (ask("/api/version") or {}).get("version")
        shown = ask("/api/show", {"model": model}) or {}
        details = shown.get("details") or {}
        note = "the server decides; see OLLAMA_CONTEXT_LENGTH"
        facts = {"context_size": Entry(None, "server", note=note)}
        if (level := details.get("quantization_level", "unknown")) != "unknown":
            facts["precision"] = Entry(level, "server")
        if shown.get("system"):
            note = "put before a chat without one"
            facts["server_system_prompt"] = Entry(shown["system"], "server", note=note)
        if _is_before(version, _KEEPS_PROMPTS_WHOLE):
            logger.warning(
                "Ollama %s shortens a prompt that overflows its context, and does not say so. "
                "Upgrade it, or make sure that OLLAMA_CONTEXT_LENGTH is large enough.",
                version,
            )
        family = details.get("family", "")
        ignored = {}
        if _is_before(version, _PENALISES_EVERY_MODEL) and family.startswith(_UNPENALISED):
            ignored["repetition_penalty"] = f"Ollama before 0.30 ignores it for {family} models"
        return ServerInfo(version, None, facts, ignored)

    def prompt_is_too_long(self, refusal: str) -> bool:
        return bool(re.search(r"(exceeds|longer than) the (available )?context", refusal))


DIALECT = Ollama()


def _is_before(version: str | None, bound: tuple[int, ...]) -> bool:
    numbers = tuple(map(int, re.findall(r"\d+", version or "")))
    # A build from source calls itself 0.0.0.
    return any(numbers) and numbers < bound
