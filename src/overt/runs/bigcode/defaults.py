"""A model under the settings that bigcode-evaluation-harness would give it."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from overt.checkpoints.end_token import end_token_layer
from overt.config.choosing import PRESETS, Choice
from overt.errors import InputError
from overt.models.spec import ModelSpec, specify
from overt.settings.base import pick
from overt.settings.generation import GenerationSettings
from overt.settings.layers import Layer
from overt.settings.loading import SERVERS

log = logging.getLogger(__name__)

ORIGIN = "bigcode-evaluation-harness defaults"

_EVERYWHERE = {**PRESETS["bigcode"], "prefix": "", "seed": 0, "n_samples": 1}
# That harness decodes special tokens as text, so that a stop string can match them.
_IN_THIS_PROCESS = {"modeltype": "causal", "precision": "fp32", "skip_special_tokens": False}


def default_layer(typed: Sequence[Layer]) -> Layer:
    """That harness's defaults. Those about loading a model do not apply to a server."""
    flags = {name: value for layer in typed for name, value in layer.values.items()}
    if "base_url" in flags or flags.get("backend") in SERVERS:
        return Layer("file", ORIGIN, _EVERYWHERE)
    values = _EVERYWHERE | _IN_THIS_PROCESS
    loader = flags.get("automodel_kwargs")
    if isinstance(loader, dict) and loader.keys() & {"dtype", "torch_dtype"}:
        del values["precision"]
    return Layer("file", ORIGIN, values)


def specify_as_harness(model: str, choice: Choice, typed: Sequence[Layer]) -> ModelSpec:
    """Specify `model` with that harness's defaults: above its own file, below the user's values.

    That harness hands `generate` only its five decoding flags, so it inherits everything else,
    such as a repetition penalty, from the model's file. So does this.
    """
    defaults = default_layer(typed)
    spec = specify(model, choice, [defaults, *typed])
    below = (defaults, *_tokenizer_end(spec))
    spec = replace(spec, config_layers=(*below, *spec.config_layers), user_layers=tuple(typed))
    _warn_of_own_budget(spec)
    if spec.load.modeltype == "seq2seq":
        log.warning(
            "the prompt goes to the encoder alone here, but bigcode-evaluation-harness also "
            "starts the decoder with it, so the texts differ"
        )
    return spec


def check_end_token(spec: ModelSpec, eos: str) -> None:
    """Refuse an `--eos` that is not the tokenizer's end token, as that harness ignores the flag."""
    config = spec.files.read_json("tokenizer_config.json") if spec.files else None
    own = (config or {}).get("eos_token")
    if eos != (own.get("content") if isinstance(own, dict) else own):
        raise InputError(
            f"--eos is {eos}, which is not the end token of this model's tokenizer, "
            "and bigcode-evaluation-harness ignores that flag",
            "remove it to get that harness's texts, or end them with --eos_token_id",
        )


def _tokenizer_end(spec: ModelSpec) -> list[Layer]:
    """Add the tokenizer's end token if the model's files omit it, as that harness stops there."""
    if spec.files is None or spec.load.is_served:
        return []
    own = pick(GenerationSettings, [la.only(["eos_token_id"]) for la in spec.config_layers])
    layer = end_token_layer(spec.files)
    tokenizers = pick(GenerationSettings, [layer] if layer else []).eos_token_id
    if set(tokenizers) <= set(own.eos_token_id):
        return []
    return [Layer("file", ORIGIN, {"eos_token_id": [*own.eos_token_id, *tokenizers]})]


def _warn_of_own_budget(spec: ModelSpec) -> None:
    in_use = (la for la in spec.config_layers if la.source == "model" and la.used)
    budgets = [la.values["max_new_tokens"] for la in in_use if la.values.get("max_new_tokens")]
    config = spec.resolve().config
    if budgets and config.max_length:
        log.warning(
            "max_length_generation is %d and holds here, but bigcode-evaluation-harness lets the "
            "max_new_tokens of the model's own file replace it. To match that, pass "
            "--max_new_tokens %s",
            config.max_length,
            budgets[-1],
        )
