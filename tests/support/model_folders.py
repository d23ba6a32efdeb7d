"""Model folders that hold only config files, and the settings that they resolve to."""

import json

from overt.checkpoints.model_files import open_model_files
from overt.config.choosing import MODEL_DEFAULT, generation_layers
from overt.config.generation_config import GenerationConfig
from overt.settings.base import resolve
from overt.settings.layers import Layer

GPT2 = {"architectures": ["GPT2LMHeadModel"], "model_type": "gpt2"}


def model_folder(path, config=(), **files):
    """A GPT-2 with more keys in `config`, and a file `name.json` for each keyword."""
    path.mkdir(parents=True, exist_ok=True)
    for name, content in {"config": GPT2 | dict(config), **files}.items():
        text = content if isinstance(content, str) else json.dumps(content, indent=2) + "\n"
        (path / f"{name}.json").write_text(text)
    return path


def settings_of(model, choice=MODEL_DEFAULT, **arguments):
    """What a user gets who loads `model` with `generation_config=choice`."""
    layers = generation_layers(open_model_files(model) if model else None, choice)
    return resolve(GenerationConfig, [*layers, Layer("argument", "", arguments)])


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
