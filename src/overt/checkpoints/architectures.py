"""What kind of model a `config.json` describes, and whether it can generate text."""

import re
from collections.abc import Mapping
from typing import Any

from overt.errors import InputError

_GENERATES = re.compile(r"CausalLM|ConditionalGeneration|Seq2SeqLM|LMHead|TextToText|Decoder")
_OTHER_HEAD = re.compile(
    r"For(Masked|\w*Classification|\w*QuestionAnswering|MultipleChoice|PreTraining|CTC"
    r"|NextSentencePrediction|ObjectDetection|\w*Segmentation)|EncoderModel$"
)
_ENCODER_TYPES = re.compile(
    r".*bert(a.*|[-_].*)?|big_bird|clip|dinov2|electra|ernie|esm|funnel|longformer|luke|mpnet"
    r"|resnet|roformer|vit|wav2vec2"
)
_EXPERT_COUNTS = ("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts")
_LAYER_LISTS = ("layer_types", "layers_block_type", "block_types")
_RECURRENT_LAYERS = {"linear_attention", "mamba", "hybrid", "conv", "recurrent"}
_OF_RECURRENT_LAYERS = (
    *("hybrid_override_pattern", "linear_attn_config", "linear_conv_kernel_dim"),
    *("mamba_d_state", "ssm_state_size", "state_size", "conv_L_cache"),
)


def has_experts(model_config: Mapping[str, Any]) -> bool:
    return any(text_part(model_config).get(key) not in (None, 0, 1) for key in _EXPERT_COUNTS)


def is_hybrid(model_config: Mapping[str, Any]) -> bool:
    """Whether some layers carry a state in place of keys and values."""
    text = text_part(model_config)
    if kinds := [str(kind) for key in _LAYER_LISTS for kind in text.get(key) or ()]:
        return not _RECURRENT_LAYERS.isdisjoint(kinds)
    return any(text.get(key) for key in _OF_RECURRENT_LAYERS)


def quantization_of(model_config: Mapping[str, Any]) -> str | None:
    """The method by which the checkpoint is quantised, if it is."""
    parts = (model_config, text_part(model_config))
    shipped = next(filter(None, (part.get("quantization_config") for part in parts)), None)
    return str(shipped.get("quant_method") or "unnamed") if isinstance(shipped, Mapping) else None


def text_part(model_config: Mapping[str, Any]) -> Mapping[str, Any]:
    """The part of a `config.json` that describes the language model."""
    return model_config.get("text_config") or model_config


def require_generator(model_config: dict[str, Any], model: str) -> None:
    """Refuse a model that certainly cannot generate. Unclear cases are left to the backend."""
    listed = model_config.get("architectures")
    classes = [str(name) for name in listed] if isinstance(listed, list) else []
    model_type = str(model_config.get("model_type", ""))
    if any(map(_GENERATES.search, [*classes, str(model_config.get("auto_map", ""))])):
        return
    other_head = bool(classes) and all(map(_OTHER_HEAD.search, classes))
    encoder = _ENCODER_TYPES.fullmatch(model_type) and not model_config.get("is_decoder")
    if other_head or encoder:
        raise InputError(
            f"{model} cannot generate text: it is a {' and '.join(classes) or model_type}",
            "choose a causal model, such as GPT-2 or Llama, or an encoder-decoder, such as T5",
        )
