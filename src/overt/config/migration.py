"""Move the legacy generation keys of `config.json` into `generation_config.json`."""

import difflib
import json
import logging
import re
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from overt.checkpoints.architectures import require_generator
from overt.checkpoints.model_files import ModelFiles
from overt.config.choosing import own_layers
from overt.config.file_format import neutral
from overt.config.stored import DEFAULT_FILE, MODEL_CONFIG, StoredConfigs
from overt.errors import ConfigError, InputError
from overt.files import read_text, write_atomic
from overt.settings.base import resolve
from overt.settings.generation import GenerationSettings
from overt.settings.layers import show
from overt.settings.transformers_keys import (
    INERT_KEYS,
    SETTINGS,
    UNSUPPORTED_KEYS,
    legacy_values,
    special_ids,
    without_legacy_keys,
)

logger = logging.getLogger("overt.config")

_TITLE = "Move generation settings from config.json to generation_config.json"
_DESCRIPTION = (
    "Generation settings in `config.json` are deprecated in transformers. This moves them, and "
    "the model generates with the same settings as before. Made with `overt config migrate`."
)
# Early versions of transformers wrote their own defaults into config.json.
_TRANSFORMERS_DEFAULTS = {"max_length": 20, "top_k": 50}


@dataclass(frozen=True)
class Migration:
    """The changes that one model needs. Get one from `plan_migration`."""

    files: ModelFiles
    texts: dict[str, str]
    """The new content of each file that changes, `config.json` last. Empty if none does."""

    def diff(self) -> str:
        lines: list[str] = []
        for filename, text in self.texts.items():
            old, label = self.files.find(filename), self.files.label(filename)
            before = read_text(old).splitlines() if old else []
            labels = label if old else "/dev/null", label
            lines += difflib.unified_diff(before, text.splitlines(), *labels, lineterm="")
        return "".join(line + "\n" for line in lines)

    def write(self) -> None:
        """Write the files, in an order that leaves the settings unchanged after each one."""
        written = []
        try:
            for filename, text in self.texts.items():
                written.append(Path(self.files.label(filename)))
                write_atomic(written[-1], text)
        except Exception:
            # Only a new file comes before config.json, so removing it restores the folder.
            for path in written[:-1]:
                with suppress(OSError):
                    path.unlink()
            raise

    def open_pull_request(self, revision: str | None) -> tuple[str, bool]:
        """Open a pull request unless it is open already. Returns its URL, and whether it is new."""
        from overt.checkpoints import hub

        assert self.files.snapshot
        title = f"{_TITLE} in {self.files.subfolder}" if self.files.subfolder else _TITLE
        if waiting := hub.find_pull_request(self.files.snapshot, title):
            return waiting, False
        texts = {self.files.inside(filename): text for filename, text in self.texts.items()}
        url = hub.commit_texts(
            self.files.snapshot,
            texts,
            title,
            revision=revision,
            pull_request=True,
            description=_DESCRIPTION,
        )
        return url, True


def plan_migration(files: ModelFiles) -> Migration:
    """Work out the new files. Raises if the two disagree, or if a setting would change."""
    stored = StoredConfigs(files)
    path, model_config = files.find(MODEL_CONFIG), stored.model_config
    if path is None or model_config is None:
        raise InputError(f"{files.label()} has no {MODEL_CONFIG}", "name a model's folder or id")
    require_generator(model_config, files.label())
    cleaned = without_legacy_keys(model_config)
    if cleaned == model_config:
        return Migration(files, {})
    if stored.default:
        _refuse_disagreement(stored)
    if "auto_map" in model_config:
        logger.warning("%s has its own code, which must not read the keys that move", files.label())
    texts = {}
    if files.find(DEFAULT_FILE) is None:
        texts[DEFAULT_FILE] = json.dumps(_new_file(stored), indent=2) + "\n"
    texts[MODEL_CONFIG] = _in_style_of(path, cleaned)
    _check_same_settings(stored, texts)
    return Migration(files, texts)


def _new_file(stored: StoredConfigs) -> dict[str, Any]:
    """The new `generation_config.json`.

    The special ids and `use_cache` are copied in, because transformers stops reading them from
    `config.json` once this file exists.
    """
    config = stored.model_config or {}
    own = stored.default.content if stored.default else legacy_values(config)
    content = special_ids(config) | own
    if config.get("use_cache") is False:
        content.setdefault("use_cache", False)
    return dict(sorted(content.items()))


def _in_style_of(path: Path, content: dict[str, Any]) -> str:
    """`content` with the file's own indentation, escapes and line ends, for a small diff."""
    old = read_text(path)
    indent = re.search(r'\n([ \t]*)"', old)
    text = json.dumps(content, indent=indent[1] if indent else None, ensure_ascii=old.isascii())
    text += "\n" if old.endswith("\n") else ""
    return text.replace("\n", "\r\n") if b"\r" in path.read_bytes() else text


def _refuse_disagreement(stored: StoredConfigs) -> None:
    _, legacy, file = own_layers(stored)
    current = {**file.values, **file.kept}
    clashes = [
        f"  {key}: {show(value)} in {MODEL_CONFIG}, "
        f"{show(current[key]) if key in current else 'not set'} in {file.origin}"
        for key, value in {**legacy.values, **legacy.kept}.items()
        if not (value == current[key] if key in current else _equals_unset(key, value))
    ]
    if clashes:
        raise ConfigError(
            "\n".join([f"the two files of {stored.files.label()} disagree", *clashes]),
            f"only {file.origin} is in force: put the values that you want there, "
            f"and delete these keys from {MODEL_CONFIG}",
        )


def _equals_unset(key: str, value: Any) -> bool:
    """Whether `value` is what an unset `key` means."""
    if key in SETTINGS:
        return value in (neutral(key), _TRANSFORMERS_DEFAULTS.get(key), [])
    return key in INERT_KEYS or value == UNSUPPORTED_KEYS[key][1]


def _check_same_settings(stored: StoredConfigs, texts: dict[str, str]) -> None:
    """Load the new files from a temporary folder, and raise if any setting differs."""
    with tempfile.TemporaryDirectory() as folder:
        if current := stored.files.find(DEFAULT_FILE):
            write_atomic(Path(folder, DEFAULT_FILE), read_text(current))
        for filename, text in texts.items():
            write_atomic(Path(folder, filename), text)
        before, after = _in_force(stored), _in_force(StoredConfigs(ModelFiles(folder)))
    if changed := [name for name in before | after if before.get(name) != after.get(name)]:
        raise ConfigError(
            f"moving the keys of {stored.files.label()} would change {', '.join(changed)}",
            "move them by hand",
        )


def _in_force(stored: StoredConfigs) -> dict[str, Any]:
    layers = own_layers(stored)
    kept = {key: value for layer in layers if layer.used for key, value in layer.kept.items()}
    unsupported = {key: kept[key] for key in UNSUPPORTED_KEYS if key in kept}
    return vars(resolve(GenerationSettings, layers)) | unsupported
