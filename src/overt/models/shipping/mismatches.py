"""Says in sentences where the engines would decode a model differently, and what mends that."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from overt.backends.servers.dialect import dialect_of
from overt.backends.servers.dialects.llamacpp import SAMPLERS
from overt.config.stored import DEFAULT_FILE, MODEL_CONFIG, TEMPLATE_KWARGS
from overt.models.shipping.engines import FILTERS, LLAMACPP, SGLANG, SHARED, TRANSFORMERS
from overt.models.shipping.files import EOS, ShippedFiles
from overt.models.shipping.readings import EngineReading, is_off
from overt.settings.layers import show
from overt.settings.transformers_keys import SETTINGS

Readings: TypeAlias = Sequence[EngineReading]

_ORDER_MATTERS = (
    *(("temperature", "top_p"), ("temperature", "min_p")),
    *(("top_k", "top_p"), ("top_p", "min_p")),
)
"""The pairs of filters that keep other tokens if they are swapped, in transformers' order."""

_WORDED_APART = {
    *(*SHARED, "do_sample", "max_new_tokens", "max_length", TEMPLATE_KWARGS),
    *("sequence", "penalty_repeat", "penalty_last_n"),
}


@dataclass(frozen=True)
class EngineMismatch:
    """One way in which the engines part, under the key or topic that it is `about`."""

    about: str
    text: str
    fix: str | None
    """None if no file can change it."""


def find_mismatches(files: ShippedFiles, readings: Readings) -> list[EngineMismatch]:
    """The mismatches, with those that matter most first."""
    return [
        *_refusals(files, readings),
        *_legacy(files),
        *_strategy(files, readings),
        *_end_tokens(files, readings),
        *_values(files, readings),
        *_length(files, readings),
        *_unread_keys(files, readings),
        *_order(files, readings),
        *_penalty_window(files),
        *_ends_by_name(files, readings),
        *_other_configs(files),
    ]


def meant_end_tokens(files: ShippedFiles) -> list[int]:
    """The tokens that any of the files names as an end."""
    ends = files.generation_ends | files.config_ends | files.tokenizer_ends | files.turn_ends
    return sorted(ends)


def token_label(token_id: int, files: ShippedFiles) -> str:
    text = files.token_text(token_id)
    return str(token_id) if text is None else f"{token_id} {show(text)}"


def _refusals(files: ShippedFiles, readings: Readings) -> Iterator[EngineMismatch]:
    for name, value in files.stated.items():
        refusing = [r for r in readings if name in r.values and r.values[name].status == "refused"]
        if not refusing:
            continue
        if name == "top_k":
            fix = f"set a top_k of at least 1; {_off_everywhere(name, files)}"
        elif (name, value) == ("temperature", 0):
            fix = 'set "temperature": 1.0 and "top_k": 1, which is greedy in all four'
        else:
            ranges = dict.fromkeys(str(r.engine.ranges[name]) for r in refusing)
            fix = f"set a value that is {' and '.join(ranges)}"
        yield EngineMismatch(name, f"A {name} of {value} is an error in {_names(refusing)}.", fix)


def _legacy(files: ShippedFiles) -> Iterator[EngineMismatch]:
    keys = [
        key
        for key, value in files.legacy.items()
        if not is_off(key, value, files) and (files.generation or {}).get(key) != value
    ]
    if keys and files.generation is None:
        text = f"{MODEL_CONFIG} sets {_listed(keys)}, but the servers read little or nothing there."
        yield EngineMismatch(MODEL_CONFIG, text, "run overt config migrate")
    elif keys:
        text = f"No engine reads {_listed(keys)} from {MODEL_CONFIG}, as {DEFAULT_FILE} exists."
        yield EngineMismatch(MODEL_CONFIG, text, f"move what you mean into {DEFAULT_FILE}")


def _strategy(files: ShippedFiles, readings: Readings) -> Iterator[EngineMismatch]:
    strategies = {r.engine.name: r.strategy for r in readings if r.strategy != "error"}
    if len(set(strategies.values())) < 2:
        return
    text = f"Decoding is {_by_engine(strategies)}."
    if not files.stated.get("do_sample"):
        text += " The servers never read do_sample: they sample unless the temperature is 0."
    fix = 'set "do_sample": true; with "top_k": 1 as well, all four are greedy'
    if "beam search" in strategies.values():
        fix = f"remove num_beams, and {fix}"
    yield EngineMismatch("do_sample", text, fix)


def _end_tokens(files: ShippedFiles, readings: Readings) -> Iterator[EngineMismatch]:
    meant = meant_end_tokens(files)
    if not meant:
        yield EngineMismatch(EOS, "The files name no end token.", f'set "{EOS}"')
    for token_id in meant:
        going_on = [r for r in readings if token_id not in r.end_tokens]
        fixes = []
        if any(r.engine is not LLAMACPP for r in going_on):
            fixes.append(f'set "{EOS}": {meant}')
        if any(r.engine is LLAMACPP for r in going_on):
            flag = f"--override-kv tokenizer.ggml.eot_token_id=int:{token_id}"
            fixes.append(f"make it the tokenizer's eos_token, or start llama-server with {flag}")
        if going_on:
            label = token_label(token_id, files)
            text = f"A reply goes on after the end token {label} in {_names(going_on)}."
            yield EngineMismatch(EOS, text, "; ".join(fixes))


def _values(files: ShippedFiles, readings: Readings) -> Iterator[EngineMismatch]:
    for name in SHARED:
        using = [r for r in readings if r.strategy == "sampling" or name not in FILTERS]
        values = {
            r.engine.name: show(r.values[name].value) if _is_on(name, r, files) else _off(name)
            for r in using
            if r.values[name].status != "refused"
        }
        if len(set(values.values())) > 1:
            fix = f'set "{name}"; {_off_everywhere(name, files)}'
            if name in (files.generation or {}):
                fix = "remove penalty_repeat and sequence, which only llama.cpp reads"
            yield EngineMismatch(name, f"{name} is {_by_engine(values)}.", fix)


