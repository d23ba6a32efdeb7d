"""`GenerationConfig`: generation settings that load from and save to a folder or the Hub."""

import json
import logging
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic_core import InitErrorDetails, PydanticCustomError, ValidationError

from overt.checkpoints.model_files import ModelFiles, is_hub_id, open_model_files
from overt.config.choosing import (
    NONE,
    PRESETS,
    check_users_default,
    chosen_layers,
    generation_layers,
    named_layers,
    own_layers,
    unknown_name,
)
from overt.config.export import transformers_arguments, vllm_arguments
from overt.config.file_format import MARKER, accept, saved_text, shipped_layer, without_model_ids
from overt.config.stored import NAME, TEMPLATE_KWARGS, StoredConfigs, filename_of
from overt.errors import ConfigError, InputError, require_extra
from overt.files import SUFFIXES, AnyPath, read_text, write_atomic
from overt.settings.base import declarations, resolve
from overt.settings.generation import GenerationSettings
from overt.settings.groups import DecodeSettings
from overt.settings.layers import Layer, show

logger = logging.getLogger("overt.config")


class GenerationConfig(GenerationSettings):
    """An immutable, validated set of generation settings, under transformers' names.

    The defaults are neutral: greedy, with every filter and penalty off.

        config = GenerationConfig(temperature=0.8, top_p=0.95)
        config.do_sample                   # True: a sampling value turns sampling on
        config.override(top_p=0.9)         # a changed copy
        config.explain()["top_p"].source   # "argument"

    Args:
        **values: Generation settings, such as `max_new_tokens`, `stop_strings`, `temperature`,
            `top_p` or `num_beams`. docs/settings-reference.md lists them all. It also takes
            `chat_template_kwargs`, so that a named config can switch reasoning on or off.
    """

    chat_template_kwargs: dict[str, Any] = DecodeSettings.model_fields[TEMPLATE_KWARGS]  # type: ignore[assignment]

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
        """Load a model's generation config, or a config file.

        Args:
            repo_or_folder: A Hub id, a folder, or a JSON, TOML or YAML file.
            name: One of the named configs stored with the model, instead of its default one.
            revision: A branch, tag or commit on the Hub.
            subfolder: The folder inside the repository that holds the model.
            token: A Hub token. By default, the one from `HF_TOKEN` or `hf auth login`.
            **settings: Generation settings that override the loaded ones.
        """
        if not is_config_file(repo_or_folder):
            files = open_model_files(repo_or_folder, revision, subfolder, token)
            layers = _stored_layers(StoredConfigs(files), name)
        elif name or revision or subfolder:
            raise ConfigError(
                f"{repo_or_folder} is one file, so it has no named configs, revisions or "
                "subfolders",
                "name only the file, or name its folder",
            )
        else:
            layers = chosen_layers(None, Path(repo_or_folder))
        config = resolve(GenerationConfig, layers)
        return config.override(**settings) if settings else config

    def save_pretrained(self, folder: str | os.PathLike[str], name: str | None = None) -> Path:
        """Write the config as a JSON file that transformers reads too, and return its path.

        Args:
            folder: Where to write it. The folder is created if it is missing.
            name: Write `{name}_generation_config.json` instead of `generation_config.json`.
        """
        return save(self, folder, name)

    def to_transformers(self) -> Any:
        """Return a `transformers.GenerationConfig` that inherits no setting from a model.

        Special token ids that this config does not name stay the model's, as in Overt. A setting
        that transformers lacks, such as `presence_penalty`, raises a `ConfigError`.
        """
        arguments = transformers_arguments(self)
        _warn_left_out(self, "transformers' config", "pass it to apply_chat_template")
        require_extra("torch", "transformers")
        from overt.config.complete_config import CompleteConfig

        return CompleteConfig(**arguments)  # type: ignore[no-untyped-call]

    def to_vllm(self) -> dict[str, Any]:
        """Return the arguments for `vllm.SamplingParams`.

        Every value is stated, so none comes from the model's own config. A setting that vLLM
        lacks, such as `typical_p`, raises a `ConfigError`. vLLM's server takes the same fields,
        but at most four strings in `stop`.
        """
        _warn_left_out(self, "vLLM's SamplingParams", "pass it to LLM.chat, or in the request")
        return vllm_arguments(self)

    def __setattr__(self, name: str, value: Any) -> None:
        """Refuse as pydantic does, but name the way that works."""
        fix = f"a GenerationConfig never changes; pass {name} to generate, or call override"
        error = InitErrorDetails(
            type=PydanticCustomError("frozen_instance", "{fix}", {"fix": fix}),
            loc=(name,),
            input=value,
        )
        raise ValidationError.from_exception_data(type(self).__name__, [error])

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
        """Upload the config to the Hub, and return the URL of the commit or pull request.

        Args:
            repo_id: The repository, as `owner/model`. It is created if it is missing.
            name: Write `{name}_generation_config.json` instead of `generation_config.json`.
            revision: The branch to commit to.
            subfolder: The folder inside the repository.
            private: Whether a newly created repository is private.
            token: A Hub token. By default, the one from `HF_TOKEN` or `hf auth login`.
            create_pr: Open a pull request instead of committing.
            commit_message: By default, "Save" and the file's name.
        """
        to = Push(repo_id, revision, subfolder, token, private, create_pr, commit_message)
        return push(self, to, name)


def _warn_left_out(config: GenerationConfig, target: str, fix: str) -> None:
    if config.chat_template_kwargs:
        logger.warning("%s has no place in %s, so it is left out; %s", TEMPLATE_KWARGS, target, fix)


def is_config_file(place: AnyPath) -> bool:
    """Whether `place` means a file, and not a model."""
    path = Path(place).expanduser()
    return not os.path.isdir(path) and (os.path.lexists(path) or path.suffix in SUFFIXES)  # noqa: PTH112


def _stored_layers(stored: StoredConfigs, name: str | None) -> list[Layer]:
    if name is not None:
        if layers := named_layers(stored, name):
            return layers
        raise unknown_name(name, stored, others=[])
    if (default := stored.default) and MARKER in default.content:
        check_users_default(stored)
        return [accept(shipped_layer(without_model_ids(default.content), "model", default.origin))]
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
    """The destination and options of an upload to the Hub."""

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
        if to.private:
            logger.warning("%s exists already, so private does not change who can see it", repo_id)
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
    if name is None:
        _warn_left_out(config, "a model's own config", "save the config under a name")
    text = saved_text(config, own_layers(StoredConfigs(beside)), as_default=name is None)
    old = None if overwrite else beside.find(filename_of(name))
    if old and read_text(old) != text:
        raise InputError(
            f"{beside.label(filename_of(name))} exists, and holds other settings",
            "pass --overwrite to replace it, or choose a new --name",
        )
    _announce(json.loads(text), StoredConfigs(beside), filename_of(name))
    return text


def _announce(content: dict[str, Any], beside: StoredConfigs, filename: str) -> None:
    """Say what the file will hold, and what the file that it replaces loses."""
    written = {key: value for key, value in content.items() if key != MARKER}
    logger.info("Writing %s: %s", filename, _listed(written))
    with suppress(ConfigError):  # A damaged file has no settings to lose.
        old = beside.in_file(filename)
        before = old.content if old else {}
        settings = declarations(GenerationConfig)
        if lost := {k: v for k, v in before.items() if k in settings and written.get(k) != v}:
            logger.info("That drops from the earlier file: %s", _listed(lost))


def _listed(values: dict[str, Any]) -> str:
    return ", ".join(f"{key}={show(value)}" for key, value in values.items())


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
