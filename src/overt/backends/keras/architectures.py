"""Which checkpoints KerasHub computes as transformers does. Imports no framework.

KerasHub's converters read some keys of `config.json` and ignore the others, so a model with,
say, another rotary scaling would load and then write other text. Each architecture here lists the
values that KerasHub assumes, and a model with other values is refused.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from overt.errors import InputError
from overt.settings.layers import show

ModelConfig: TypeAlias = Mapping[str, Any]
"""A model's `config.json`, with transformers' defaults filled in."""

Assumptions: TypeAlias = dict[str, tuple[Any, ...]]
"""The values that a key may have, if the config has that key."""

_TANH_GELU = ("gelu_new", "gelu_pytorch_tanh")


def _gpt2(config: ModelConfig) -> Assumptions:
    return {
        "activation_function": _TANH_GELU,
        "n_inner": (None, 4 * config["n_embd"]),
        "scale_attn_weights": (True,),
        "scale_attn_by_inverse_layer_idx": (False,),
        "tie_word_embeddings": (True,),
    }


def _qwen3(_: ModelConfig) -> Assumptions:
    return {
        "hidden_act": ("silu",),
        "rope_type": ("default",),
        "partial_rotary_factor": (1.0,),
        "attention_bias": (False,),
        "mlp_bias": (False,),
        "use_sliding_window": (False,),
    }


def _qwen2(config: ModelConfig) -> Assumptions:
    even = config["hidden_size"] // config["num_attention_heads"]
    return {**_qwen3(config), "head_dim": (None, even)}


def _llama(config: ModelConfig) -> Assumptions:
    return {**_qwen2(config), "rope_type": ("default", "llama3")}


def _mistral(config: ModelConfig) -> Assumptions:
    return {**_qwen2(config), "sliding_window": (None, config["max_position_embeddings"])}


def _mixtral(config: ModelConfig) -> Assumptions:
    return {**_qwen2(config), "tie_word_embeddings": (False,)}


def _gemma(config: ModelConfig) -> Assumptions:
    alternating = ["sliding_attention", "full_attention"] * config["num_hidden_layers"]
    return {
        **_qwen3(config),
        "hidden_act": (*_TANH_GELU, "gelu"),
        "hidden_activation": (*_TANH_GELU, None),
        "rope_theta": (10_000,),
        "tie_word_embeddings": (True,),
        "use_bidirectional_attention": (None, False),
        "query_pre_attn_scalar": (config["head_dim"],),
        "layer_types": (alternating[: config["num_hidden_layers"]],),
    }


@dataclass(frozen=True)
class Architecture:
    """How KerasHub runs one `model_type`."""

    model_class: str
    assumptions: Callable[[ModelConfig], Assumptions]
    convert_as: str | None = None
    """The `model_type` whose converter to use, if not its own."""


ARCHITECTURES = {
    "gemma": Architecture("GemmaCausalLM", _gemma),
    "gemma2": Architecture("GemmaCausalLM", _gemma),
    "gpt2": Architecture("GPT2CausalLM", _gpt2),
    "llama": Architecture("Llama3CausalLM", _llama),
    # Mistral's own converter rounds every weight to float16. Without a window it is a Llama.
    "mistral": Architecture("Llama3CausalLM", _mistral, convert_as="llama"),
    "mixtral": Architecture("MixtralCausalLM", _mixtral),
    "qwen2": Architecture("QwenCausalLM", _qwen2),
    "qwen3": Architecture("Qwen3CausalLM", _qwen3),
}


def check_assumptions(model: str, config: ModelConfig) -> None:
    """Raise unless KerasHub computes the network that `config` describes."""
    facts = {**config, **(config.get("rope_parameters") or {})}
    assumed = ARCHITECTURES[config["model_type"]].assumptions(config)
    assumed["quantization_config"] = (None,)
    broken = [
        f"{key} is {show(facts[key])}, not {' or '.join(map(show, allowed))}"
        for key, allowed in assumed.items()
        if key in facts and facts[key] not in allowed
    ]
    if broken:
        raise InputError(
            f"KerasHub would compute {model} wrongly, as in its config.json {'; '.join(broken)}",
            "pass --backend torch",
        )
