"""Turns the texts and conversations that a trainer passes into completions."""

from collections.abc import Mapping, Sequence
from itertools import chain, repeat
from typing import Any, TypeAlias

from overt.errors import InputError
from overt.reasoning.completions import TemplateEvidence, set_apart
from overt.reasoning.formats import UNKNOWN_FORMAT, ReplyFormat, marks_in, reply_format
from overt.records import Completion, SampleId

Sample: TypeAlias = str | Sequence[Mapping[str, Any]]

_REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")


class Trainer:
    """What TRL's arguments to a reward function show of the model's template and tokens."""

    def __init__(self, columns: Mapping[str, Any]) -> None:
        # TRL passes no tokenizer, but it passes a method of the trainer, which has one.
        trainer = getattr(columns.get("log_metric"), "__self__", None)
        self._processor = getattr(trainer, "processing_class", None)
        self._variables = getattr(trainer, "chat_template_kwargs", None) or {}
        self._token_ids = columns.get("completion_ids")

    def format_of(self, prompt: Any) -> ReplyFormat | None:
        """What `prompt` shows of its reply's reasoning. None if its chat template is unknown."""
        if isinstance(prompt, str):
            return reply_format(prompt)
        if self._processor is None:
            return None
        options = {"tokenize": False, "add_generation_prompt": True, **self._variables}
        text = self._processor.apply_chat_template(prompt, **options)
        return reply_format(text, str(self._processor.chat_template))

    def with_marks(self, samples: list[Sample]) -> list[Sample]:
        """`samples` with any marks that the trainer left out, because they are special tokens."""
        if self._processor is None or self._token_ids is None:
            return samples
        tokenizer = getattr(self._processor, "tokenizer", self._processor)
        added = tokenizer.added_tokens_decoder.items()
        special = {id: token.content for id, token in added if token.special}
        written = "".join(m.start + m.end for m in marks_in(" ".join(special.values())))
        marks = {id for id, text in special.items() if text in written}

        def restored(sample: Sample, ids: Sequence[int]) -> Sample:
            if marks.isdisjoint(ids) or not (isinstance(sample, str) or len(sample) == 1):
                return sample
            kept = [id for id in ids if id in marks or id not in special]
            text = tokenizer.decode(kept, clean_up_tokenization_spaces=False)
            return [{"role": "assistant", "content": text}]

        return list(map(restored, samples, self._token_ids))


def completions_of(
    samples: Mapping[SampleId, Sample], formats: Sequence[ReplyFormat | None], *, chat: bool
) -> list[Completion]:
    """Each sample with its reasoning set apart. Without a format, the other replies may show it."""
    whole = [_completion(*sample, number, chat) for number, sample in enumerate(samples.items())]
    unsplit = (reply.text for reply in whole if reply.form == "reply" and reply.reasoning is None)
    evidence = TemplateEvidence(() if formats and all(formats) else unsplit)
    return [
        set_apart(reply, form or UNKNOWN_FORMAT._replace(opened=evidence.opened_for(reply)))
        if reply.form == "reply"
        else reply
        for reply, form in zip(whole, chain(formats, repeat(None)), strict=False)
    ]


def _completion(id: SampleId, sample: Sample, number: int, chat: bool) -> Completion:
    if isinstance(sample, str):
        return Completion(*id, sample, form="reply" if chat else "completion")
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
                return Completion(*id, text, form="reply", reasoning=reasoning)
    raise InputError(
        f"sample {number} is {sample!r:.60}, which is neither text nor a conversation with a reply",
        'pass a string, or [{"role": "assistant", "content": "..."}]',
    )
