"""Which settings each backend applies. Needs no model, framework or server.

A backend lists its settings by name: torch and Keras here, a server in its dialect. A setting that
is not listed is refused unless it is neutral, so a new one is never ignored for lack of code.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

from overt.settings.base import Settings, declarations
from overt.settings.declarations import Declaration
from overt.settings.groups import declared
from overt.settings.layers import Entry, Unused, as_json, show
from overt.settings.loading import LoadSettings
from overt.settings.resolution import Fault, raise_faults


@dataclass(frozen=True)
class SupportRule:
    """How a backend treats one setting when it is not neutral, and why.

    `server` means that the server always decides: the value is recorded as the server's, and any
    but a neutral one is unsupported. `unused` means that the setting cannot change an output.
    """

    kind: Literal["applied", "emulated", "unsupported", "server", "unused"]
    note: str = ""
    server_fills: bool = False
    """Given the neutral value, the server uses a value of its own instead of switching it off."""
    allows: Callable[[Any], bool] = lambda _: False
    """Picks out values of an unsupported setting that the backend can honour all the same."""


SupportRules: TypeAlias = Mapping[str, SupportRule]

UNLISTED = SupportRule("unsupported", "it has no such setting")
NO_FIELD = SupportRule("server", "the API has no field for it, so the server decides")


def applied(names: str) -> dict[str, SupportRule]:
    """Mark the settings in `names`, separated by spaces, as applied."""
    return dict.fromkeys(names.split(), SupportRule("applied"))


BEAM_SEARCH_ARGUMENTS = applied(
    "num_beams length_penalty early_stopping renormalize_logits guidance_scale "
    "do_sample temperature top_k top_p top_h min_p typical_p epsilon_cutoff eta_cutoff "
    "min_new_tokens min_length repetition_penalty encoder_repetition_penalty no_repeat_ngram_size "
    "encoder_no_repeat_ngram_size bad_words_ids sequence_bias suppress_tokens "
    "begin_suppress_tokens forced_bos_token_id forced_eos_token_id "
    "exponential_decay_length_penalty remove_invalid_values eos_token_id bos_token_id"
)
"""The settings that are passed on to transformers' beam search."""

_IN_PROCESS = {
    **applied("backend revision subfolder precision device trust_remote_code"),
    **applied("prefix chat chat_template system_prompt bos_token_id num_return_sequences seed"),
    **applied("chat_template_kwargs reasoning_effort template_date keep_reasoning"),
    **applied("max_new_tokens max_length eos_token_id stop_strings decoder_start_token_id"),
    **applied("skip_special_tokens clean_up_tokenization_spaces"),
    "pad_token_id": SupportRule("emulated", "padding is masked, so any token serves"),
}
_ENGINE = {
    # engine/sampling.py
    **applied("do_sample temperature top_k top_p top_h min_p typical_p epsilon_cutoff eta_cutoff"),
    # engine/logits_processors.py
    **applied(
        "min_new_tokens min_length repetition_penalty encoder_repetition_penalty "
        "no_repeat_ngram_size encoder_no_repeat_ngram_size bad_words_ids sequence_bias "
        "suppress_tokens begin_suppress_tokens forced_bos_token_id forced_eos_token_id "
        "exponential_decay_length_penalty remove_invalid_values"
    ),
    **applied("presence_penalty frequency_penalty thinking_budget batch_size share_rows"),
    "renormalize_logits": SupportRule("emulated", "probabilities are normalised in any case"),
}
_TORCH_MODELS = applied("modeltype automodel_kwargs peft_model decoding_path")

TORCH = {
    **_IN_PROCESS,
    **_TORCH_MODELS,
    **_ENGINE,
    **applied("guidance_scale num_beams"),
    **dict.fromkeys(("length_penalty", "early_stopping"), SupportRule("unused", "num_beams is 1")),
}
TORCH_BEAMS = {
    **_IN_PROCESS,
    **_TORCH_MODELS,
    **BEAM_SEARCH_ARGUMENTS,
    "batch_size": SupportRule("unused", "a beam search runs one prompt at a time"),
    "share_rows": SupportRule("unused", "a prompt's samples are the beams of one search"),
}
KERAS = {
    **_IN_PROCESS,
    **_ENGINE,
    "num_beams": SupportRule("unsupported", "it has no beam search"),
    "guidance_scale": SupportRule("unsupported", "it has no classifier-free guidance"),
    "modeltype": SupportRule(
        "unsupported", "it runs only causal models", allows=lambda kind: kind == "causal"
    ),
    # The Hub token only serves to find the files, which works on every backend.
    "automodel_kwargs": SupportRule(
        "unsupported", "they are for PyTorch's loader", allows=lambda keys: set(keys) == {"token"}
    ),
    "peft_model": SupportRule("unsupported", "it loads no adapters"),
}


