"""Stands in for the files of a model that is in memory."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from overt.checkpoints.model_files import ModelFiles
from overt.files import MAX_TOKENIZER
from overt.run_record import ModelRecord

IN_MEMORY = " (in memory)"
"""Ends the name of such a model, which no later run can load by that name."""

_ORIGINS = {
    "config.json": "model.config",
    "generation_config.json": "model.generation_config",
    "tokenizer_config.json": "the given tokenizer",
}


@dataclass(frozen=True, kw_only=True)
class MemoryFiles(ModelFiles):
    """What the model and its tokenizer would save, without a folder."""

    contents: Mapping[str, dict[str, Any]] = field(repr=False, compare=False)
    tokenizer: Any = field(repr=False, compare=False)
    fingerprint: Callable[[], str] = field(repr=False, compare=False)
    """Hashes the weights as they are at the time of the call."""

    def find(self, filename: str) -> Path | None:
        return None

    def has(self, filename: str) -> bool:
        return filename in self.contents

    def read_json(self, filename: str, max_size: int = MAX_TOKENIZER) -> dict[str, Any] | None:
        return self.contents.get(filename)

    def filenames(self) -> list[str]:
        return sorted(self.contents)

    def origin(self, filename: str) -> str:
        return _ORIGINS[filename]

    def record(self) -> ModelRecord:
        return ModelRecord(name=self.name, fingerprint=self.fingerprint())
