"""Scripted checkpoints for a sweep, and its table."""

import csv
import io
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from tests.support.scripted import ScriptedBackend, write_model


class Models:
    """Opens a scripted backend for each model, and notes which hold their weights."""

    def __init__(self):
        self.loaded, self.held, self.made, self.faults = [], set(), [], {}

    def open(self, name, *_):
        backend, name = ScriptedBackend(), Path(name).name
        backend.made = self.made
        if name in self.faults:
            backend.fail_after, backend.failure = 1, self.faults[name]

        def load():
            if backend not in self.held:
                assert not self.held, "two models are in memory"
                self.held.add(backend)
                self.loaded.append(name)

        backend.load, backend.close = load, lambda: self.held.discard(backend)
        return backend


def checkpoint(path):
    path.mkdir(parents=True)
    save_file({"w": np.ones(99)}, write_model(path) / "model.safetensors", {"format": "pt"})
    return path


def table(overt_cli, *paths):
    return list(csv.DictReader(io.StringIO(overt_cli("table", *paths, "--format", "csv").out)))
