"""`overt config engines`: what each engine would take from a model's files. It reads no weights."""

import argparse
import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from overt.checkpoints.model_files import open_model_files
from overt.cli.results import aligned, paragraph
from overt.config.stored import DEFAULT_FILE
from overt.models.shipping.engines import SHARED
from overt.models.shipping.files import ShippedFiles, read_shipped
from overt.models.shipping.mismatches import find_mismatches, meant_end_tokens, token_label
from overt.models.shipping.readings import EngineReading, EngineValue, is_off, read_as_each_engine
from overt.run_record import format_model
from overt.settings.layers import show

EXAMPLES = ("overt config engines ./my-model", "overt config engines Qwen/Qwen3-8B --json")

_WIDEST_VALUE = 20
_SCOPE = (
    "This holds for generate(), and for a bare chat request to a server without flags.",
    "For llama.cpp, it holds for a file that convert_hf_to_gguf.py of that version writes.",
    "On /v1/completions, SGLang takes only the end tokens, and it and vLLM stop after 16 tokens.",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="A folder or a Hub id")
    parser.add_argument("--revision", help="A branch, tag or commit on the Hub")
    parser.add_argument("--subfolder", default="", help="The folder inside the model")
    parser.add_argument("--json", action="store_true", help="Print JSON")


def run(args: argparse.Namespace) -> None:
    model = open_model_files(args.model, args.revision, args.subfolder)
    files = read_shipped(model)
    readings = read_as_each_engine(files)
    mismatches = find_mismatches(files, readings)
    if args.json:
        report = {
            "model": {"name": args.model, "commit": model.commit},
            "file": {"name": files.origin, "settings": files.stated},
            "engines": {reading.engine.key: _as_json(reading) for reading in readings},
            "differences": list(map(asdict, mismatches)),
        }
        print(json.dumps(report, indent=2))
        return
    print(format_model(args.model, model.commit), *aligned(_table(files, readings), "  "), sep="\n")
    print(f"\nDifferences (keys go into {DEFAULT_FILE})")
    for mismatch in mismatches:
        print(paragraph(f"- {mismatch.text}" + (f" Fix: {mismatch.fix}." if mismatch.fix else "")))
    print("", *_SCOPE, sep="\n")


def _as_json(reading: EngineReading) -> dict[str, Any]:
    return {
        "version": reading.engine.version,
        "strategy": reading.strategy,
        "settings": {name: asdict(value) for name, value in reading.values.items()},
        "order": reading.order,
        "end_tokens": sorted(reading.end_tokens),
    }


def _table(files: ShippedFiles, readings: Sequence[EngineReading]) -> list[list[str]]:
    rows = [
        ["", "in the file", *(reading.engine.name for reading in readings)],
        ["version", "", *(reading.engine.version for reading in readings)],
        ["decoding", "", *(reading.strategy for reading in readings)],
    ]
    for name in readings[0].values:
        stated = _short(files.stated[name]) if name in files.stated else "-"
        rows.append([name, stated, *(_cell(name, r.values[name], files) for r in readings)])
    for token_id in meant_end_tokens(files):
        stops = ("stops" if token_id in r.end_tokens else "goes on" for r in readings)
        rows.append([token_label(token_id, files), "", *stops])
    return rows


def _cell(name: str, cell: EngineValue, files: ShippedFiles) -> str:
    if cell.status == "refused":
        return "refused"
    is_idle = name != "temperature" and is_off(name, cell.value, files)
    if cell.status == "ignored":
        return "ignored" if is_idle or not cell.active else f"ignored, uses {cell.value}"
    if not cell.active:
        return "unused"
    if cell.status == "taken":
        return _short(cell.value)
    if is_idle:
        return "off" if name in SHARED else "-"
    return f"{cell.value} (default)"


def _short(value: Any) -> str:
    text = show(value)
    return text if len(text) <= _WIDEST_VALUE else f"{text[: _WIDEST_VALUE - 3]}..."
