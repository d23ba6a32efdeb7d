"""Reads what the headers of a model's weights say: their type, and whether they are whole."""

import json
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from overt.checkpoints.model_files import ModelFiles
from overt.errors import InputError, some_of
from overt.files import MAX_TEXT
from overt.settings.layers import Entry
from overt.settings.loading import precision_named

_FIX = "wait until that checkpoint is saved, copy it again, or take it out of the grid"
_SINGLE = "model.safetensors"
_DAMAGED = (OSError, ValueError, LookupError, TypeError, AttributeError)
_FLOATS = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}


def named_precision(config: Mapping[str, Any]) -> str | None:
    """The type of the weights, if `config` names it."""
    for part in (config, config.get("text_config") or {}):
        if named := precision_named(part.get("dtype") or part.get("torch_dtype")):
            return named
    return None


def _own_precision(files: ModelFiles, config: Mapping[str, Any]) -> str | None:
    """The type that `config` names, or else that of most of the weights in the first file."""
    if named := named_precision(config):
        return named
    sizes = Counter[str]()
    if path := files.find(_shards(files)[0]):
        with suppress(*_DAMAGED):  # Loading the weights reports that.
            for tensor in _header(path)[1].values():
                start, end = tensor["data_offsets"]
                sizes[tensor["dtype"]] += end - start
    return next((_FLOATS[kind] for kind, _ in sizes.most_common() if kind in _FLOATS), None)


def require_whole_weights(files: ModelFiles) -> None:
    """Refuse a folder whose saving or copying has not ended. Weights on the Hub are not checked."""
    if files.commit:
        return
    present = files.filenames()
    if not any(name.endswith((".safetensors", ".bin")) for name in present):
        raise InputError(f"{files.label()} holds no weights", _FIX)
    shards = _shards(files)
    if missing := [name for name in shards if name != _SINGLE and not files.has(name)]:
        raise InputError(f"{files.label()} lacks {some_of(missing)}", _FIX)
    for name in shards:
        if (path := files.find(name)) and not _is_whole(path):
            raise InputError(f"{files.label(name)} is cut short or damaged", _FIX)


def _shards(files: ModelFiles) -> list[str]:
    """transformers reads the index only if the weights are not in one file."""
    listed = None if _SINGLE in files.filenames() else files.read_json(f"{_SINGLE}.index.json")
    return sorted(set((listed or {}).get("weight_map", {}).values())) or [_SINGLE]


def _header(path: Path) -> tuple[int, dict[str, Any]]:
    """Where the data begins, and the tensors. Read here, as a driver may lack safetensors."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(min(length, MAX_TEXT)))
    return 8 + length, {name: tensor for name, tensor in header.items() if name != "__metadata__"}


def _is_whole(path: Path) -> bool:
    """Whether its size is what its header says."""
    try:
        start, tensors = _header(path)
        end = max((tensor["data_offsets"][1] for tensor in tensors.values()), default=0)
        return bool(path.stat().st_size == start + end)
    except _DAMAGED:
        return False


def chosen_precision(
    entry: Entry, files: ModelFiles, config: Mapping[str, Any], *, on_cpu: bool
) -> Entry:
    """The setting `precision`, with the type that `auto` or no value stands for."""
    if entry.value is None and on_cpu:
        return replace(entry, value="float32", note="")
    if entry.value not in (None, "auto"):
        return entry
    own = _own_precision(files, config)
    note = "auto: the checkpoint's own" if own else "auto: the checkpoint names none"
    return replace(entry, value=own or "float32", note=note)
