"""The flags of bigcode-evaluation-harness's `main.py`, and the settings that they stand for."""

import argparse
import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

from overt.cli.parser import TRUTH
from overt.errors import InputError
from overt.settings.generation_rules import SAMPLING_SETTINGS
from overt.settings.groups import declared
from overt.settings.layers import Layer, show

log = logging.getLogger(__name__)

_DEST = "harness:"
_TRUTH = {**TRUTH, "t": True, "y": True, "f": False, "n": False}


def _truth(word: str) -> bool:
    if word.lower() not in _TRUTH:
        raise argparse.ArgumentTypeError(f"{word!r} is neither true nor false")
    return _TRUTH[word.lower()]


class Flag(NamedTuple):
    """One flag of the harness. `parsing` holds its options for `add_argument`."""

    default: Any
    help: str
    parsing: Mapping[str, Any]


def _value(default: Any, help: str, kind: type = str) -> Flag:
    metavar = {str: "TEXT", int: "N", float: "X"}[kind]
    return Flag(default, help, {"type": kind, "metavar": metavar})


def _switch(help: str) -> Flag:
    return Flag(False, help, {"action": "store_true"})


FLAGS = {
    "prefix": _value("", "Text put before every prompt"),
    "do_sample": Flag(
        True,
        "Sample; false is greedy",
        {"type": _truth, "nargs": "?", "const": True, "metavar": "BOOL"},
    ),
    "temperature": _value(0.2, "Divides the logits", float),
    "top_k": _value(0, "Keep the k likeliest tokens; 0 is off", int),
    "top_p": _value(0.95, "Keep the likeliest tokens that hold this much probability", float),
    "n_samples": _value(1, "Samples for each problem, also of loaded generations", int),
    "eos": _value("<|endoftext|>", "Refused, unless it is the tokenizer's end token"),
    "seed": _value(0, "Fixes the random draws", int),
    "model": _value("codeparrot/codeparrot-small", "A folder or a Hub id"),
    "modeltype": _value("causal", "causal or seq2seq"),
    "peft_model": _value(None, "A PEFT adapter to load on top of the model"),
    "revision": _value(None, "The model's branch, tag or commit on the Hub"),
    "use_auth_token": _switch("Send your stored Hub token, as Overt always does"),
    "trust_remote_code": _switch("Run the Python code that comes with the model"),
    "tasks": _value(None, "Names or patterns with commas between them"),
    "instruction_tokens": _value(None, "The user, end and assistant markers, with commas between"),
    "batch_size": _value(1, "Most samples computed at once; untyped, Overt chooses", int),
    "max_length_generation": _value(512, "Most tokens, counting the prompt", int),
    "precision": _value("fp32", "fp32, fp16 or bf16"),
    "load_in_8bit": _switch("Quantise to 8 bits with bitsandbytes"),
    "load_in_4bit": _switch("Quantise to 4 bits with bitsandbytes"),
    "left_padding": _switch("Refused: no model sees padding in Overt"),
    "limit": _value(None, "Take only this many problems", int),
    "limit_start": _value(0, "Skip this many problems", int),
    "save_every_k_tasks": _value(-1, "Write intermediate generations after each N problems", int),
    "postprocess": Flag(True, "Refused: it turns the cutting off", {"action": "store_false"}),
    "allow_code_execution": _switch("Run the generated programs, in the sandbox"),
    "generation_only": _switch("Write the generations, and run no program"),
    "load_generations_path": _value(None, "Score this file instead of generating"),
    "load_data_path": _value(None, "The descriptions for humanevalexplainsynthesize"),
    "metric_output_path": _value("evaluation_results.json", "Where the scores go"),
    "save_generations": _switch("Write the generations"),
    "load_generations_intermediate_paths": Flag(
        None, "Go on from these intermediate generations", {"nargs": "*", "metavar": "FILE"}
    ),
    "save_generations_path": _value("generations.json", "Gets _TASK before its .json"),
    "save_references": _switch("Write each problem's tests"),
    "save_references_path": _value("references.json", "Gets _TASK before its .json"),
    "prompt": _value("prompt", "The prompt format of a task that has several"),
    "max_memory_per_gpu": _value(None, "auto spreads the model over all GPUs"),
    "check_references": _switch("Score the benchmark's own solutions"),
}
"""In the order of the `config` in that harness's metrics file."""

