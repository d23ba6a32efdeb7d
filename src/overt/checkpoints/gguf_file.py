"""A GGUF file as a model's files: its metadata stands for the configs that it was made from."""

import os
import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO

from overt.checkpoints.fingerprint import fingerprint_of
from overt.checkpoints.model_files import ModelFiles
from overt.checkpoints.weight_formats import starts_as_gguf
from overt.errors import InputError
from overt.files import MAX_TEXT, MAX_TOKENIZER
from overt.run_record import ModelRecord

_STRING, _ARRAY = 8, 9
_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_SHARD = re.compile(r"(.*)-00001-of-(\d{5})\.gguf")
_SAMPLING = "general.sampling."
_RENAMED = {"temp": "temperature", "penalty_repeat": "repetition_penalty"}


@dataclass(frozen=True, kw_only=True)
class GgufFile(ModelFiles):
    """`name` is the path of the file, or of the first of its shards."""

    contents: Mapping[str, dict[str, Any]] = field(repr=False, compare=False)

    def with_adapter(self, name: str | None) -> ModelFiles:
        return self if name is None or self.adapter else replace(self, adapter=open_gguf(name))

    def find(self, filename: str) -> Path | None:
        return None

    def has(self, filename: str) -> bool:
        return filename in self.contents

    def read_json(self, filename: str, max_size: int = MAX_TOKENIZER) -> dict[str, Any] | None:
        return self.contents.get(filename)

    def filenames(self) -> list[str]:
        return sorted(self.contents)

    def origin(self, filename: str) -> str:
        return "the GGUF metadata"

    def record(self) -> ModelRecord:
        shards = [Path(self.name)]
        if split := _SHARD.fullmatch(self.name):
            numbers = range(1, int(split[2]) + 1)
            shards = [Path(f"{split[1]}-{n:05}-of-{split[2]}.gguf") for n in numbers]
        return ModelRecord(name=self.name, fingerprint=fingerprint_of(shards))


def open_gguf(name: str) -> GgufFile:
    """Read the file's metadata, and none of its weights."""
    path = Path(name).expanduser()
    if not starts_as_gguf(path):
        raise no_gguf_error(name)
    try:
        with path.open("rb") as file:
            metadata = _metadata(file)
    except (struct.error, KeyError, ValueError, OSError, RecursionError):
        raise InputError(f"{name} is cut short or damaged", "download or copy it again") from None
    architecture = metadata.get("general.architecture")
    contents = {
        "config.json": {"max_position_embeddings": metadata.get(f"{architecture}.context_length")},
        "tokenizer_config.json": {"chat_template": metadata.get("tokenizer.chat_template")},
        "generation_config.json": _generation_config(metadata),
    }
    # A link keeps its name, as the server finds the other shards by it.
    return GgufFile(str(path.parent.resolve() / path.name), contents=contents)


def no_gguf_error(name: str) -> InputError:
    return InputError(
        f"llama.cpp loads only GGUF files, and {name} is none"
        if os.path.lexists(Path(name).expanduser())
        else f"there is no GGUF file {name}",
        "name a .gguf file; `hf download REPOSITORY FILE` fetches one and prints its path. "
        "For a server that is already running, pass --base_url",
    )


def _generation_config(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """GGUF has no switch for sampling: llama.cpp samples unless the temperature is 0."""
    values = {k.removeprefix(_SAMPLING): v for k, v in metadata.items() if k.startswith(_SAMPLING)}
    config = {
        _RENAMED.get(key, key): float(f"{value:.6g}") if isinstance(value, float) else value
        for key, value in values.items()
    }
    samples = config.keys() & {"temperature", "top_k", "top_p", "min_p"}
    return config | ({"do_sample": config.get("temperature") != 0} if samples else {})


def _metadata(file: BinaryIO) -> dict[str, Any]:
    *_, count = struct.unpack("<4sIQQ", file.read(24))
    return {_value(file, _STRING): _value(file, _number(file, "I")) for _ in range(count)}


def _value(file: BinaryIO, kind: int) -> Any:
    """Read a number or a text. An array, such as the vocabulary, is skipped."""
    if kind == _STRING:
        if (length := _number(file, "Q")) > MAX_TEXT:
            raise ValueError(length)
        return file.read(length).decode(errors="replace")
    if kind != _ARRAY:
        return _number(file, _NUMBERS[kind])
    item_kind, count = _number(file, "I"), _number(file, "Q")
    if item_kind in _NUMBERS:
        file.seek(count * struct.calcsize(f"<{_NUMBERS[item_kind]}"), os.SEEK_CUR)
    else:
        for _ in range(count):
            _value(file, item_kind)
    return None


def _number(file: BinaryIO, code: str) -> Any:
    return struct.unpack(f"<{code}", file.read(struct.calcsize(f"<{code}")))[0]