def server_rules(sent: str, **others: SupportRule) -> SupportRules:
    """A dialect's rules: the settings that it sends, and `others`, on top of the shared rules."""
    return {
        **applied("backend revision subfolder base_url served_model_name api_key_env"),
        **applied("max_requests max_retries request_timeout prefix system_prompt"),
        **applied("extra_body extra_headers stream keep_reasoning prices"),
        **dict.fromkeys(("precision", "device"), SupportRule("unused", "the server decides")),
        "num_return_sequences": SupportRule("emulated", "one request for each"),
        "max_length": SupportRule(
            "unsupported", "the server cannot count a prompt's tokens beforehand"
        ),
        "eos_token_id": SupportRule("server", "the server knows the model's end tokens"),
        "chat_template": SupportRule("server", "the server applies its own template"),
        "template_date": SupportRule("server", "the server's template reads the server's clock"),
        "skip_special_tokens": SupportRule("server", "the server decides"),
        "bos_token_id": SupportRule("unused", "a server takes no empty prompt"),
        "pad_token_id": SupportRule("unused", "nothing is padded"),
        "decoder_start_token_id": SupportRule("unused", "the server starts the decoder"),
        "renormalize_logits": SupportRule("unused", "it changes only a beam search"),
        "batch_size": SupportRule("unused", "the server batches; see max_requests"),
        "share_rows": SupportRule("unused", "each sample is one request"),
        **applied(sent),
        **others,
    }


def mark(rules: SupportRules, *groups: Settings) -> dict[str, Entry]:
    """The entries of `groups`, marked with what the backend does with each active one."""
    entries = {name: entry for group in groups for name, entry in group.explain().items()}
    if rules["chat_template"].kind == "server" and "chat" in entries and not entries["chat"].value:
        for name in ("chat_template", "template_date", "reasoning_effort"):
            if entries[name].value is None:
                entries[name] = replace(entries[name], active=False, note="chat is false")
    for group in groups:
        for name, declaration in declarations(type(group)).items():
            neutral = entries[name].value in _neutral_values(declaration)
            marked = _marked(name, entries[name], rules.get(name, UNLISTED), neutral=neutral)
            # A load setting is marked only when refused; `Backend.describe` says what was loaded.
            if marked.support == "unsupported" or not isinstance(group, LoadSettings):
                entries[name] = marked
    return entries


def refuse_unsupported(backend: str, entries: Mapping[str, Entry]) -> None:
    """Raise a `ConfigError` that names each active setting which `backend` cannot honour."""
    raise_faults(
        [
            Fault(
                f"{name} is {show(entry.value)}, which the {backend} backend cannot honour: "
                f"{entry.note}",
                entry.origin or "an argument",
                _fix(name, entry, backend),
            )
            for name, entry in entries.items()
            if entry.active and entry.support == "unsupported"
        ]
    )


def is_asked_for(entry: Entry) -> bool:
    """Whether the user chose the value, so that a server's refusal may not change it."""
    return entry.source not in ("default", "model", "task", "server")


def decided_by_server(entry: Entry, note: str) -> Entry:
    """The entry of a setting that the server decides, with any value that was set as unused."""
    was_set = entry.source not in ("default", "server")
    overruled = [Unused(entry.value, entry.source, entry.origin)] * was_set
    return Entry(None, "server", note=note, unused=(*overruled, *entry.unused))


def _marked(name: str, entry: Entry, rule: SupportRule, *, neutral: bool) -> Entry:
    if not entry.active:
        return entry
    if neutral and rule.server_fills:
        rule = SupportRule("server", "the server uses its own")
    if rule.kind == "unused":
        return replace(entry, active=False, note=rule.note)
    if rule.kind == "server":
        # The server has the same model, and so knows the model's own end tokens.
        if neutral or (name == "eos_token_id" and entry.source == "model"):
            return decided_by_server(entry, rule.note)
        return replace(entry, support="unsupported", note=rule.note)
    if neutral or rule.allows(entry.value):
        return replace(entry, support="applied")
    return replace(entry, support=rule.kind, note=rule.note or entry.note)


def _neutral_values(declaration: Declaration) -> list[Any]:
    """The values that a backend gives with no code for the setting, the one to suggest first."""
    legacy = as_json(declaration.facts.legacy_value)
    return [0, legacy] if declaration.name in ("min_length", "min_new_tokens") else [legacy]


def _fix(name: str, entry: Entry, backend: str) -> str:
    if name == "extra_body" and entry.note != UNLISTED.note:
        return "remove that field from extra_body; if a setting decides it, pass that setting"
    if name == "max_length":
        change = "pass --max_new_tokens in its place"
    elif entry.source == "argument":
        change = f"remove {name}"
    else:
        neutral = _neutral_values(declared()[name])[0]
        change = f"switch it off with --{name} '{show(neutral)}'"
    whole_file = ", pass --generation_config none" if entry.source == "model" else ""
    torch = ", or use --backend torch" if backend != "torch" and name in TORCH else ""
    return change + whole_file + torch