_REFUSED = {
    "left_padding": (
        "--left_padding makes that harness put padding before each prompt, and Overt never does",
        "remove it: a tokenizer that pads only on the left works without it",
    ),
    "postprocess": (
        "--postprocess turns off the cutting at stop strings, and Overt keeps no text beyond them",
        "remove it; to let the model write on, pass --stop_strings '[]'",
    ),
}


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Add the harness's flags, which may be abbreviated as there."""
    parser.allow_abbrev = True
    section = parser.add_argument_group("flags of bigcode-evaluation-harness")
    for name, flag in FLAGS.items():
        has_default = flag.default not in (None, "") and "action" not in flag.parsing
        section.add_argument(
            f"--{name}",
            dest=_DEST + name,
            default=argparse.SUPPRESS,
            help=flag.help + (f" (default: {show(flag.default)})" if has_default else ""),
            **flag.parsing,
        )
    section.add_argument(
        "--no_do_sample",
        dest=_DEST + "do_sample",
        default=argparse.SUPPRESS,
        nargs=0,
        const=False,
        help="Decode greedily",
    )


def typed_flags(args: argparse.Namespace) -> dict[str, Any]:
    """The harness's flags that were typed. Raises for one that cannot be honoured."""
    typed = {k.removeprefix(_DEST): v for k, v in vars(args).items() if k.startswith(_DEST)}
    if refused := sorted(typed.keys() & _REFUSED):
        raise InputError(*_REFUSED[refused[0]])
    return typed


def settings_of(typed: Mapping[str, Any], others: Mapping[str, Any]) -> dict[str, Any]:
    """The typed flags as Overt's settings, together with `others`, which are settings already."""
    values = {name: value for name, value in typed.items() if name in declared()} | dict(others)
    if "max_length_generation" in typed:
        values["max_length"] = typed["max_length_generation"]
    # These values mean "not given" to that harness.
    for name, unset in (("limit", 0), ("prompt", "prompt"), ("instruction_tokens", "")):
        if values.get(name) == unset:
            del values[name]
    return values


def layers_of_settings(typed: Mapping[str, Any], values: Mapping[str, Any]) -> list[Layer]:
    """The argument layers for generating. `values` is the result of `settings_of`."""
    values = _with_loader_arguments(typed, values)
    if values.get("do_sample") is not False:
        return [Layer("argument", "", values)]
    # Scripts for that harness often keep a temperature beside `--do_sample False`, which wins.
    if ignored := [name for name in SAMPLING_SETTINGS if values.get(name)]:
        log.warning("do_sample is false, so decoding is greedy, without %s", " or ".join(ignored))
    rest = {name: value for name, value in values.items() if name != "do_sample"}
    return [Layer("argument", "", rest), Layer("argument", "", {"do_sample": False})]


def _with_loader_arguments(typed: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    loader: dict[str, Any] = {}
    if "load_in_8bit" in typed and "load_in_4bit" in typed:
        raise InputError("both --load_in_8bit and --load_in_4bit were given", "remove one")
    if "load_in_8bit" in typed:
        loader["quantization_config"] = {"load_in_8bit": True}
    if "load_in_4bit" in typed:
        loader["quantization_config"] = {"load_in_4bit": True, "bnb_4bit_compute_dtype": "float16"}
    precision = {"precision": "fp16"} if loader else {}
    if (memory := typed.get("max_memory_per_gpu")) == "auto":
        loader["device_map"] = "auto"
    elif memory:
        limits = {"device_map": "auto", "max_memory": {"0": memory, "1": memory}}
        raise InputError(
            f"--max_memory_per_gpu is {memory}, but Overt needs to know which GPUs are meant",
            f"pass --max_memory_per_gpu auto, or name them: --automodel_kwargs '{show(limits)}'",
        )
    own_kwargs = values.get("automodel_kwargs", {})
    if not loader or not isinstance(own_kwargs, dict):
        return dict(values)
    if both := sorted(loader.keys() & own_kwargs.keys()):
        raise InputError(f"both a flag and --automodel_kwargs set {both[0]}", "remove one")
    return {**precision, **values, "automodel_kwargs": own_kwargs | loader}
