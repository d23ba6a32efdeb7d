"""How models write a call, for those whose tokenizer has no `response_template` that says it.

Each is the field `tool_calls` of a response template of transformers.
"""

from typing import Any


def _named(opening: str, closing: str, content: str = "json", **arguments: Any) -> dict[str, Any]:
    """A call whose opening holds the tool's name, and whose body holds the arguments."""
    return {
        "open_pattern": opening,
        "close_pattern": closing,
        "content": content,
        "content_args": arguments,
        "transform": {"function": {"name": "{name}", "arguments": "{content}"}},
    }


# The last branch of each has no `key`. So text outside the tags raises, and is never dropped.
_PARAMETER = (
    r"<parameter=(?P<key>[^>\n]+)>\n?(?P<value>.*?)\n?</parameter>(?=\s*(?:<parameter=|\Z))|\S"
)
_ARG_KEY = (
    r"<arg_key>(?P<key>[^<]+)</arg_key>\s*<arg_value>(?P<value>.*?)</arg_value>"
    r"(?=\s*(?:<arg_key>|\Z))|\S"
)
_LLAMA_START = r'\{\s*(?:"type":\s*"function",\s*)?"name":'

CALL_FIELDS: tuple[dict[str, Any], ...] = (
    {  # Qwen2.5, Qwen3, SmolLM3, Hermes
        "open_pattern": r"<tool_call>(?=\s*\{)",
        "close": "</tool_call>",
        "content": "json",
        "transform": {"function": "{content}"},
    },
    _named(  # Qwen3-Coder, Qwen3.5, Nemotron. The first sometimes leaves out the outer tag.
        r"(?:<tool_call>\s*)?<function=(?P<name>[^>\n]+)>",
        r"</function>(?:\s*</tool_call>|(?=\s*(?:<function=|<tool_call>|\Z)))",
        "xml-inline",
        tag_pattern=_PARAMETER,
    ),
    _named(  # GLM, Laguna
        r"<tool_call>\s*(?P<name>[\w.:-]+)(?=\s*(?:<|\Z))",
        "</tool_call>",
        "xml-inline",
        tag_pattern=_ARG_KEY,
    ),
    _named(  # gpt-oss, which names the tool before or after the channel
        r"(?:<\|end\|>)?(?:<\|start\|>assistant)?(?:<\|channel\|>\w+)? ?"
        r"to=functions\.(?P<name>[\w.-]+)(?:[ \w]|<\|(?:channel|constrain)\|>)*<\|message\|>",
        r"(?=<\|(?:call|end)\|>)",
    ),
    _named(  # Mistral
        r"\[TOOL_CALLS\](?P<name>[\w.-]+)\[ARGS\]", r"(?=\[TOOL_CALLS\]|</s>)"
    ),
    _named(  # Gemma
        r"<\|tool_call>call:(?P<name>[\w.-]+)(?=\{)",
        r"<tool_call\|>",
        unquoted_keys=True,
        string_delims=[['<|"|>', '<|"|>']],
    ),
    _named(  # Llama 3
        rf'(?:<\|python_tag\|>)?{_LLAMA_START}\s*"(?P<name>[^"]+)",\s*"(?:parameters|arguments)":',
        rf"\}}(?:[ ;]*(?={_LLAMA_START})|(?= *(?:\n|<\||\Z)))",
    ),
)
