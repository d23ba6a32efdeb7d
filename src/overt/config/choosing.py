"""Turns `generation_config=` into layers: the model's own, and those of the chosen config."""

import enum
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Final, Protocol, TypeAlias, runtime_checkable

from overt.checkpoints.architectures import require_generator
from overt.checkpoints.end_token import end_token_layer
from overt.checkpoints.model_files import ModelFiles
from overt.checkpoints.weight_formats import refuse_other_formats
from overt.config.file_format import accept, check_spelling, shipped_layer, user_layers
from overt.config.stored import DEFAULT_FILE, MODEL_CONFIG, NAME, StoredConfigs
from overt.errors import ConfigError, InputError, suggestion
from overt.files import SUFFIXES, AnyPath, read_config_file
from overt.settings.base import layers_of
from overt.settings.generation import GenerationSettings
from overt.settings.generation_rules import SPECIAL_TOKEN_SETTINGS
from overt.settings.layers import Layer
from overt.settings.transformers_keys import legacy_values, special_ids

PRESETS: dict[str, dict[str, Any]] = {
    "greedy": {"do_sample": False},
    # The defaults of bigcode-evaluation-harness.
    "bigcode": {
        "do_sample": True,
        "temperature": 0.2,
        "top_k": 0,
        "top_p": 0.95,
        "max_length": 512,
    },
}

NONE = "none"
"""How the command line spells `None`, the empty config."""


class ModelDefault(enum.Enum):
    """The type of `MODEL_DEFAULT`."""

    MODEL_DEFAULT = enum.auto()

    def __repr__(self) -> str:
        return "<the model's own>"


MODEL_DEFAULT: Final = ModelDefault.MODEL_DEFAULT
"""No config was chosen, so the model's own is used. `None` chooses an empty one."""


@runtime_checkable
class TransformersConfig(Protocol):
    """transformers' `GenerationConfig`, which is recognised without importing it."""

    def get_generation_mode(self) -> Any: ...

    def to_dict(self) -> dict[str, Any]: ...


Choice: TypeAlias = (
    ModelDefault | AnyPath | GenerationSettings | Mapping[str, Any] | TransformersConfig | None
)


def generation_layers(files: ModelFiles | None, choice: Choice = MODEL_DEFAULT) -> list[Layer]:
    """The `model` and `file` layers. `files` is None for a model that exists only on a server."""
    stored = StoredConfigs(files) if files else None
    own = _model_layers(stored) if stored else []
    if choice is MODEL_DEFAULT:
        if stored:
            check_users_default(stored)
        return [accept(layer) if layer.used else layer for layer in own]
    replaced = [part for layer in own for part in _only_special_ids(layer)]
    return replaced + chosen_layers(stored, choice)


def own_layers(stored: StoredConfigs) -> list[Layer]:
    """A model's layers: `config.json`'s special ids, its legacy keys, and the generation file."""
    config, origin = stored.model_config or {}, stored.files.origin(MODEL_CONFIG)
    ids = shipped_layer(special_ids(config), "model", origin)
    legacy = shipped_layer(legacy_values(config), "model", f"{origin}, legacy")
    if (file := stored.default) is None:
        return [ids, legacy]
    return [ids, replace(legacy, used=False), shipped_layer(file.content, "model", file.origin)]


def chosen_layers(stored: StoredConfigs | None, choice: Choice) -> list[Layer]:
    """The `file` layers of `choice`."""
    if choice is None:
        return []
    if isinstance(choice, GenerationSettings):
        return [_as_chosen(layer) for layer in layers_of(choice) if layer.used]
    if isinstance(choice, Mapping):
        return user_layers(choice, "the given mapping")
    if isinstance(choice, str):
        return _by_word(stored, choice)
    if isinstance(choice, os.PathLike):
        return _in_path(Path(choice))
    if isinstance(choice, TransformersConfig):
        origin = "the given transformers config"
        # transformers gives this attribute to the configs that it has loaded for a model.
        if hasattr(choice, "_original_object_hash"):
            check_spelling(choice.to_dict(), origin)
            return [accept(shipped_layer(choice.to_dict(), "file", origin))]
        return user_layers(choice.to_dict(), origin)
    raise ConfigError(
        f"generation_config is of type {type(choice).__name__}",
        "pass None, a name, a path, a mapping or a GenerationConfig",
    )


def named_layers(stored: StoredConfigs, name: str) -> list[Layer]:
    """The layer of the config that is stored with the model under `name`; empty if none is."""
    config = stored.named(name) if NAME.fullmatch(name) else None
    if config is None:
        return []
    if stored.files.commit is None:  # The user may be unable to correct a file on the Hub.
        check_spelling(config.content, config.origin)
    return [accept(shipped_layer(config.content, "file", config.origin))]


