"""`KerasBackend`: a Hugging Face checkpoint on JAX or TensorFlow."""

import importlib.metadata
import sys
import threading
from collections import deque
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from overt.backends.engine.arrays import Arrays
from overt.backends.engine.decoder import Decoder
from overt.backends.engine.tokenizer import Tokenizer
from overt.backends.engine.transformers_calls import is_out_of_memory, reading, summary
from overt.backends.interface import Description, Job, Rendered, Session
from overt.backends.keras import lockstep
from overt.backends.keras.checkpoint import read_config, staged
from overt.backends.keras.frameworks import find_device, start_transformers
from overt.backends.sessions import Computation, local_session
from overt.checkpoints.model_files import ModelFiles
from overt.checkpoints.weight_files import chosen_precision
from overt.errors import MachineError
from overt.records import Prompt, Request, Tools
from overt.settings.batching import BATCH_INVARIANT, by_precision
from overt.settings.generation import GenerationSettings
from overt.settings.groups import DecodeSettings
from overt.settings.layers import Entry
from overt.settings.loading import LoadSettings

if TYPE_CHECKING:
    from overt.backends.keras.network import Network

_ROWS_ON_ACCELERATOR = 16
_LIBRARIES = ("keras", "keras-hub", "transformers", "tokenizers")


class KerasBackend:
    """KerasHub computes the logits. The engine does the rest, as it does for PyTorch."""

    def __init__(self, files: ModelFiles, settings: LoadSettings) -> None:
        start_transformers()
        self._files = files
        self._settings = settings
        self._config = read_config(files, settings)
        self._tokenizer = Tokenizer(files, settings, self._config)
        self._network: Network | None = None
        self._loading = threading.Lock()

    def load(self) -> None:
        self._loaded()

    def describe(self, config: GenerationSettings, decoding: DecodeSettings) -> Description:
        asked = {**self._settings.explain(), **decoding.explain()}
        settled = {
            "device": "cpu" if self._device == "cpu:0" else self._device,
            "modeltype": "causal",
            "batch_size": self._most_rows(decoding),
        }
        entries = {
            name: replace(asked[name], value=value, note=f"chosen for {self._settings.backend}")
            for name, value in settled.items()
            if asked[name].value in ("auto", None)
        }
        entries["precision"] = self._precision
        entries[BATCH_INVARIANT] = by_precision(self._precision.value)
        framework = self._settings.backend
        libraries = {name: importlib.metadata.version(name) for name in _LIBRARIES}
        libraries[framework] = sys.modules[framework].__version__
        return Description({**entries, **self._tokenizer.describe(config, decoding)}, libraries)

    def render(
        self,
        prompt: Prompt,
        config: GenerationSettings,
        decoding: DecodeSettings,
        tools: Tools | None = None,
    ) -> Rendered:
        return self._tokenizer.encode(prompt, config, decoding, tools).rendered()

    def session(self, job: Job) -> AbstractContextManager[Session]:
        return local_session(partial(self._compute, job))

    def _compute(self, job: Job, waiting: deque[Request]) -> Computation:
        decoder, rows = Decoder(job, self._tokenizer, Arrays()), self._most_rows(job.decoding)
        try:
            yield from lockstep.decode(self._loaded(), decoder, job, waiting, rows)
        except Exception as error:
            if is_out_of_memory(error) or type(error).__name__ == "ResourceExhaustedError":
                raise MachineError(
                    f"{self._device} ran out of memory: {summary(error)}",
                    "pass a smaller --batch_size, or --precision bfloat16",
                ) from error
            raise

    def close(self) -> None:
        self._network = None

    def _loaded(self) -> "Network":
        with self._loading:
            if self._network is None:
                self._network = self._read_weights()
            return self._network

    def _read_weights(self) -> "Network":
        device = self._device  # Starts Keras on this framework, which the import relies on.
        from overt.backends.keras.network import Network

        what = f"the weights of {self._files.label()}"
        with (
            staged(self._files, self._config) as folder,
            reading(what, "check the model's files, or pass --backend torch"),
        ):
            return Network(folder, self._config, self._precision.value, device)

    @cached_property
    def _device(self) -> str:
        return find_device(self._settings.backend, self._settings.device)

    @cached_property
    def _precision(self) -> Entry:
        asked, on_cpu = self._settings.explain()["precision"], self._device.startswith("cpu")
        return chosen_precision(asked, self._files, self._config, on_cpu=on_cpu)

    def _most_rows(self, decoding: DecodeSettings) -> int:
        # On a CPU a step takes time in proportion to its rows, so a batch gains nothing.
        on_cpu = self._device.startswith("cpu")
        return decoding.batch_size or (1 if on_cpu else _ROWS_ON_ACCELERATOR)
