"""Reads the generation configs that are stored with a model, without checking their keys."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from overt.checkpoints.model_files import ModelFiles
from overt.errors import ConfigError, InputError
from overt.files import MAX_CONFIG, MAX_TEXT

MODEL_CONFIG = "config.json"
DEFAULT_FILE = "generation_config.json"
DEFAULT_FILES = (DEFAULT_FILE, "generate_config.json")
"""The first that exists holds the model's own settings."""

TEMPLATE_KWARGS = "chat_template_kwargs"
"""The one setting of a chosen config that is no generation setting. A model's own config cannot
set it, since no engine would read it there."""

NAME = re.compile(r"\w[\w.-]{0,99}")
_NAMED_SUFFIX = f"_{DEFAULT_FILE}"


def filename_of(name: str | None) -> str:
    """The file of the config called `name`, or of the model's default one."""
    return DEFAULT_FILE if name is None else name + _NAMED_SUFFIX


@dataclass(frozen=True)
class StoredConfig:
    """The keys and values of one config, and the file that holds them."""

    origin: str
    content: dict[str, Any]


@dataclass(frozen=True)
class StoredConfigs:
    """Reads each of the model's files once, when it is first needed."""

    files: ModelFiles

    @cached_property
    def model_config(self) -> dict[str, Any] | None:
        return self._read(MODEL_CONFIG, MAX_TEXT)

    @cached_property
    def default(self) -> StoredConfig | None:
        return next(filter(None, map(self.in_file, DEFAULT_FILES)), None)

    def named(self, name: str) -> StoredConfig | None:
        """A file of that name, or else an entry of the legacy `task_specific_params`."""
        if in_file := self.in_file(name if name.endswith(".json") else filename_of(name)):
            return in_file
        if name in self._task_params:
            origin = f"{MODEL_CONFIG}, legacy task_specific_params.{name}"
            return StoredConfig(origin, self._task_params[name])
        return None

    def names(self) -> list[str]:
        files = (name for name in self.files.filenames() if name.endswith(_NAMED_SUFFIX))
        return sorted({*(name.removesuffix(_NAMED_SUFFIX) for name in files), *self._task_params})

    def in_file(self, filename: str) -> StoredConfig | None:
        content = self._read(filename, MAX_CONFIG)
        return None if content is None else StoredConfig(self.files.origin(filename), content)

    @property
    def _task_params(self) -> dict[str, dict[str, Any]]:
        entries = (self.model_config or {}).get("task_specific_params")
        if not isinstance(entries, dict):
            return {}
        return {name: entry for name, entry in entries.items() if isinstance(entry, dict)}

    def _read(self, filename: str, max_size: int) -> dict[str, Any] | None:
        # Outside the `try`, so that an error from the Hub is not reported as a broken config.
        if not self.files.has(filename):
            return None
        try:
            return self.files.read_json(filename, max_size)
        except InputError as error:
            raise ConfigError(error.message, error.hint) from None
