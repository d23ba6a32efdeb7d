"""Reads a model's config at once and its weights on demand, through transformers."""

import copy
import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import transformers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoModelForSeq2SeqLM,
)
from transformers.models.auto import modeling_auto

from overt.backends.engine.transformers_calls import LoadingNotices, location, reading
from overt.backends.torch.loading.adapters import Adapter
from overt.backends.torch.loading.advice import cards_of, slowness_advice, vllm_command
from overt.backends.torch.loading.overrides import split_overrides
from overt.backends.torch.loading.placement import check_quantised_checkpoint, place
from overt.checkpoints.architectures import has_experts
from overt.checkpoints.model_files import ModelFiles
from overt.checkpoints.weight_formats import refuse_other_formats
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


def _quantization_entry(config: Any) -> Entry:
    method = (config if isinstance(config, dict) else config.to_dict()).get("quant_method")
    return Entry(getattr(method, "value", method) or "unnamed", "model", "quantization_config")


class Loader:
    """Loads a model. The constructor checks every load setting, and `load` reads the weights."""

    borrowed = False
    """Whether the model is the user's own object, whose weights must stay as they are."""
    _is_unpacked = False
    """Whether transformers has turned quantised weights into plain ones."""

    def __init__(self, files: ModelFiles, settings: LoadSettings) -> None:
        self.files = files.with_adapter(settings.peft_model)
        if "gguf_file" not in settings.automodel_kwargs:
            refuse_other_formats(files.label(), files.paths(), files.read_json("config.json"))
        self._location, self._notices = location(files, settings), LoadingNotices()
        own = self._read_config({}, "check its config.json, or update transformers")
        for_loader, overrides = split_overrides(settings, own)
        hint = "correct --automodel_kwargs"
        self.config = self._read_config(overrides, hint) if overrides else own
        self._checkpoint_config = self.config
        """`config` before an adapter changes the size of the vocabulary."""
        placed, self.arguments = place(settings, for_loader, files, own.to_dict())
        self._on_vllm = vllm_command(files, settings)
        check_quantised_checkpoint(self.config, files.name, self.arguments, self._on_vllm)
        kind = self._kind(settings)
        self.entries = {**placed, "modeltype": kind}
        if self._quantization:
            self.entries["quantization"] = _quantization_entry(self._quantization)
        self._auto = _AUTO_CLASSES[kind.value]
        if kind.value == "causal" and self._is_multimodal_only():
            self._auto = AutoModelForImageTextToText
        self.encoder_decoder = kind.value == "seq2seq"
        self.remote = settings.trust_remote_code and self._has_own_code(kind.value)
        if settings.automodel_kwargs and not self.remote:
            self._without_weights("with these automodel_kwargs", "correct --automodel_kwargs")
        self.adapter = Adapter(self.files.adapter) if self.files.adapter else None
        self.wrapped = bool(self.adapter and self.adapter.wraps_model)
        """Whether the model runs only inside PEFT's wrapper."""
        if self.adapter and self.files.adapter:
            self.entries |= self.files.adapter.adapter_entries()
            empty = self._without_weights("for its adapter", "check its config.json")
            if size := self.adapter.vocabulary_size(empty):
                self.config = copy.deepcopy(self.config)
                self.config.get_text_config().vocab_size = size

    @property
    def quantised(self) -> bool:
        return bool(self._quantization) and not self._is_unpacked

    @property
    def _quantization(self) -> Any:
        shipped = getattr(self.config, "quantization_config", None)
        return shipped or self.arguments.get("quantization_config")

    @property
    def has_experts(self) -> bool:
        """Whether the model is a mixture of experts."""
        return has_experts(vars(self.config.get_text_config()))

    def load(self) -> Any:
        """The model, with its adapter, and with none of its own generation settings."""
        name, config = self.files.name, vars(self.config.get_text_config())
        cards = cards_of(self.arguments.get("device_map"), torch.cuda.device_count())
        if slow := slowness_advice(config, cards, quantised=self.quantised, command=self._on_vllm):
            _log.warning("%s", slow)
        hint = "check the model's files and --automodel_kwargs"
        if self._quantization and self.entries["quantization"].value == "mxfp4":
            hint += "; MXFP4 fetches kernels from the Hub, so set USE_HUB_KERNELS=0 when offline"
        # Older releases of transformers default to `sdpa`, which leaves Gemma 2's cap out.
        attention = {"attn_implementation": "eager"} if config.get("attn_logit_softcapping") else {}
        with reading(f"the weights of {name}", hint), self._notices.listening():
            model, report = self._auto.from_pretrained(
                name,
                config=self._checkpoint_config,
                generation_config=hf_generation_config(),
                output_loading_info=True,
                **{**attention, **self.arguments, **self._location},
            )
        self._check_weights(report)
        self._note_changes(model)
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

    def _note_changes(self, model: Any) -> None:
        """Record what transformers did to the model, beyond what the settings say."""
        self.entries |= self._notices.entries("loading_warnings")
        in_force = getattr(getattr(model, "hf_quantizer", None), "quantization_config", None)
        if self._quantization and (in_force is None or getattr(in_force, "dequantize", False)):
            self._is_unpacked, stored = True, self.entries["quantization"]
            note = f"the {stored.value} weights were unpacked to {self.entries['precision'].value}"
            self.entries["quantization"] = replace(stored, value=None, note=note)
            _log.warning("%s, so the model runs without quantisation", note)

    def _read_config(self, overrides: dict[str, Any], hint: str) -> Any:
        with reading(f"the config of {self.files.name}", hint), self._notices.listening():
            config = AutoConfig.from_pretrained(self.files.name, **self._location, **overrides)
            if overrides and hasattr(config, "validate"):
                config.validate()
            return config

    def _without_weights(self, how: str, hint: str) -> Any:
        """Build the model without weights. Many wrong overrides fail only at that point."""
        keys = ("attn_implementation", "experts_implementation", "dtype")
        options = {key: self.arguments[key] for key in keys if key in self.arguments}
        with reading(f"{self.files.name} {how}", hint), torch.device("meta"):
            config = copy.deepcopy(self.config)
            return self._auto.from_config(config, trust_remote_code=self.remote, **options)

    def _has_own_code(self, kind: str) -> bool:
        return _AUTO_CLASSES[kind].__name__ in (getattr(self.config, "auto_map", None) or {})

    def _is_multimodal_only(self) -> bool:
        """Whether transformers has the model only as one that also reads images."""
        model_type = self.config.model_type
        causal = model_type in _CLASS_NAMES["causal"] or self._has_own_code("causal")
        listed = model_type in modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
        return listed and not causal and not self.config.is_encoder_decoder

    def _kind(self, settings: LoadSettings) -> Entry:
        config, entry = self.config, settings.explain()["modeltype"]
        natural = "seq2seq" if config.is_encoder_decoder else "causal"
        kind = natural if settings.modeltype == "auto" else settings.modeltype
        if not self._generates_as(kind):
            named = (config.architectures or [config.model_type])[0]
            if self._generates_as(natural):
                message = f"modeltype is {kind}, but {self.files.name} is a {natural} model"
                raise InputError(message, f"pass --modeltype {natural}")
            raise InputError(
                f"{self.files.name} is a {named}, which cannot generate text",
                "choose a causal or an encoder-decoder language model",
            )
        return replace(entry, value=kind)

    def _generates_as(self, kind: str) -> bool:
        config = self.config
        if kind == "causal" and self._is_multimodal_only():
            return True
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
                f"{self.files.name} lacks {len(missing)} of the weights that generating needs, "
                f"such as {missing[0]}",
                "choose a checkpoint with a language-model head, or correct --automodel_kwargs",
            )
        if unused := sorted(report["unexpected_keys"]):
            _log.warning(
                "%d weights of the checkpoint are unused, such as %s", len(unused), unused[0]
            )
