"""Checks the settings against a chat template, and says what the template reads and adds.

Both are found by rendering short conversations, since only its output shows what a template does.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import date
from typing import Any

from overt.backends.chat.probes import (
    ANSWER,
    CALLING,
    NEXT,
    RESULT,
    SYSTEM,
    THOUGHT,
    TOOLS,
    USER,
    placeholder,
)
from overt.backends.chat.template import GIVEN_BY_OVERT, ChatTemplate, template_values
from overt.errors import ConfigError, InputError, suggestion
from overt.reasoning.formats import marks_in
from overt.reasoning.marks import FAMILIES
from overt.records import Message
from overt.settings.generation import GenerationSettings
from overt.settings.groups import DecodeSettings
from overt.settings.layers import Entry, show

_EFFORTS = ("none", "low", "medium", "high", "max")
_SWITCHES = ("enable_thinking", "thinking")
_TOKEN = re.compile(r"<[^<>\s]+>|\[/?[A-Za-z_]+\]|〈\|\w+\|〉")
_LONGEST_NOTE = 500


def check_template(template: ChatTemplate, decoding: DecodeSettings) -> None:
    """Refuse a setting that goes to `template`, but that cannot take effect there."""
    _check_keys(template, decoding)
    check_agreement(decoding)
    system = [] if decoding.system_prompt is None else [Message("system", decoding.system_prompt)]
    template.render([*system, USER], decoding)
    if decoding.reasoning_effort is not None:
        _check_effort(template, decoding)
    if decoding.keep_reasoning and not _keeps_all_reasoning(template, decoding):
        problem = f"is true, but {_reasoning_note(template, decoding)}"
        fix = "leave it unset, or pass another --chat_template"
        raise _refusal(decoding, problem, fix, "keep_reasoning")


def check_thinking_budget(
    template: ChatTemplate,
    config: GenerationSettings,
    decoding: DecodeSettings,
    added_tokens: Iterable[str],
) -> None:
    """Refuse a budget that could never close any reasoning."""
    budget, most = decoding.thinking_budget, config.max_new_tokens
    if budget is None:
        return
    if not _has_marks(template, decoding, added_tokens):
        problem = "is set, but the chat template and the tokenizer have no marks for reasoning"
        fix = "remove it; if the model does reason, name its tags in --system_prompt"
    elif _switches_reasoning_off(template, decoding):
        problem = "is set, but the chat template switches reasoning off"
        fix = f"remove it, or switch reasoning on with --chat_template_kwargs; {_reads(template)}"
    elif most and budget >= most:
        problem = f"is {budget}, which leaves no room for an answer: max_new_tokens is {most}"
        fix = "raise --max_new_tokens, which counts the reasoning and the answer together"
    else:
        return
    raise _refusal(decoding, problem, fix, "thinking_budget")


def may_reason(template: ChatTemplate, decoding: DecodeSettings, texts: Iterable[str]) -> bool:
    """False if the template switches reasoning off, or neither it nor `texts` has a mark for it."""
    return _has_marks(template, decoding, texts) and not _switches_reasoning_off(template, decoding)


def _has_marks(template: ChatTemplate, decoding: DecodeSettings, texts: Iterable[str]) -> bool:
    return bool(marks_in("\n".join([template.source, decoding.system_prompt or "", *texts])))


def _switches_reasoning_off(template: ChatTemplate, decoding: DecodeSettings) -> bool:
    system = [] if decoding.system_prompt is None else [Message("system", decoding.system_prompt)]
    prompt = template.text([*system, USER], template_values(decoding)).rstrip()
    return prompt.endswith(tuple(marks.end.strip() for marks in FAMILIES))


def describe_template(template: ChatTemplate, decoding: DecodeSettings) -> dict[str, Entry]:
    """The entries of the settings that go to `template`, with what it reads and adds."""
    asked = decoding.explain()
    notes = {
        "chat_template_kwargs": _variables_note(template, decoding),
        "system_prompt": _added_text_note(template, decoding),
    }
    if decoding.keep_reasoning is not False:
        notes["keep_reasoning"] = _reasoning_note(template, decoding)
    entries = {name: replace(asked[name], note=note) for name, note in notes.items()}
    entries["template_date"] = _date_entry(template, decoding)
    return {name: replace(e, support="applied") if e.active else e for name, e in entries.items()}


def _keeps_all_reasoning(template: ChatTemplate, decoding: DecodeSettings) -> bool:
    messages = [USER, replace(ANSWER, reasoning=THOUGHT), NEXT]
    return THOUGHT in template.attempt(messages, template_values(decoding))


def _reasoning_note(template: ChatTemplate, decoding: DecodeSettings) -> str:
    if _keeps_all_reasoning(template, decoding):
        return "the template keeps all earlier reasoning"
    messages = [USER, replace(CALLING, reasoning=THOUGHT), RESULT]
    if THOUGHT in template.attempt(messages, template_values(decoding), tools=TOOLS):
        return "the template keeps only the reasoning between tool calls"
    return "the template leaves out earlier reasoning"


def _outputs(template: ChatTemplate, values: Mapping[str, Any]) -> list[str | None]:
    """What the template writes for some usual conversations; None where it fails."""
    outputs: list[str | None] = []
    for messages in ([USER], [SYSTEM, USER], [USER, ANSWER, NEXT]):
        try:
            outputs.append(template.text(messages, values))
        except InputError:
            outputs.append(None)
    return outputs


def _check_keys(template: ChatTemplate, decoding: DecodeSettings) -> None:
    values = template_values(decoding)
    outputs = _outputs(template, values)
    for key, value in decoding.chat_template_kwargs.items():
        if key in (*GIVEN_BY_OVERT, "template_date"):
            fix = (
                "pass --template_date" if key in ("strftime_now", "template_date") else "remove it"
            )
            raise _refusal(decoding, f"holds {key}, which Overt gives to the template", fix)
        others = {name: other for name, other in values.items() if name != key}
        if key not in template.variables and _outputs(template, others) == outputs:
            near = suggestion(key, template.variables)
            fix = f"did you mean {near}?" if near else f"remove it; {_reads(template)}"
            raise _refusal(decoding, f"holds {key}, which the chat template never reads", fix)
        if isinstance(value, str) and value.lower() in ("true", "false"):
            meant = value.lower() == "true"
            if _outputs(template, {**values, key: meant}) != outputs:
                problem = f"gives {key} the text {show(value)}, which the template takes otherwise"
                raise _refusal(decoding, problem, f"write {show(meant)}, without quotes")


def check_agreement(decoding: DecodeSettings) -> None:
    """Refuse a key of `chat_template_kwargs` that contradicts another setting."""
    keys = decoding.chat_template_kwargs
    for name in ("reasoning_effort", "thinking_budget"):
        value = getattr(decoding, name)
        switched_off = [key for key in _SWITCHES if keys.get(key) is False and value != "none"]
        for key in (name, *switched_off):
            if value is not None and key in keys and (key != name or keys[key] != value):
                problem = f"sets {key} to {show(keys[key])}, but {name} is {show(value)}"
                raise _refusal(decoding, problem, "remove one of them")


def _check_effort(template: ChatTemplate, decoding: DecodeSettings) -> None:
    effort, values = decoding.reasoning_effort, template_values(decoding)
    if "reasoning_effort" not in template.variables:
        fix = f"remove it; {_reads(template)}"
        raise _refusal(
            decoding, "is set, but the chat template never reads it", fix, "reasoning_effort"
        )
    own = _outputs(template, values)
    if all(_outputs(template, {**values, "reasoning_effort": other}) == own for other in _EFFORTS):
        problem = "is set, but with these settings the chat template's output does not depend on it"
        raise _refusal(decoding, problem, "remove it", "reasoning_effort")
    known = re.search(rf"""['"]{re.escape(str(effort))}['"]""", template.source)
    if not known and _outputs(template, {**values, "reasoning_effort": placeholder(9)}) == own:
        named = [e for e in _EFFORTS if re.search(rf"""['"]{e}['"]""", template.source)]
        fix = f"pass one that it names: {', '.join(named)}" if named else "remove it"
        problem = f"is {show(effort)}, a value that the chat template ignores"
        raise _refusal(decoding, problem, fix, "reasoning_effort")


