"""`TorchBackend`: a transformers model on a CPU or an accelerator."""

import gc
import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial
from importlib.metadata import version
from typing import Any, NamedTuple

import torch

from overt.backends.engine.decoder import Decoder
from overt.backends.engine.loop import decode
from overt.backends.engine.prefixes import PrefixCache
from overt.backends.engine.runner import Runner
from overt.backends.engine.tokenizer import Tokenizer
from overt.backends.engine.transformers_calls import quiet
from overt.backends.interface import Description, Job, Rendered, Session
from overt.backends.sessions import Computation, local_session
from overt.backends.torch.arrays import TorchArrays
from overt.backends.torch.continuous.attention import Forwards
from overt.backends.torch.continuous.cpu_weights import pack_layers
from overt.backends.torch.continuous.runner import SlotRunner, fused_for_cpu
from overt.backends.torch.cuda.path import (
    CudaPath,
    ModelTraits,
    first_device,
    gpu_facts,
    is_meant_for,
)
from overt.backends.torch.loading.loader import Loader
from overt.backends.torch.memory import limits_for
from overt.backends.torch.padded.batches import decode_padded
from overt.backends.torch.padded.beams import beam_search
from overt.backends.torch.padded.generate import PaddedModel, probe
from overt.backends.torch.paths import batch_invariance, fast_path_agrees, fast_path_obstacle
from overt.checkpoints.model_files import ModelFiles
from overt.errors import InputError
from overt.records import Prompt, Request, Tools
from overt.settings.generation import GenerationSettings
from overt.settings.groups import DecodeSettings
from overt.settings.layers import Entry
from overt.settings.loading import LoadSettings

_log = logging.getLogger(__name__)
_version = cache(version)


class _JobCache(NamedTuple):
    """A runner with the prefixes in its KV cache. Closing `held` gives its memory back."""

    runner: Runner
    prefixes: PrefixCache
    held: ExitStack


