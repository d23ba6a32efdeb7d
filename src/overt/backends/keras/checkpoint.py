"""A model's files: its checked config, and the local folder that KerasHub reads."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from overt.backends.engine.transformers_calls import location, reading
from overt.backends.keras.architectures import ARCHITECTURES, ModelConfig, check_assumptions
from overt.checkpoints.model_files import ModelFiles
from overt.errors import InputError
from overt.settings.layers import show
from overt.settings.loading import LoadSettings

_WEIGHTS = "model.safetensors"
_INDEX = "model.safetensors.index.json"


def read_config(files: ModelFiles, settings: LoadSettings) -> ModelConfig:
    """The model's config, if KerasHub can compute that model."""
    stored = files.read_json("config.json") or {}
    model_type = stored.get("model_type")
    if not isinstance(model_type, str) or model_type not in ARCHITECTURES:
        raise InputError(
            f"{files.label()} has model_type {show(model_type)}, "
            f"but JAX and TensorFlow run only {', '.join(ARCHITECTURES)}",
            "pass --backend torch",
        )
    if settings.trust_remote_code and "AutoModelForCausalLM" in (stored.get("auto_map") or {}):
        raise InputError(
            f"the code that comes with {files.label()} is for PyTorch",
            "pass --backend torch, or drop --trust_remote_code to run the standard architecture",
        )
    with reading(files.label("config.json"), "check that file"):
        from transformers import AutoConfig

        config: ModelConfig = AutoConfig.from_pretrained(
            files.name, **location(files, settings)
        ).to_dict()
    check_assumptions(files.label(), config)
    return config


@contextmanager
def staged(files: ModelFiles, config: ModelConfig) -> Iterator[Path]:
    """A temporary folder with `config` and links to the weights.

    KerasHub's own `hf://` addresses cannot name a commit, a subfolder or a token.
    """
    with tempfile.TemporaryDirectory(prefix="overt-keras-") as temporary:
        folder = Path(temporary)
        (folder / "config.json").write_text(json.dumps(_converter_config(config)))
        for name in _weight_files(files):
            path = files.find(name) if Path(name).name == name else None
            if path is None:
                raise InputError(
                    f"{files.label(_INDEX)} lists {name}, which is not beside it",
                    "download the model again",
                )
            (folder / name).symlink_to(path.resolve())
        yield folder


def _converter_config(config: ModelConfig) -> ModelConfig:
    """`config` as KerasHub's converters read it."""
    model_type = config["model_type"]
    written = {**config, "model_type": ARCHITECTURES[model_type].convert_as or model_type}
    rope = config.get("rope_parameters") or {}
    # Llama's converter knows the scaling only under the name that transformers 4 gave it.
    written["rope_scaling"] = rope if rope.get("rope_type") == "llama3" else None
    return written


def _weight_files(files: ModelFiles) -> list[str]:
    if files.find(_WEIGHTS):
        return [_WEIGHTS]
    if index := files.read_json(_INDEX):
        return [_INDEX, *sorted(set(index.get("weight_map", {}).values()))]
    raise InputError(
        f"{files.label()} has no {_WEIGHTS}, and KerasHub reads no other kind of weights",
        "save the model again with save_pretrained, or pass --backend torch",
    )