def _date_entry(template: ChatTemplate, decoding: DecodeSettings) -> Entry:
    entry = decoding.explain()["template_date"]
    if _reads_date(template, template_values(decoding)):
        if entry.source != "default":
            return entry
        day = entry.value or date.today().isoformat()
        return replace(entry, value=day, note="the day on which the run began")
    if entry.source == "default":
        return Entry(None, active=False, note="the chat template reads no date")
    if entry.source == "argument" and _reads_date(template, {}):
        problem = "gives the template a date of its own, so template_date would do nothing"
        raise _refusal(decoding, problem, "remove one of them")
    return replace(entry, active=False, note="the chat template reads no date")


def _reads_date(template: ChatTemplate, values: Mapping[str, Any]) -> bool:
    one, other = ({**values, "template_date": day} for day in ("2001-02-03", "2012-11-25"))
    return _outputs(template, one) != _outputs(template, other)


def _variables_note(template: ChatTemplate, decoding: DecodeSettings) -> str:
    values = template_values(decoding)
    assignments = [f"{name}={show(values[name])}" for name in template.variables if name in values]
    left = [name for name in template.variables if name not in values]
    notes = [f"the template reads {', '.join(assignments)}"] if assignments else []
    return "; ".join(notes + ([f"left to the template: {', '.join(left)}"] if left else []))


def _added_text_note(template: ChatTemplate, decoding: DecodeSettings) -> str:
    """Quotes the words that the template puts before the user's first message."""
    values = template_values(decoding)
    system = [] if decoding.system_prompt is None else [SYSTEM]
    head = template.text([*system, USER], values).partition(USER.content)[0]
    between = (_outputs(template, values)[-1] or "").partition(ANSWER.content)[2]
    headers = {*_lines(between.partition(NEXT.content)[0]), "system", "developer"}
    lines = [x for x in _lines(head.replace(SYSTEM.content, "\n")) if x not in headers]
    added = "\n".join(lines)
    if len(re.findall(r"\w+", added)) < 2:
        return ""
    rest = "... (prompts.jsonl has the rest)" if len(added) > _LONGEST_NOTE else ""
    return f"the template adds {show(added[:_LONGEST_NOTE])}{rest}"


def _lines(text: str) -> list[str]:
    """The lines of `text` without its special tokens."""
    return [line.strip() for line in _TOKEN.sub("\n", text).split("\n") if line.strip()]


def _reads(template: ChatTemplate) -> str:
    return f"the template reads {', '.join(template.variables) or 'no variables'}"


def _refusal(
    decoding: DecodeSettings, problem: str, fix: str, name: str = "chat_template_kwargs"
) -> ConfigError:
    return ConfigError(f"{name} {problem}\n  set by: {decoding.explain()[name].where}", fix)
