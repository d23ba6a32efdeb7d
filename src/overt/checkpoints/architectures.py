"""Whether a model can generate text, from its `config.json` alone."""

import re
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
