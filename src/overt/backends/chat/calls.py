"""`CallFormat`: finds the calls in a reply, and has transformers' `parse_response` read each.

It reads one call at a time, because `parse_response` gives up a whole reply for one bad call.
"""

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from overt.records import ToolCall, Tools

_NAME = re.compile(r'"name"\s*:\s*"([^"\\]+)"')
_MOST_CLOSINGS = 64
"""How many closing marks may turn out to be part of one call's arguments."""


class CallSpan(NamedTuple):
    """A stretch of a reply that opens as a call, with its marks."""

    start: int
    end: int
    calls: tuple[ToolCall, ...]
    """Without ids. A format may list several between its marks. Empty if it names no tool."""
    is_closed: bool = False
    """Whether it was read up to a closing mark."""


class CallFormat:
    """One way to write calls. `field` is `tool_calls` of a response template."""

    def __init__(self, field: Mapping[str, Any]) -> None:
        from transformers.utils.chat_parsing.response_templates import load_response_template

        def loaded(calls: Mapping[str, Any]) -> Any:
            return load_response_template({"start_anchor": "\0", "fields": {"calls": calls}})

        marks = loaded(dict(field)).fields["calls"]
        if marks.open_re is None or marks.close_re is None:
            raise ValueError("a call needs a mark at each end")
        self.opening, self.closing = marks.open_re, marks.close_re
        self._is_quoted = marks.content not in ("xml-inline", "kv-lines")
        """Whether its values have quotes and types, so that only a whole call parses."""
        # Only the last closing mark counts, as the arguments may hold others.
        to_the_end = {"close_pattern": rf"(?:{self.closing.pattern})\Z", "repeats": False}
        self._template = loaded({k: v for k, v in field.items() if k != "close"} | to_the_end)
        self._parse = lru_cache(maxsize=256)(self._parsed)

    def span_at(
        self, text: str, opening: re.Match[str], tools: Tools, end_text: str = ""
    ) -> CallSpan:
        """The call that begins with `opening`. A malformed one ends before the next call.

        `end_text` is the turn's last token. A reply lacks it, but a closing mark may hold it.
        """
        start, following = opening.start(), self.opening.search(text, opening.end() + 1)
        limit = following.start() if following else len(text)
        closings = list(islice(self.closing.finditer(text, opening.end()), _MOST_CLOSINGS))
        own = [closing for closing in closings if closing.start() <= limit]
        for closing in closings if self._is_quoted else own:
            if calls := self._parse(text[start : closing.end()], tools):
                return CallSpan(start, closing.end(), calls, is_closed=True)
        for ending in ("", end_text) if self._is_quoted else ():
            if calls := self._parse(text[start:limit] + ending, tools):
                return CallSpan(start, limit, calls)
        body_end, end = own[-1].span() if own else (limit, limit)
        body = text[opening.end() : body_end].strip()
        name = opening.groupdict().get("name") or ((named := _NAME.search(body)) and named[1])
        if not name:
            return CallSpan(start, end, ())
        # With its marks it is no JSON, so the call has an `error` in any case.
        written = body if ToolCall("", name, body).error else text[start:end]
        return CallSpan(start, end, (ToolCall("", name, written),))

    def _parsed(self, written: str, tools: Tools) -> tuple[ToolCall, ...]:
        from transformers.utils.chat_parsing import parse_response

        try:
            schemas: Any = None if self._is_quoted else list(map(_with_types, tools.definitions))
            parsed = parse_response(written, self._template, prefix="", tools=schemas)["calls"]
            return tuple(map(_call, parsed if isinstance(parsed, list) else [parsed]))
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
            return ()


def _call(parsed: Any) -> ToolCall:
    function = parsed["function"]
    name = function["name"]
    if not (name and isinstance(name, str) and name.isprintable()):
        raise ValueError("the call has no name")
    arguments = function["arguments"] if len(function) > 1 else {}
    # JSON's escapes can write half of a character, which UTF-8 cannot.
    written = json.dumps(arguments, ensure_ascii=False).encode(errors="backslashreplace").decode()
    return ToolCall("", name, written)


def _with_types(tool: dict[str, Any]) -> dict[str, Any]:
    """Let a parameter whose schema is a `$ref` be JSON, as transformers follows no reference."""
    for schema in ((tool["function"].get("parameters") or {}).get("properties") or {}).values():
        if isinstance(schema, dict) and '"$ref"' in json.dumps(schema):
            schema.setdefault("type", ["object", "array"])
    return tool
