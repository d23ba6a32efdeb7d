"""Checks that a server's chat template uses what it is given, by comparing what it renders."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeAlias

from overt.backends.chat.template import ChatTemplate
from overt.backends.interface import Rendered
from overt.backends.servers.connection import RequestFailed
from overt.errors import ConfigError
from overt.records import Message, Prompt
from overt.settings.groups import DecodeSettings
from overt.settings.layers import Entry, show

Render: TypeAlias = Callable[[Prompt, DecodeSettings], Rendered]

_LONGEST_NOTE = 1000
_SYSTEM = Message("system", "Keep to the house style.")
_QUESTION = Message("user", "What is 1 + 1?")
# Some variables only say what becomes of the reasoning in earlier turns.
_CHAT = (_QUESTION, Message("assistant", "<think>\nAdd.\n</think>\n\n2"), Message("user", "Why?"))


def unread_settings(render: Render, decoding: DecodeSettings) -> dict[str, str]:
    """The settings that never reach the model through the template, each with the reason."""
    variables, effort = decoding.chat_template_kwargs, decoding.reasoning_effort
    if not variables and effort is None and decoding.system_prompt is None:
        return {}
    plain = render((_QUESTION,), decoding)
    if plain.tokens is None:  # This server does not show what it renders.
        return {}

    def changes_text(**settings: Any) -> bool:
        other = decoding.override(**settings)
        try:
            return any(render(c, other) != render(c, decoding) for c in ((_QUESTION,), _CHAT))
        except RequestFailed as failure:
            if failure.status is None:
                raise
            return True  # The template read the value, and raised.

    unread = {}
    idle = [
        key
        for key, value in variables.items()
        if not changes_text(chat_template_kwargs={k: v for k, v in variables.items() if k != key})
        and not changes_text(chat_template_kwargs={**variables, key: _another(value)})
    ]
    if idle:
        unread["chat_template_kwargs"] = f"the server's template never reads {', '.join(idle)}"
    others = (None, "low" if effort == "high" else "high")
    if effort is not None and not any(changes_text(reasoning_effort=other) for other in others):
        unread["reasoning_effort"] = "the server's template gives the same prompt for any effort"
    if (
        decoding.system_prompt
        and _SYSTEM.content not in render((_SYSTEM, _QUESTION), decoding).text
    ):
        unread["system_prompt"] = "the server's template leaves a system message out"
    return unread


def _another(value: object) -> object:
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return 0 if value else 4096
    return "low" if value == "high" else "high"


def template_notes(
    render: Render, source: str | None, decoding: DecodeSettings, entries: Mapping[str, Entry]
) -> dict[str, Entry]:
    """Show what the server's template adds to a prompt, and the variables that `source` reads."""
    notes = {}
    system = [] if decoding.system_prompt is None else [Message("system", "<system_prompt>")]
    shown = render((*system, Message("user", "<prompt>")), decoding)
    if shown.tokens is not None:
        notes["chat_template"] = f"the server's template writes {show(shown.text[:_LONGEST_NOTE])}"
    # llama.cpp has a Jinja of its own, which reads some templates that Python's does not.
    with suppress(ConfigError):
        if source and (variables := ChatTemplate(source).variables):
            notes["chat_template_kwargs"] = f"the server's template reads {', '.join(variables)}"
    return {name: replace(entries[name], note=note) for name, note in notes.items()}
