"""`TorchBackend`: a transformers model on a CPU or an accelerator."""

import gc
import logging
import threading
from collections.abc import Generator
from importlib.metadata import version
from typing import Any

import torch

from overt.backends.engine.decoder import Decoder
from overt.backends.engine.loop import decode
from overt.backends.engine.tokenizer import Tokenizer
from overt.backends.engine.transformers_calls import quiet
from overt.backends.protocol import Description, Job, Rendered
from overt.backends.torch.arrays import TorchArrays
from overt.backends.torch.continuous.cpu_weights import pack_layers
from overt.backends.torch.continuous.runner import SlotRunner
from overt.backends.torch.loading.loader import Loader
from overt.backends.torch.memory import limits_for
from overt.backends.torch.padded.batches import GeneralPath
from overt.backends.torch.padded.beams import beam_search
from overt.backends.torch.padded.generate import PaddedModel, probe
from overt.backends.torch.paths import batch_invariance, fast_path_agrees, fast_path_obstacle
from overt.checkpoints.model_files import ModelFiles
from overt.records import Completion, Prompt
from overt.settings.generation import GenerationSettings
from overt.settings.groups import DecodeSettings
from overt.settings.layers import Entry
from overt.settings.loading import LoadSettings

_log = logging.getLogger(__name__)


class TorchBackend:
    """Follows `overt.backends.protocol.Backend`."""

    def __init__(
        self, files: ModelFiles, settings: LoadSettings, loader: Loader | None = None
    ) -> None:
        self._loader = loader or Loader(files, settings)
        config = {
            **self._loader.config.to_dict(),
            "is_encoder_decoder": self._loader.encoder_decoder,
        }
        self._tokenizer = Tokenizer(self._loader.files, settings, config)
        self._obstacle = fast_path_obstacle(self._loader)
        self._lock = threading.RLock()
        self._model: Any = None
        self._padded: PaddedModel | None = None

    def load(self) -> None:
        with self._lock, quiet:
            if self._model is not None:
                return
            model = self._loader.load()
            if not self._obstacle and not fast_path_agrees(model):
                self._obstacle = "a model that fails the fast path's check"
                _log.warning("the fast path gives this model other logits; the general one runs")
            # Hooks, quantisers and unmerged adapters read the weights, so those cannot be packed.
            managed = hasattr(model, "hf_device_map") or hasattr(model, "hf_quantizer")
            if self._obstacle:
                self._probed(model)
            elif model.dtype == torch.float32 and not managed and not self._loader.borrowed:
                pack_layers(model)
            self._model = model

    def describe(self, config: GenerationSettings, decoding: DecodeSettings) -> Description:
        path, reason = self._path(config)
        entries = {
            **self._loader.entries,
            **self._tokenizer.describe(config, decoding),
            "decoding_path": Entry(path, note=reason),
            "batch_invariant": batch_invariance(self._loader, path),
        }
        names = ["torch", "transformers", "tokenizers", *(["peft"] if self._loader.adapter else [])]
        return Description(entries, {name: version(name) for name in names})

    def render(
        self, prompt: Prompt, config: GenerationSettings, decoding: DecodeSettings
    ) -> Rendered:
        return self._tokenizer.encode(prompt, config, decoding).rendered()

    def generate(self, job: Job) -> Generator[Completion, None, None]:
        self._tokenizer.describe(job.config, job.decoding)
        with self._lock:
            self.load()
            model = self._model
            path, _ = self._path(job.config)
            padded = None if path == "fast" else self._probed(model)
        decoder = Decoder(job, self._tokenizer, TorchArrays())
        if padded is None:
            limits = limits_for(model, job.decoding.batch_size)
            # Logits processors work in place, which an inference tensor allows only in this mode.
            inferring = torch.inference_mode()(decode)
            runner = SlotRunner(model, self._lock)
            invariant = batch_invariance(self._loader, path).value
            yield from inferring(job, decoder, runner, limits, invariant=invariant)
        elif path == "beams":
            yield from beam_search(padded, job, decoder, self._lock)
        else:
            yield from GeneralPath(padded, job, decoder).run(self._lock)

    def close(self) -> None:
        with self._lock:
            loaded = self._model is not None
            self._model = self._padded = None
        if loaded:  # A model has reference cycles, and the next one may need its memory.
            gc.collect()

    def _path(self, config: GenerationSettings) -> tuple[str, str]:
        if config.num_beams > 1:
            return "beams", "transformers' beam search, one prompt at a time"
        if reason := self._obstacle or ("guidance_scale" if config.guidance_scale != 1 else None):
            return "general", f"padded batches, because of {reason}"
        return "fast", "continuous batches"

    def _probed(self, model: Any) -> PaddedModel:
        if self._padded is None:
            self._padded = probe(model, self._tokenizer.context, remote=self._loader.remote)
        return self._padded