def unknown_name(name: str, stored: StoredConfigs | None, *, others: list[str]) -> ConfigError:
    """The error for a name that is neither stored with the model nor among `others`."""
    known = [*(stored.names() if stored else []), *others]
    guess = suggestion(name, known)
    choices = f"the names are: {', '.join(known)}" if known else "it stores none by name"
    return ConfigError(
        f"there is no generation config called {name}"
        + (f" for {stored.files.label()}" if stored else ""),
        f"did you mean {guess}? ({choices})" if guess else choices,
    )


def check_users_default(stored: StoredConfigs) -> None:
    """Refuse typos in the default config of a local folder without a model: it is the user's."""
    if stored.files.commit is None and stored.model_config is None and stored.default:
        check_spelling(stored.default.content, stored.default.origin)


def require_model(stored: StoredConfigs) -> None:
    """Refuse files that hold neither a model that generates text nor a generation config."""
    files = stored.files
    if stored.model_config is not None:
        require_generator(stored.model_config, files.label())
    elif stored.default is None and not stored.names():
        refuse_other_formats(files.label(), files.paths(), None)
        adapter = "adapter_config.json" in files.filenames()
        raise InputError(
            f"{files.label()} holds no model: it has no {MODEL_CONFIG}",
            "it is an adapter: name its base model, and pass this one as --peft_model"
            if adapter
            else f"name the folder that holds {MODEL_CONFIG}, or pass --subfolder",
        )


def _model_layers(stored: StoredConfigs) -> list[Layer]:
    require_model(stored)
    files, layers = stored.files, own_layers(stored)
    if not any("eos_token_id" in layer.values for layer in layers):
        layers += filter(None, [end_token_layer(files)])
    layers += _adapters_end_token(files, layers)
    return [layer for layer in layers if layer.values or layer.kept]


def _adapters_end_token(files: ModelFiles, own: list[Layer]) -> list[Layer]:
    """Add the end token of an adapter's tokenizer to the model's, as training may have set it."""
    layer = None if files.tokenizer_files is files else end_token_layer(files.tokenizer_files)
    if layer is None:
        return []
    named = (
        la.values["eos_token_id"] for la in own[::-1] if la.used and "eos_token_id" in la.values
    )
    ids: object = next(named, [])
    [added] = layer.values["eos_token_id"]
    if not isinstance(ids, list) or added in ids:
        return []
    origin = f"the adapter's {layer.origin}"
    return [replace(layer, origin=origin, values={"eos_token_id": [*ids, added]})]


def _only_special_ids(layer: Layer) -> list[Layer]:
    """Split a model's layer into its special token ids, which stay in use, and the unused rest."""
    ids = replace(layer.only(SPECIAL_TOKEN_SETTINGS), kept={})
    rest = replace(layer.only(set(layer.values) - set(ids.values)), used=False, kept={})
    return [part for part in (ids, rest) if part.values]


def _as_chosen(layer: Layer) -> Layer:
    """A layer of a `GenerationConfig` object, with the priority of a chosen config."""
    shipped = layer.shipped or layer.source not in ("file", "argument")
    origin = layer.origin or "the given GenerationConfig"
    return replace(layer, source="file", origin=origin, shipped=shipped)


def _by_word(stored: StoredConfigs | None, word: str) -> list[Layer]:
    """Try `word` as a preset, a file with a config's suffix, a stored name, and then any path."""
    if word.lower() == NONE:
        return []
    if word in PRESETS:
        return [Layer("file", f"preset {word}", PRESETS[word])]
    if not word.strip():
        raise ConfigError("generation_config is empty", f"for an empty config, pass {NONE}")
    if word.lstrip().startswith("{"):
        raise ConfigError(
            "generation_config takes a name or a path, not JSON",
            "put the JSON in a file, or pass each setting by itself, as in --temperature 0.2",
        )
    exists, has_suffix = os.path.lexists(word), word.lower().endswith(SUFFIXES)
    if stored and not (has_suffix and exists) and (layers := named_layers(stored, word)):
        return layers
    if exists or has_suffix or not NAME.fullmatch(word):
        return _in_path(Path(word))
    raise unknown_name(word, stored, others=[*PRESETS, NONE])


def _in_path(path: Path) -> list[Layer]:
    path = path.expanduser()
    if os.path.isdir(path):  # noqa: PTH112, as `Path.is_dir` raises for a name that is too long
        path /= DEFAULT_FILE
    return user_layers(read_config_file(path), str(path))
