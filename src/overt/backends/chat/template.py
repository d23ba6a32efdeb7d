"""`ChatTemplate`: turns a conversation into the text that a model continues."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime
from functools import cached_property
from typing import Any, NamedTuple

from jinja2 import TemplateSyntaxError

from overt.backends.chat.probes import ANSWER, CALLING, RESULT, THOUGHT, TOOLS, USER, placeholder
from overt.backends.chat.syntax import compiled, variables_of
from overt.backends.chat.turns import REASONING_KEYS, TurnForm
from overt.errors import ConfigError, InputError
from overt.reasoning.formats import ReplyFormat, marks_in, reply_format
from overt.reasoning.splitting import find_opening, split_reasoning
from overt.records import Message, Tools
from overt.settings.groups import DecodeSettings

GIVEN_BY_OVERT = ("messages", "add_generation_prompt", "continue_final_message", "strftime_now")
_KEEPING = {
    **dict.fromkeys(("preserve_thinking", "keep_past_thinking"), True),
    **dict.fromkeys(("clear_thinking", "drop_thinking", "truncate_history_thinking"), False),
}
"""The switches with which templates keep all earlier reasoning."""


class ChatPrompt(NamedTuple):
    """A conversation after the template, and the state in which it leaves the reply."""

    text: str
    form: ReplyFormat
    answering: bool = False
    """Whether the text already holds the start of the answer."""


class ChatTemplate:
    """A Jinja chat template, rendered as transformers does but with a date that can be chosen.

    Args:
        source: The template's text.
        special_tokens: The tokenizer's `bos_token`, `eos_token` and the like, by those names.
    """

    def __init__(self, source: str, special_tokens: Mapping[str, Any] | None = None) -> None:
        try:
            self._compiled = compiled(source)
        except TemplateSyntaxError as error:
            raise ConfigError(
                f"the chat template fails on its line {error.lineno}: {error.message}",
                "correct it, or pass another --chat_template",
            ) from None
        self.source = source
        self.special_tokens = dict(special_tokens or {})

    @cached_property
    def variables(self) -> list[str]:
        """The names that the template reads and that a user may set."""
        names = variables_of(self.source) - {*GIVEN_BY_OVERT}
        return sorted(name for name in names if not name.endswith("_token"))

    def render(
        self, messages: Sequence[Message], decoding: DecodeSettings, tools: Tools | None = None
    ) -> ChatPrompt:
        """The prompt for `messages`. If the last one is the assistant's, it is continued."""
        values = template_values(decoding)
        *earlier, last = messages
        if tools and "tools" in values:
            raise InputError("chat_template_kwargs holds tools too", "remove one of them")
        if last.tool_calls:
            raise InputError(
                "the last message calls a tool, but no result follows",
                "add a message with the role 'tool' for each call",
            )
        if last.role != "assistant" or not earlier:
            text = self._delivered(messages, decoding, tools)
            return ChatPrompt(text, reply_format(text, self.source, last.content))
        start = last.content
        text = self._delivered(earlier, decoding, tools)
        opened = reply_format(text, self.source, earlier[-1].content).opened
        if split_reasoning(start).reasoning is None:
            # Templates trim or rewrite a message, so they only get to write what comes before it.
            stand_in = Message("assistant", placeholder(len(earlier)))
            whole = self.text([*earlier, stand_in], values, reply=False, tools=tools)
            before, mark, _ = whole.rpartition(stand_in.content)
            text = before if mark else text
        elif opened and find_opening(start, 0):
            text = text[: text.rindex(opened.start)]
        form = reply_format(text, self.source, earlier[-1].content)
        form = form._replace(named=marks_in(self.source + text + start))
        parts = split_reasoning(start, form)
        answering = bool(parts.answer.strip()) and not parts.unclosed
        return ChatPrompt(text + start, form._replace(opened=parts.unclosed), answering)

    def text(
        self,
        messages: Sequence[Message],
        values: Mapping[str, Any],
        *,
        reply: bool = True,
        tools: Tools | None = None,
        form: TurnForm | None = None,
    ) -> str:
        """The template's output for the variables `values`; with `reply`, up to the model's turn.

        `values` may hold `template_date`, which is what the template's clock shows.
        """
        day = datetime.fromisoformat(values.get("template_date") or date.today().isoformat())
        if form is None:
            is_plain = not any(m.tool_calls or m.reasoning for m in messages)
            form = self._plain_form if is_plain else self._form
        turns = list(map(form.turn, messages))
        variables = {"tools": None, "documents": None, **self.special_tokens, **values}
        if tools:
            variables["tools"] = tools.definitions
        try:
            return self._compiled.render(
                variables, messages=turns, add_generation_prompt=reply, strftime_now=day.strftime
            )
        except Exception as error:  # A template is a program, and can raise anything.
            fix = "change the messages, the system prompt or the template's variables"
            if [message.role for message in messages[-2:]] == ["user", "user"]:
                fix = (
                    "put a reply between the user's last two messages (an agent: --keep_malformed)"
                )
            raise InputError(
                f"the chat template fails on this conversation: {error}",
                f"{fix}, or pass another --chat_template",
            ) from error

    def attempt(self, messages: Sequence[Message], values: Mapping[str, Any], **more: Any) -> str:
        """As `text`, but empty where the template fails."""
        try:
            return self.text(messages, values, **more)
        except InputError:
            return ""

    @cached_property
    def _plain_form(self) -> TurnForm:
        """The form for messages without calls or reasoning, which is quicker to find."""

        def shows(*, in_parts: bool) -> bool:
            return USER.content in self.attempt([USER], {}, reply=False, form=TurnForm(in_parts))

        # Many templates print any role, so only one that names this role knows it.
        knows_developer = any(f"{quote}developer{quote}" in self.source for quote in "'\"")
        return TurnForm(not shows(in_parts=False) and shows(in_parts=True), knows_developer)

    @cached_property
    def _form(self) -> TurnForm:
        def written(form: TurnForm, *turns: Message) -> str:
            return self.attempt([USER, *turns], _KEEPING, reply=False, tools=TOOLS, form=form)

        form, thinking = self._plain_form, replace(ANSWER, reasoning=THOUGHT)
        if placeholder("CALL") not in written(form, CALLING, RESULT):
            form = replace(form, calls_in_content='<tool_call>\n{"name":' in written(form))
        for keyed in (replace(form, reasoning_key=key) for key in REASONING_KEYS):
            calling = written(keyed, replace(CALLING, reasoning=THOUGHT), RESULT)
            if THOUGHT in calling + written(keyed, thinking):
                both = written(keyed, replace(thinking, tool_calls=CALLING.tool_calls), RESULT)
                return replace(keyed, one_text_with_calls=not both)
        return form

    def _delivered(
        self, messages: Sequence[Message], decoding: DecodeSettings, tools: Tools | None
    ) -> str:
        """The output for `messages`. Raises if the template leaves a part of them out."""
        values = template_values(decoding)
        marked = [_marked(message, at) for at, message in enumerate(messages)]
        shown = self.text(marked, values, tools=tools)
        for at, message in enumerate(messages):
            # Some templates have no place for text beside a call.
            is_due = message.role == "tool" or (message.content and not message.tool_calls)
            if is_due and placeholder(at) not in shown:
                raise self._left_out(at, message, shown)
            for number in range(len(message.tool_calls)):
                if placeholder(f"{at}CALL{number}") not in shown:
                    raise ConfigError(
                        f"the chat template leaves out call {number + 1} of message {at + 1}, "
                        "so the model would never see it",
                        "give each call a message of its own"
                        if number
                        else "pass tools, and a model or a --chat_template that is made for them",
                    )
            if (
                decoding.keep_reasoning
                and message.reasoning
                and placeholder(f"{at}THOUGHT") not in shown
            ):
                raise ConfigError(
                    "keep_reasoning is true, but the chat template leaves out the reasoning of "
                    f"message {at + 1}",
                    "leave keep_reasoning unset, or pass another --chat_template",
                )
        return self.text(messages, values, tools=tools)

    def _left_out(self, at: int, message: Message, shown: str) -> ConfigError:
        if shown == self.source:
            return ConfigError(
                "chat_template ignores the messages",
                'pass the Jinja text itself, as in --chat_template "$(cat template.jinja)"',
            )
        if message.role == "system":
            return ConfigError(
                "the chat template leaves out the system prompt, so the model would never see it",
                "put the text before the user's with --prefix, or pass another --chat_template",
            )
        return ConfigError(
            f"the chat template leaves out message {at + 1}, whose role is {message.role!r}, "
            "so the model would never see it",
            "change that message's role, or pass another --chat_template",
        )


def _marked(message: Message, at: int) -> Message:
    """The message with a placeholder for each of its parts."""
    if not (message.tool_calls or message.reasoning or message.tool_call_id):
        return Message(message.role, placeholder(at))
    calls = (
        replace(call, arguments_text=json.dumps({"code": placeholder(f"{at}CALL{number}")}))
        for number, call in enumerate(message.tool_calls)
    )
    return replace(
        message,
        content=message.content and placeholder(at) if message.tool_calls else placeholder(at),
        tool_calls=tuple(calls),
        reasoning=message.reasoning and placeholder(f"{at}THOUGHT"),
    )


def template_values(decoding: DecodeSettings) -> dict[str, Any]:
    """The variables that the settings give to a template."""
    named = {"reasoning_effort": decoding.reasoning_effort, "template_date": decoding.template_date}
    keeping = _KEEPING if decoding.keep_reasoning else {}
    set_values = {name: value for name, value in named.items() if value is not None}
    return {**keeping, **decoding.chat_template_kwargs, **set_values}
