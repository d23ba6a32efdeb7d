"""`BorrowedBackend`: the torch backend on a model that stays the user's."""

import copy
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from transformers import GenerationMixin, PreTrainedModel, PreTrainedTokenizerBase

from overt.backends.interface import Description, Job, Rendered, Session
from overt.backends.torch.backend import TorchBackend
from overt.backends.torch.borrowed.state import fingerprint, generating
from overt.backends.torch.loading.adapters import needs_wrapper
from overt.backends.torch.loading.loader import Loader
from overt.checkpoints.memory_files import IN_MEMORY, MemoryFiles
from overt.errors import InputError
from overt.records import Prompt, Tools
from overt.settings.generation import GenerationSettings
from overt.settings.groups import DecodeSettings
from overt.settings.layers import Entry
from overt.settings.loading import LoadSettings, precision_named

_GIVEN = "the given model"


class BorrowedLoader(Loader):
    """Describes a model that is loaded already."""

    borrowed = True

    def __init__(self, model: Any, files: MemoryFiles) -> None:
        self._model, self.files, self.config = model, files, model.config
        self.adapter, self.arguments = None, {}
        self.wrapped = hasattr(model, "peft_type")
        self.encoder_decoder = bool(model.config.is_encoder_decoder)
        inner = model.get_base_model() if self.wrapped else model
        self.remote = not type(inner).__module__.startswith("transformers.")
        facts = {
            "precision": precision_named(model.dtype) or str(model.dtype).removeprefix("torch."),
            "device": str(model.device),
            "modeltype": "seq2seq" if self.encoder_decoder else "causal",
        }
        self.entries = {name: Entry(fact, "model", _GIVEN) for name, fact in facts.items()}

    def load(self) -> Any:
        return self._model


class BorrowedBackend:
    """Follows `overt.backends.interface.Backend`. Each call sees the weights as they are then."""

    def __init__(self, model: Any, tokenizer: Any, settings: LoadSettings) -> None:
        self._model = _unwrapped(model)
        self._settings = settings
        self.files = _files_of(self._model, _own_copy(tokenizer))
        self._lock = threading.RLock()
        self._opened: tuple[object, TorchBackend] | None = None
        self._users = 0
        self._lent = ExitStack()

    def load(self) -> None:
        with self._borrowing() as backend:
            backend.load()

    def describe(self, config: GenerationSettings, decoding: DecodeSettings) -> Description:
        return self._backend().describe(config, decoding)

    def render(
        self,
        prompt: Prompt,
        config: GenerationSettings,
        decoding: DecodeSettings,
        tools: Tools | None = None,
    ) -> Rendered:
        return self._backend().render(prompt, config, decoding, tools)

    @contextmanager
    def session(self, job: Job) -> Iterator[Session]:
        with self._borrowing() as backend, backend.session(job) as session:
            yield session

    def close(self) -> None:
        if self._opened:
            self._opened[1].close()

    def _backend(self) -> TorchBackend:
        """The backend for the model as it is now, since a trainer may move, cast or resize it."""
        model = self._model
        shape = model.device, model.dtype, model.config.get_text_config().vocab_size
        with self._lock:
            if self._opened is None or self._opened[0] != shape:
                self.close()
                loader = BorrowedLoader(model, self.files)
                self._opened = shape, TorchBackend(self.files, self._settings, loader)
            return self._opened[1]

    @contextmanager
    def _borrowing(self) -> Iterator[TorchBackend]:
        """Keep the model ready for generating while any thread is inside."""
        with self._lock:
            backend = self._backend()
            if not self._users:
                self._lent.enter_context(generating(self._model))
            self._users += 1
        try:
            # The caller may be inside an autocast, which would change the shown precision.
            with torch.autocast(self._model.device.type, enabled=False):
                yield backend
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._lent.close()


def _unwrapped(model: Any) -> Any:
    """The model inside the wrappers of training. PEFT's layers stay in it, and so its adapters."""
    if isinstance(model, torch.nn.parallel.DistributedDataParallel | torch.nn.DataParallel):
        return _unwrapped(model.module)
    if hasattr(model, "_orig_mod"):  # From torch.compile.
        return _unwrapped(model._orig_mod)
    if hasattr(model, "get_base_model"):
        wrapped = any(map(needs_wrapper, model.peft_config.values()))
        return model if wrapped else _unwrapped(model.get_base_model())
    if not (isinstance(model, PreTrainedModel) and isinstance(model, GenerationMixin)):
        raise InputError(
            f"the model is a {type(model).__name__}, which is no transformers model that generates",
            "pass a model with a language-model head, such as one of AutoModelForCausalLM; "
            "for a name or a folder, use Model.from_pretrained",
        )
    if any(hasattr(p, "ds_id") or hasattr(p, "device_mesh") for p in model.parameters()) or any(
        getattr(module, "_is_fsdp_managed_module", False) for module in model.modules()
    ):
        raise InputError(
            "the model's weights are split between processes, as FSDP and ZeRO-3 do",
            "save a checkpoint, and pass its folder to Model.from_pretrained or evaluate",
        )
    return model


def _own_copy(processor: Any) -> Any:
    """A copy of the tokenizer, or of a processor's, because encoding resets its padding."""
    is_tokenizer = isinstance(processor, PreTrainedTokenizerBase)
    tokenizer = processor if is_tokenizer else getattr(processor, "tokenizer", None)
    if not isinstance(tokenizer, PreTrainedTokenizerBase):
        raise InputError(
            f"the tokenizer is a {type(processor).__name__}, which is not one of transformers",
            "pass the model's tokenizer or processor, such as one of AutoTokenizer",
        )
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.chat_template = processor.chat_template or tokenizer.chat_template
    return tokenizer


def _files_of(model: Any, tokenizer: Any) -> MemoryFiles:
    added = {at: {"content": str(token)} for at, token in tokenizer.added_tokens_decoder.items()}
    generation = model.generation_config.to_dict()
    contents = {
        "config.json": {**model.config.to_dict(), "architectures": None},
        "generation_config.json": {k: v for k, v in generation.items() if v is not None},
        "tokenizer_config.json": {
            **tokenizer.special_tokens_map,
            "chat_template": tokenizer.chat_template,
            "added_tokens_decoder": added,
        },
    }
    name = (model.config.name_or_path or type(model).__name__) + IN_MEMORY
    identify = partial(fingerprint, model, tokenizer)
    return MemoryFiles(name, contents=contents, tokenizer=tokenizer, fingerprint=identify)