class TorchBackend:
    """Follows `overt.backends.interface.Backend`."""

    def __init__(
        self, files: ModelFiles, settings: LoadSettings, loader: Loader | None = None
    ) -> None:
        self._loader = loader or Loader(files, settings)
        config = {
            **self._loader.config.to_dict(),
            "is_encoder_decoder": self._loader.encoder_decoder,
        }
        self._tokenizer = Tokenizer(self._loader.files, settings, config)
        self._asked = settings.explain()["decoding_path"]
        chosen = "decoding_path" if self._asked.value == "general" else None
        self._obstacle = chosen or fast_path_obstacle(self._loader)
        self._lock = threading.RLock()
        self._model: Any = None
        self._fused: Forwards = {}
        self._padded: PaddedModel | None = None
        device = str(self._loader.entries["device"].value)
        self._device = first_device(device, self._loader.arguments.get("device_map"))
        if self._loader.borrowed and self._asked.value == "auto" and is_meant_for(self._device):
            # The CUDA runner takes most of the free memory, and a fault of it would end a training.
            self._obstacle = self._obstacle or "a model in memory on a card, by default"
        self._cuda = self._cuda_path()
        self._jobs = 0
        self._kept: _JobCache | None = None

    def load(self) -> None:
        with self._loaded():
            pass

    def describe(self, config: GenerationSettings, decoding: DecodeSettings) -> Description:
        path, reason = self._path(config)
        asked = self._asked if self._asked.value == path else Entry(path)
        cuda = self._cuda if path == "fast" else None
        entries = {
            **self._loader.entries,
            **self._tokenizer.describe(config, decoding),
            "decoding_path": replace(asked, note=reason),
            "batch_invariant": batch_invariance(self._loader, path, cuda.checked if cuda else None),
            **gpu_facts(self._device, cuda),
        }
        names = ["torch", "transformers", "tokenizers", *(["peft"] if self._loader.adapter else [])]
        return Description(entries, {name: _version(name) for name in names})

    def render(
        self,
        prompt: Prompt,
        config: GenerationSettings,
        decoding: DecodeSettings,
        tools: Tools | None = None,
    ) -> Rendered:
        return self._tokenizer.encode(prompt, config, decoding, tools).rendered()

    @contextmanager
    def session(self, job: Job) -> Iterator[Session]:
        self._tokenizer.describe(job.config, job.decoding)
        with self._loaded() as model, ExitStack() as stack:
            with self._lock:
                path, _ = self._path(job.config)
                padded = None if path == "fast" else self._probed(model)
            if padded is None:
                compute = stack.enter_context(self._continuous(job, model))
            else:
                decoder = Decoder(job, self._tokenizer, TorchArrays())
                run = beam_search if path == "beams" else decode_padded
                compute = partial(run, padded, job, decoder, self._lock)
            yield stack.enter_context(local_session(compute))

    def close(self) -> None:
        with self._lock:
            self._drop_kept()
            loaded = self._model is not None
            self._model, self._fused, self._padded = None, {}, None
            if loaded and self._cuda:
                self._cuda.stop()
            elif loaded:  # A model has reference cycles, and the next one may need its memory.
                gc.collect()

    @contextmanager
    def _continuous(
        self, job: Job, model: Any
    ) -> Iterator[Callable[[deque[Request]], Computation]]:
        """The fast path. A KV cache outlives its job only where that can change no text."""
        invariant = self.describe(job.config, job.decoding).entries["batch_invariant"].value
        keeps = job.may_continue and job.decoding.share_rows and invariant
        keeps = keeps and not self._loader.borrowed  # Its weights may change between two jobs.
        with self._lock, torch.inference_mode():
            if not keeps:
                self._drop_kept()
            held, shared = ExitStack(), self._cuda and self._cuda.shared
            cache, self._kept = self._kept, None
            if self._cuda:
                assert shared, "the fast path runs on a card only after a successful start"
                cache = cache or _JobCache(held.enter_context(shared.runner()), PrefixCache(), held)
                limits = shared.limits(job.decoding.batch_size)
            else:
                runner = SlotRunner(model, self._lock, self._fused)
                cache = cache or _JobCache(runner, PrefixCache(), held)
                limits = limits_for(model, job.decoding.batch_size)
        prefixes = cache.prefixes if keeps or job.has_turns else None

        @torch.inference_mode()  # Logits processors work in place, which needs this mode too.
        def compute(waiting: deque[Request]) -> Computation:
            decoder = Decoder(job, self._tokenizer, shared.arrays if shared else TorchArrays())
            yield from decode(
                job, waiting, decoder, cache.runner, limits, prefixes=prefixes, invariant=invariant
            )

        with cache.held:
            yield compute
            with self._lock:
                # Beside another job, an idle cache would hold memory that this one needs.
                if keeps and self._jobs == 1 and self._model is model:
                    self._kept = cache._replace(held=cache.held.pop_all())

    def _drop_kept(self) -> None:
        kept, self._kept = self._kept, None
        if kept:
            kept.held.close()

    @contextmanager
    def _loaded(self) -> Iterator[Any]:
        """The model, ready to run.

        A borrowed one is let go after its last job, since the CUDA runner holds the addresses of
        its weights and most of the card's memory.
        """
        with self._lock:
            if self._model is None:
                with quiet:
                    self._model = self._load()
            model, self._jobs = self._model, self._jobs + 1
        try:
            yield model
        finally:
            with self._lock:
                self._jobs -= 1
                if self._cuda and self._loader.borrowed and not self._jobs:
                    self.close()

    def _load(self) -> Any:
        model = self._loader.load()
        if self._cuda and len({weight.device for weight in model.parameters()}) > 1:
            self._cuda = None  # Its KV cache and its graphs are on one card.
            _log.warning(
                "the model is spread over several devices, so the fast GPU kernels are off"
            )
        if self._cuda:
            self._cuda.start(model, self._lock)
            return model
        if not self._obstacle and not fast_path_agrees(model):
            self._obstacle = "a model that fails the fast path's check"
            _log.warning("the fast path gives this model other logits; the general one runs")
        # Hooks, quantisers and unmerged adapters read the weights, so those cannot be packed.
        managed = hasattr(model, "hf_device_map") or hasattr(model, "hf_quantizer")
        if self._obstacle:
            self._probed(model)
        elif model.dtype == torch.float32 and not managed and not self._loader.borrowed:
            pack_layers(model)
            self._fuse(model)
        return model

    def _fuse(self, model: Any) -> None:
        fused = fused_for_cpu(model) if model.device.type == "cpu" else {}
        if fused and not fast_path_agrees(model, fused):
            _log.warning("Overt's fused layers give this model other logits; its own run, slower")
        else:
            self._fused = fused

    def _cuda_path(self) -> CudaPath | None:
        loader = self._loader
        if self._obstacle or not is_meant_for(self._device):
            return None
        context = self._tokenizer.context
        traits = ModelTraits(loader.has_experts, loader.quantised, loader.borrowed, context)
        return CudaPath(self._device, loader.entries["precision"].value, traits)

    def _path(self, config: GenerationSettings) -> tuple[str, str]:
        """The decoding path and its reason. Raises if the user asked for `fast` in vain."""
        obstacle = self._cuda.obstacle if self._cuda else self._obstacle
        obstacle = obstacle or ("guidance_scale" if config.guidance_scale != 1 else None)
        obstacle = "num_beams" if config.num_beams > 1 else obstacle
        if obstacle is None:
            return "fast", "continuous batches"
        if self._asked.value == "fast":
            raise InputError(
                f"decoding_path is fast, but that path cannot run because of {obstacle}",
                "pass --decoding_path auto",
            )
        if config.num_beams > 1:
            return "beams", "transformers' beam search, one prompt at a time"
        return "general", f"padded batches, because of {obstacle}"

    def _probed(self, model: Any) -> PaddedModel:
        if self._padded is None:
            self._padded = probe(model, self._tokenizer.context, remote=self._loader.remote)
        return self._padded
