"""Chooses vLLM's and SGLang's parsers by the marks in a model's chat template, and its type.

A wrong reasoning parser takes a whole answer for reasoning. So one is chosen only for a model that
reasons by default. Without one, Overt splits the text at its marks.
"""

from contextlib import suppress
from typing import NamedTuple

from overt.backends.chat.files import added_tokens, read_template
from overt.backends.launch.command import Launch
from overt.errors import InputError
from overt.records import Message
from overt.settings.groups import DecodeSettings
from overt.settings.layers import Entry

REASONING_PARSER, TOOL_PARSER = "reasoning_parser", "tool_parser"
REASONING_FLAG, TOOL_FLAG = "--reasoning-parser", "--tool-call-parser"

_OPENS = "a prompt that always ends in <think>"
_SWITCH = "enable_thinking"
_SWITCHED_OFF = {_SWITCH: False, "thinking": False, "thinking_mode": "chat"}


class Rule(NamedTuple):
    """Names each server's parser for the models that show all `signs`."""

    signs: tuple[str, ...]
    vllm: str | None
    sglang: str | None
    model_type: str = ""
    """How the model's type must begin."""


TOOL_RULES = (
    Rule((), "openai", "gpt-oss", "gpt_oss"),
    Rule((), "deepseek_v32", "deepseekv32", "deepseek_v32"),
    Rule((), "deepseek_v41", "deepseekv41", "deepseek_v41"),
    Rule((), "deepseek_v4", "deepseekv4", "deepseek_v4"),
    Rule(("tools", "<seed:tool_call>"), "seed_oss", None),
    Rule(("tools", "<minimax:tool_call>"), "minimax_m2", "minimax-m2"),
    Rule(("tools", "<|tool_calls_section_begin|>"), "kimi_k2", "kimi_k2"),
    Rule(("tools", "<|tool_call>"), "gemma4", "gemma4"),
    Rule(("tools", "<|tool_call_start|>"), "lfm2", "lfm2"),
    Rule(("tools", "[TOOL_CALLS]"), "mistral", "mistral"),
    Rule(("<tool_call>{function-name}<arg_key>",), "glm47", "glm47"),
    Rule(("<tool_call>{function-name}\n<arg_key>",), "glm45", "glm"),
    Rule(("tools", "<tool_call>", "<function=", "<parameter="), "qwen3_coder", "qwen3_coder"),
    Rule(("tools", "<tool_call>", "<function-name>", "<args-json-object>"), "hermes", "qwen"),
    Rule(("tools", "<|start_header_id|>", '"parameters": '), "llama3_json", "llama3"),
    Rule(("tools", "<functions>", "<function_calls>"), "olmo3", None, "olmo3"),
)
REASONING_RULES = (
    Rule((), "openai_gptoss", "gpt-oss", "gpt_oss"),
    Rule(("<|channel>",), "gemma4", "gemma4", "gemma4"),
    Rule(("<seed:think>",), "seed_oss", None),
    Rule(("<minimax:tool_call>", _OPENS), "minimax_m2", "minimax"),
    Rule(("<think>", _SWITCH), "glm45", "glm45", "glm"),
    Rule(("<think>", _SWITCH, "<function="), "nemotron_v3", "nemotron_3", "nemotron"),
    Rule(("<think>", _SWITCH), "qwen3", "qwen3", "qwen3"),
    Rule((_OPENS,), "deepseek_r1", "deepseek-r1"),
)


def choose_parsers(launch: Launch) -> tuple[dict[str, Entry], list[str]]:
    """Give the entries of both parsers, and the flags for those that `server_args` leaves open."""
    source = prompt = unthinking = ""
    own_template = launch.args.value("--chat-template") is None
    with suppress(InputError):  # The server's Jinja may read what this one does not.
        if own_template and (template := read_template(launch.files, DecodeSettings())):
            source = template.source
            prompt = template.text([Message("user", "a")], {}).rstrip()
            unthinking = template.text([Message("user", "a")], _SWITCHED_OFF).rstrip()
    is_token = "</think>" in added_tokens(launch.files)  # The parsers look for its id.
    of_reasoning = source if is_token else source.replace("<think>", "")
    if prompt.endswith("</think>"):
        of_reasoning = ""
    elif is_token and unthinking.endswith("<think>"):
        of_reasoning += _OPENS
    entries, flags = {}, []
    for name, flag, rules, text, otherwise in (
        (REASONING_PARSER, REASONING_FLAG, REASONING_RULES, of_reasoning, "Overt splits the text"),
        (TOOL_PARSER, TOOL_FLAG, TOOL_RULES, source, "tools are refused"),
    ):
        if chosen := launch.args.value(flag):
            entries[name] = launch.from_args(chosen)
        elif entry := _first_match(rules, launch, text):
            entries[name] = entry
            flags += [flag, entry.value]
        else:
            entries[name] = Entry(None, note=f"none is known for this model, so {otherwise}")
    return entries, flags


def _first_match(rules: tuple[Rule, ...], launch: Launch, text: str) -> Entry | None:
    model_type = str(launch.config.get("model_type"))
    for rule in rules:
        if model_type.startswith(rule.model_type) and all(sign in text for sign in rule.signs):
            parser = getattr(rule, launch.load.backend)
            reasons = [f"the type {model_type}"] * bool(rule.model_type)
            reasons += [" ".join(sign.split()) for sign in rule.signs if sign != "tools"]
            origin = "the chat template" if rule.signs else "config.json"
            note = f"for {', '.join(reasons)}"
            return Entry(parser, "model", origin, note=note) if parser else None
    return None
