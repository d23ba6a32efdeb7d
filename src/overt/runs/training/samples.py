"""Turns the texts and conversations that a trainer passes into completions."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, repeat
from typing import Any, TypeAlias

from overt.errors import InputError
from overt.reasoning import UNKNOWN_FORMAT, ReplyFormat, TemplateEvidence, reply_format, set_apart
from overt.records import Completion

Sample: TypeAlias = str | Sequence[Mapping[str, Any]]

_REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")


def formats_of(
    prompts: Iterable[Any] | None, columns: Mapping[str, Any]
) -> list[ReplyFormat | None]:
    """What each prompt shows of its reply's reasoning. None where its chat template is unknown."""
    # TRL passes no tokenizer, but it passes a method of the trainer, which has one.
    trainer = getattr(columns.get("log_metric"), "__self__", None)
    tokenizer = getattr(trainer, "processing_class", None)
    variables = getattr(trainer, "chat_template_kwargs", None) or {}

    def format_of(prompt: Any) -> ReplyFormat | None:
        if isinstance(prompt, str):
            return reply_format(prompt)
        if tokenizer is None:
            return None
        options = {"tokenize": False, "add_generation_prompt": True, **variables}
        return reply_format(
            tokenizer.apply_chat_template(prompt, **options), str(tokenizer.chat_template)
        )

    return [] if prompts is None else list(map(format_of, prompts))


def completions_of(
    samples: Sequence[Sample], formats: Sequence[ReplyFormat | None], *, chat: bool
) -> list[Completion]:
    """Each sample with its reasoning set apart. Without a format, the other replies may show it."""
    whole = [_completion(sample, number, chat) for number, sample in enumerate(samples)]
    unsplit = (each.text for each in whole if each.form == "reply" and each.reasoning is None)
    evidence = TemplateEvidence(() if formats and all(formats) else unsplit)
    return [
        set_apart(each, form or UNKNOWN_FORMAT._replace(opened=evidence.opened_for(each)))
        if each.form == "reply"
        else each
        for each, form in zip(whole, chain(formats, repeat(None)), strict=False)
    ]


def _completion(sample: Sample, number: int, chat: bool) -> Completion:
    if isinstance(sample, str):
        return Completion("", "", number, sample, form="reply" if chat else "completion")
    messages: Any = [sample] if isinstance(sample, Mapping) else sample
    if isinstance(messages, Sequence) and all(isinstance(m, Mapping) for m in messages):
        for reply in [m for m in messages if m.get("role") == "assistant"][-1:]:
            text = reply.get("content") or ""
            if isinstance(text, list) and all(isinstance(part, Mapping) for part in text):
                text = "".join(part["text"] for part in text if part.get("type") == "text")
            # A trainer that parses replies leaves the field empty for one that did not reason.
            fields = [reply[name] for name in _REASONING_FIELDS if reply.get(name) is not None]
            reasoning = str(max(fields, key=bool)) if fields else None
            if isinstance(text, str):
                return Completion("", "", number, text, form="reply", reasoning=reasoning)
    raise InputError(
        f"sample {number} is {sample!r:.60}, which is neither text nor a conversation with a reply",
        'pass a string, or [{"role": "assistant", "content": "..."}]',
    )
