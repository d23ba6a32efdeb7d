"""`GenerationConfig`: generation settings that load from and save to a folder or the Hub."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from overt.checkpoints.model_files import ModelFiles, is_hub_id, open_model_files
from overt.config.choosing import (
    NONE,
    PRESETS,
    chosen_layers,
    generation_layers,
    own_layers,
    unknown_name,
)
from overt.config.file_format import MARKER, accept, as_saved, saved_text, shipped_layer
from overt.config.stored import NAME, StoredConfigs, filename_of
from overt.errors import ConfigError, InputError
from overt.files import SUFFIXES, AnyPath, read_text, write_atomic
from overt.settings.base import resolve
from overt.settings.generation import GenerationSettings
from overt.settings.layers import Layer


class GenerationConfig(GenerationSettings):
    """An immutable, validated set of generation settings, under transformers' names.

    The defaults are neutral: greedy, with every filter and penalty off.

        config = GenerationConfig(temperature=0.8, top_p=0.95)
        config.do_sample                   # True: a sampling value turns sampling on
        config.override(top_p=0.9)         # a changed copy
        config.explain()["top_p"].source   # "argument"
    """

    @classmethod
    def from_pretrained(
        cls,
        repo_or_folder: str | os.PathLike[str],
        name: str | None = None,
        *,
        revision: str | None = None,
        subfolder: str = "",
        token: str | bool | None = None,
        **settings: Any,
    ) -> "GenerationConfig":
        """The config of a model on the Hub or in a folder, or the one in a JSON, TOML or YAML file.

        `name` picks one of the configs stored with the model. `settings` go on top.
        """
        config = load(repo_or_folder, name, revision, subfolder, token)
        return config.override(**settings) if settings else config

    def save_pretrained(self, folder: str | os.PathLike[str], name: str | None = None) -> Path:
        """Write `generation_config.json`, or `{name}_generation_config.json`. Returns its path."""
        return save(self, folder, name)

    def push_to_hub(
        self,
        repo_id: str,
        name: str | None = None,
        *,
        revision: str | None = None,
        subfolder: str = "",
        private: bool | None = None,
        token: str | bool | None = None,
        create_pr: bool = False,
        commit_message: str | None = None,
    ) -> str:
        """Commit the file to the Hub, in a new repository if need be. Returns the commit's URL.

        With `create_pr` it opens a pull request instead, and returns that one's URL.
        """
        to = Push(repo_id, revision, subfolder, token, private, create_pr, commit_message)
        return push(self, to, name)


def load(
    place: AnyPath, name: str | None, revision: str | None, subfolder: str, token: str | bool | None
) -> GenerationConfig:
    """See `GenerationConfig.from_pretrained`."""
    if not is_config_file(place):
        files = open_model_files(place, revision, subfolder, token)
        return resolve(GenerationConfig, _stored_layers(StoredConfigs(files), name))
    if name or revision or subfolder:
        raise ConfigError(
            f"{place} is one file, so it has no named configs, revisions or subfolders",
            "name only the file, or name its folder",
        )
    return resolve(GenerationConfig, chosen_layers(None, Path(place)))


def is_config_file(place: AnyPath) -> bool:
    """Whether `place` means a file, and not a model."""
    path = Path(place).expanduser()
    return not os.path.isdir(path) and (os.path.lexists(path) or path.suffix in SUFFIXES)  # noqa: PTH112


def _stored_layers(stored: StoredConfigs, name: str | None) -> list[Layer]:
    if name is not None:
        found = stored.named(name) if NAME.fullmatch(name) else None
        if found is None:
            raise unknown_name(name, stored, others=[])
        return [accept(shipped_layer(found.content, "file", found.origin))]
    if (default := stored.default) and MARKER in default.content:
        return [accept(shipped_layer(as_saved(default.content), "model", default.origin))]
    if default is None and stored.model_config is None and (names := stored.names()):
        raise ConfigError(
            f"{stored.files.label()} has only named generation configs",
            f"pass one of their names: {', '.join(names)}",
        )
    return generation_layers(stored.files)


def save(
    config: GenerationConfig, folder: AnyPath, name: str | None, *, overwrite: bool = True
) -> Path:
    """Write the config's file into `folder`. Returns its path."""
    path = Path(folder).expanduser()
    if is_config_file(path):
        raise InputError(
            f"{folder} names a file, but a config is saved into a folder",
            f"name a folder; the file in it will be called {filename_of(name)}",
        )
    text = _text(config, name, ModelFiles(str(path)), overwrite)
    write_atomic(path / filename_of(name), text)
    return path / filename_of(name)


@dataclass(frozen=True)
class Push:
    """Where on the Hub a config goes, and how."""

    repo_id: str
    revision: str | None = None
    subfolder: str = ""
    token: str | bool | None = field(default=None, repr=False)
    private: bool | None = None
    pull_request: bool = False
    message: str | None = None


def push(config: GenerationConfig, to: Push, name: str | None, *, overwrite: bool = True) -> str:
    """Commit the config's file. Returns the URL of the commit or the pull request."""
    from overt.checkpoints import hub

    _check_name(name)
    if not is_hub_id(to.repo_id):
        raise InputError(f"{to.repo_id} is not an id on the Hub", "write it as owner/model")
    repo_id = hub.full_id(to.repo_id, to.token)
    try:
        parent = hub.current_snapshot(repo_id, to.revision, to.token)
    except hub.UnknownModelError:
        if to.pull_request or to.revision not in (None, "main"):
            raise
        hub.create_repository(repo_id, private=to.private, token=to.token)
        parent = hub.current_snapshot(repo_id, None, to.token)
    files = ModelFiles(repo_id, parent.commit, to.subfolder.strip("/"), to.token, parent)
    return hub.commit_texts(
        parent,
        {files.inside(filename_of(name)): _text(config, name, files, overwrite)},
        to.message or f"Save {filename_of(name)}",
        revision=to.revision,
        pull_request=to.pull_request,
    )


def _text(config: GenerationConfig, name: str | None, beside: ModelFiles, overwrite: bool) -> str:
    _check_name(name)
    text = saved_text(config, own_layers(StoredConfigs(beside)), as_default=name is None)
    old = None if overwrite else beside.find(filename_of(name))
    if old and read_text(old) != text:
        raise InputError(
            f"{beside.label(filename_of(name))} exists, and holds other settings",
            "pass --overwrite to replace it, or choose a new --name",
        )
    return text


def _check_name(name: str | None) -> None:
    if name is None:
        return
    if name in PRESETS or name.lower() == NONE:
        raise InputError(f"{name} is the name of a built-in config", "choose another name")
    if not NAME.fullmatch(name) or name.lower().endswith(SUFFIXES):
        raise InputError(
            f"{name!r} cannot be the name of a config",
            "use letters, digits, _ and -, as in creative, without a folder or a suffix",
        )
