"""`ChatTemplate`: turns a conversation into the text that a model continues."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime
from functools import cached_property
from typing import Any, NamedTuple

from jinja2 import TemplateSyntaxError

from overt.backends.chat.syntax import compiled, variables_of
from overt.errors import ConfigError, InputError
from overt.reasoning.formats import ReplyFormat, reply_format
from overt.reasoning.splitting import find_opening, split_reasoning
from overt.records import Message
from overt.settings.groups import DecodeSettings

GIVEN_BY_OVERT = ("messages", "add_generation_prompt", "continue_final_message", "strftime_now")


def placeholder(number: int) -> str:
    """Stands for a message's content, so that it can be found in a template's output."""
    return f"OVERT{number}MESSAGE"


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

    def render(self, messages: Sequence[Message], decoding: DecodeSettings) -> ChatPrompt:
        """The prompt for `messages`. If the last one is the assistant's, it is continued."""
        values = template_values(decoding)
        *earlier, last = messages
        if last.role != "assistant" or not earlier:
            text = self._delivered(messages, values)
            return ChatPrompt(text, reply_format(text, self.source, last.content))
        start = last.content
        text = self._delivered(earlier, values)
        opened = reply_format(text, self.source, earlier[-1].content).opened
        if split_reasoning(start).reasoning is None:
            # Templates trim or rewrite a message, so they only get to write what comes before it.
            stand_in = Message("assistant", placeholder(len(earlier)))
            whole = self.text([*earlier, stand_in], values, reply=False)
            before, mark, _ = whole.rpartition(stand_in.content)
            text = before if mark else text
        elif opened and find_opening(start, 0):
            text = text[: text.rindex(opened.start)]
        form = reply_format(text, self.source, earlier[-1].content)
        form = form._replace(named=reply_format(text + start, self.source).named)
        parts = split_reasoning(start, form)
        answering = bool(parts.answer.strip()) and not parts.unclosed
        return ChatPrompt(text + start, form._replace(opened=parts.unclosed), answering)

    def text(
        self, messages: Sequence[Message], values: Mapping[str, Any], *, reply: bool = True
    ) -> str:
        """The template's output for the variables `values`; with `reply`, up to the model's turn.

        `values` may hold `template_date`, which is what the template's clock shows.
        """
        day = datetime.fromisoformat(values.get("template_date") or date.today().isoformat())
        turns = [
            {
                "role": m.role,
                "content": [{"type": "text", "text": m.content}] if self._in_parts else m.content,
            }
            for m in messages
        ]
        variables = {"tools": None, "documents": None, **self.special_tokens, **values}
        try:
            return self._compiled.render(
                variables, messages=turns, add_generation_prompt=reply, strftime_now=day.strftime
            )
        except Exception as error:  # A template is a program, and can raise anything.
            raise InputError(
                f"the chat template fails on this conversation: {error}",
                "change the messages, the system prompt or the template's variables, "
                "or pass another --chat_template",
            ) from error

    @cached_property
    def _in_parts(self) -> bool:
        """Whether the template, like some made for images, reads a message only as a list."""
        content = placeholder(0)

        def shows(form: Any) -> bool:
            turns = [{"role": "user", "content": form}]
            try:
                return content in self._compiled.render(self.special_tokens, messages=turns)
            except Exception:  # `text` reports the failure.
                return False

        in_list = [{"type": "text", "text": content}]
        return not shows(content) and shows(in_list)

    def _delivered(self, messages: Sequence[Message], values: Mapping[str, Any]) -> str:
        """The output for `messages`. Raises if the template leaves one of them out."""
        marked = [Message(m.role, placeholder(at)) for at, m in enumerate(messages)]
        shown = self.text(marked, values)
        for at, message in enumerate(messages):
            if message.content and placeholder(at) not in shown:
                raise self._left_out(at, message, shown)
        return self.text(messages, values)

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


def template_values(decoding: DecodeSettings) -> dict[str, Any]:
    """The variables that the settings give to a template."""
    named = {"reasoning_effort": decoding.reasoning_effort, "template_date": decoding.template_date}
    return {**decoding.chat_template_kwargs, **{k: v for k, v in named.items() if v is not None}}
