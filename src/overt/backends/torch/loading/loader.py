"""Reads a model's config at once and its weights on demand, through transformers."""

import copy
import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM
from transformers.models.auto import modeling_auto

from overt.backends.engine.transformers_calls import location, reading
from overt.backends.torch.loading.adapters import Adapter
from overt.backends.torch.loading.overrides import split_overrides
from overt.backends.torch.loading.placement import place
from overt.checkpoints.model_files import ModelFiles
from overt.errors import InputError
from overt.settings.layers import Entry
from overt.settings.loading import LoadSettings

hf_generation_config: Callable[..., Any] = transformers.GenerationConfig
"""Makes transformers' own generation config, whose constructor has no annotations."""

_log = logging.getLogger(__name__)

_AUTO_CLASSES: dict[str, Any] = {"causal": AutoModelForCausalLM, "seq2seq": AutoModelForSeq2SeqLM}
_CLASS_NAMES = {
    "causal": modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    "seq2seq": modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
}


def _is_no_cast_notice(record: logging.LogRecord) -> bool:
    """Filter out the notice about casts that bitsandbytes logs for every layer at every step."""
    return "inputs will be cast" not in str(record.msg)


class Loader:
    """Loads a model. The constructor checks every load setting, and `load` reads the weights."""

    def __init__(self, files: ModelFiles, settings: LoadSettings) -> None:
        self._files = files
        self._location = location(files, settings)
        own = self._read_config({}, "check its config.json, or update transformers")
        given, overrides = split_overrides(settings, own)
        hint = "correct --automodel_kwargs"
        self.config = self._read_config(overrides, hint) if overrides else own
        placed, self.arguments = place(settings, given, own.dtype)
        kind = self._kind(settings)
        self.entries = {**placed, "modeltype": kind}
        self._auto = _AUTO_CLASSES[kind.value]
        self.encoder_decoder = kind.value == "seq2seq"
        self.remote = settings.trust_remote_code and self._has_own_code(kind.value)
        if settings.automodel_kwargs and not self.remote:
            self._try_building()
        self.adapter = Adapter(settings.peft_model, files.token) if settings.peft_model else None
        if self.adapter:
            self.entries |= self.adapter.entries()

    def load(self) -> Any:
        """The model, with its adapter, and with none of its own generation settings."""
        name = self._files.name
        with reading(f"the weights of {name}", "check the model's files and --automodel_kwargs"):
            model, report = self._auto.from_pretrained(
                name,
                config=self.config,
                generation_config=hf_generation_config(),
                output_loading_info=True,
                **{**self.arguments, **self._location},
            )
        self._check_weights(report)
        if getattr(model, "is_loaded_in_8bit", False):
            _log.warning("8-bit layers round all rows together, so a text can depend on the batch")
            logging.getLogger("bitsandbytes.autograd._functions").addFilter(_is_no_cast_notice)
        if not isinstance(model, transformers.GenerationMixin):
            # Code written for transformers 4 counts on inheriting `generate`.
            bases = type(model), transformers.GenerationMixin
            model.__class__ = type(type(model).__name__, bases, {})
        model.generation_config = hf_generation_config()
        model = self.adapter.apply(model) if self.adapter else model
        return model.eval().requires_grad_(False)

    def _read_config(self, overrides: dict[str, Any], hint: str) -> Any:
        with reading(f"the config of {self._files.name}", hint):
            config = AutoConfig.from_pretrained(self._files.name, **self._location, **overrides)
            if overrides and hasattr(config, "validate"):
                config.validate()
            return config

    def _try_building(self) -> None:
        """Build the model without weights, since many wrong overrides fail only at that point."""
        keys = ("attn_implementation", "experts_implementation", "dtype")
        options = {key: self.arguments[key] for key in keys if key in self.arguments}
        what = f"{self._files.name} with these automodel_kwargs"
        with reading(what, "correct --automodel_kwargs"), torch.device("meta"):
            self._auto.from_config(copy.deepcopy(self.config), trust_remote_code=False, **options)

    def _has_own_code(self, kind: str) -> bool:
        return _AUTO_CLASSES[kind].__name__ in (getattr(self.config, "auto_map", None) or {})

    def _kind(self, settings: LoadSettings) -> Entry:
        config, entry = self.config, settings.explain()["modeltype"]
        natural = "seq2seq" if config.is_encoder_decoder else "causal"
        kind = natural if settings.modeltype == "auto" else settings.modeltype
        if not self._generates_as(kind):
            named = (config.architectures or [config.model_type])[0]
            if self._generates_as(natural):
                message = f"modeltype is {kind}, but {self._files.name} is a {natural} model"
                raise InputError(message, f"pass --modeltype {natural}")
            raise InputError(
                f"{self._files.name} is a {named}, which cannot generate text",
                "choose a causal or an encoder-decoder language model",
            )
        return replace(entry, value=kind)

    def _generates_as(self, kind: str) -> bool:
        config = self.config
        # BERT and its kin have a causal class too, which is right only for a decoder's weights.
        masked = config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
        decodes = config.is_encoder_decoder or getattr(config, "is_decoder", False)
        known = _CLASS_NAMES[kind].get(config.model_type)
        saved_so = known in (config.architectures or ())
        return self._has_own_code(kind) or bool(known and (saved_so or decodes or not masked))

    def _check_weights(self, report: dict[str, Any]) -> None:
        """Refuse missing weights, which transformers would fill with random numbers."""
        if missing := sorted(report["missing_keys"]):
            raise InputError(
                f"{self._files.name} lacks {len(missing)} of the weights that generating needs, "
                f"such as {missing[0]}",
                "choose a checkpoint with a language-model head, or correct --automodel_kwargs",
            )
        if unused := sorted(report["unexpected_keys"]):
            _log.warning(
                "%d weights of the checkpoint are unused, such as %s", len(unused), unused[0]
            )