def _length(files: ShippedFiles, readings: Readings) -> Iterator[EngineMismatch]:
    limits = {}
    for reading in readings:
        new, total = reading.values["max_new_tokens"], reading.values.get("max_length")
        if new.status == "refused":
            return
        if new.value is not None:
            limits[reading.engine.name] = f"{new.value:,} new tokens"
        elif total and total.status == "taken":
            limits[reading.engine.name] = f"{total.value:,} tokens with the prompt"
        else:
            limits[reading.engine.name] = "the context"
    fix = "send max_tokens in each request; in vLLM too it may exceed the file's value"
    if "max_new_tokens" not in (files.generation or {}):
        fix = 'set "max_new_tokens", which transformers and vLLM read'
    yield EngineMismatch("max_new_tokens", f"The limit of a reply is {_by_engine(limits)}.", fix)


def _unread_keys(files: ShippedFiles, readings: Readings) -> Iterator[EngineMismatch]:
    by_readers = defaultdict(list)
    for key, value in (files.generation or {}).items():
        if key not in _WORDED_APART and not is_off(key, value, files):
            by_readers[_names(r for r in readings if key in r.engine.reads)].append(key)
    for readers, keys in by_readers.items():
        text = f"{f'Only {readers}' if readers else 'No engine'} reads {_listed(keys)}."
        if "stop_strings" in keys:
            text += " With stop_strings, generate fails unless it gets tokenizer=."
        fix = f"remove {_listed(keys)}" + (", or have each request send it" if readers else "")
        yield EngineMismatch(keys[0], text, fix)


def _order(files: ShippedFiles, readings: Readings) -> Iterator[EngineMismatch]:
    for reading in readings:
        swaps = [
            f"{second} before {first}"
            for first, second in _ORDER_MATTERS
            if _is_on(first, reading, files) and _is_on(second, reading, files)
            if reading.order.index(second) < reading.order.index(first)
        ]
        if swaps and reading.strategy == "sampling":
            text = f"{reading.engine.name} applies {_listed(swaps)}, unlike {TRANSFORMERS.name}."
            fix = "switch one of the two off"
            if reading.engine is LLAMACPP:
                fix = f'set "sequence": "{";".join(SAMPLERS)}"'
            yield EngineMismatch("order", f"{text} So it keeps other tokens.", fix)


def _penalty_window(files: ShippedFiles) -> Iterator[EngineMismatch]:
    name = "repetition_penalty"
    if not is_off(name, (files.generation or {}).get(name), files):
        window = files.stated.get("penalty_last_n", LLAMACPP.defaults["penalty_last_n"])
        text = (
            f"{name} counts the whole text in transformers and vLLM, and the last {window} tokens "
            f"in llama.cpp. In SGLang, {dialect_of(SGLANG.key).rules[name].note}."
        )
        fix = 'set "penalty_last_n" to the context\'s length; no key changes SGLang'
        yield EngineMismatch(name, text, fix)


def _ends_by_name(files: ShippedFiles, readings: Readings) -> Iterator[EngineMismatch]:
    for reading in readings:
        if extra := sorted(reading.end_tokens.difference(meant_end_tokens(files))):
            tokens = _listed(token_label(token_id, files) for token_id in extra)
            text = f"{reading.engine.name} also stops at {tokens}, which it knows by name."
            yield EngineMismatch(EOS, text, None)


def _other_configs(files: ShippedFiles) -> Iterator[EngineMismatch]:
    if files.other_configs:
        text = f"No engine reads a named config by itself: {_listed(files.other_configs)}."
        fix = "give their values in the model card"
        yield EngineMismatch("named configs", text, fix)
    variables = {files.origin: files.stated.get(TEMPLATE_KWARGS), **files.other_configs}
    if holders := [origin for origin, held in variables.items() if held]:
        text = (
            f"Every engine ignores the {TEMPLATE_KWARGS} of {_listed(holders)}, "
            "so the template's own defaults apply."
        )
        fix = (
            "pass them to apply_chat_template, or in each request; or start vLLM or SGLang with "
            "--default-chat-template-kwargs, and llama-server with --chat-template-kwargs"
        )
        yield EngineMismatch(TEMPLATE_KWARGS, text, fix)


def _is_on(name: str, reading: EngineReading, files: ShippedFiles) -> bool:
    return reading.values[name].active and not is_off(name, reading.values[name].value, files)


def _off(name: str) -> str:
    return "1.0" if name == "temperature" else "off"


def _off_everywhere(name: str, files: ShippedFiles) -> str:
    """No small `top_k` is off in all engines: SGLang refuses 0, and transformers -1."""
    whole = files.vocabulary_size or "the size of the vocabulary"
    return f"{whole if name == 'top_k' else SETTINGS[name].default} is neutral in all four"


def _by_engine(phrases: Mapping[str, str]) -> str:
    """Join each engine's phrase, as in "50 in transformers; off in vLLM and SGLang"."""
    engines = defaultdict(list)
    for engine, phrase in phrases.items():
        engines[phrase].append(engine)
    return "; ".join(f"{phrase} in {_listed(names)}" for phrase, names in engines.items())


def _names(readings: Iterable[EngineReading]) -> str:
    return _listed(reading.engine.name for reading in readings)


def _listed(words: Iterable[str]) -> str:
    *most, last = [*words] or [""]
    return f"{', '.join(most)} and {last}" if most else last
