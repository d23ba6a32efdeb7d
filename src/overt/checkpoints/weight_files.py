"""Finds missing and half-written weights in a folder, without loading them."""

import json
from pathlib import Path

from overt.checkpoints.model_files import ModelFiles
from overt.errors import InputError, some_of
from overt.files import MAX_TEXT

_FIX = "wait until that checkpoint is saved, copy it again, or take it out of the grid"


def require_whole_weights(files: ModelFiles) -> None:
    """Refuse a folder whose saving or copying has not ended. Weights on the Hub are not checked."""
    if files.commit:
        return
    present = files.filenames()
    if not any(name.endswith((".safetensors", ".bin")) for name in present):
        raise InputError(f"{files.label()} holds no weights", _FIX)
    # transformers reads the index only if the weights are not in one file.
    index = None if files.has("model.safetensors") else "model.safetensors.index.json"
    listed = (index and files.read_json(index)) or {}
    shards = sorted(set(listed.get("weight_map", {}).values()))
    if missing := [name for name in shards if not files.has(name)]:
        raise InputError(f"{files.label()} lacks {some_of(missing)}", _FIX)
    for name in shards or ["model.safetensors"]:
        if (path := files.find(name)) and not _is_whole(path):
            raise InputError(f"{files.label(name)} is cut short or damaged", _FIX)


def _is_whole(path: Path) -> bool:
    """Whether its size is what its header says. Read here, as a driver may lack safetensors."""
    try:
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(min(length, MAX_TEXT)))
        ends = (each["data_offsets"][1] for name, each in header.items() if name != "__metadata__")
        return bool(path.stat().st_size == 8 + length + max(ends, default=0))
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return False
