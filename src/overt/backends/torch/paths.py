"""Decides which decoding path serves a model, and checks the fast one against the model."""

import threading
from typing import Any

import numpy as np
import torch

from overt.backends.engine.runner import ModelStep
from overt.backends.torch.continuous.attention import Forwards
from overt.backends.torch.continuous.runner import SlotRunner
from overt.backends.torch.loading.loader import Loader
from overt.settings.batching import (
    IN_A_BEAM_SEARCH,
    ON_THE_GENERAL_PATH,
    by_precision,
    not_invariant,
)
from overt.settings.layers import Entry

FAST_MODEL_TYPES = frozenset(
    {
        *("afmoe", "apertus", "arcee", "bitnet", "cohere", "cohere2", "cohere2_moe", "cwm"),
        *("deepseek_v2", "deepseek_v3", "dots1", "ernie4_5", "ernie4_5_moe", "exaone4"),
        *("exaone_moe", "flex_olmo", "gemma", "gemma2", "gemma3_text", "gemma4_text", "glm"),
        *("glm4", "glm4_moe", "glm4_moe_lite", "gpt2", "gpt_bigcode", "gpt_neox", "gpt_oss"),
        *("granite", "granite_swa", "granitemoe", "granitemoeshared", "helium"),
        *("hunyuan_v1_dense", "hunyuan_v1_moe", "hy_v3", "hyperclovax", "jais2", "laguna"),
        *("llama", "llama4_text", "mellum", "mimo_v2_flash", "minicpm3", "minimax_m2"),
        *("ministral", "ministral3", "mistral", "mistral4", "mixtral", "nanochat", "nemotron"),
        *("olmo", "olmo2", "olmo3", "olmoe", "opt", "persimmon", "phi", "phi3", "qwen2"),
        *("qwen2_moe", "qwen3", "qwen3_moe", "seed_oss", "smollm3", "solar_open", "stablelm"),
        *("starcoder2", "vaultgemma", "youtu"),
    }
)
"""Models whose tokens interact only in attention layers that `read_options` understands.

A test compares each with transformers.
"""

FAST_MULTIMODAL_TYPES = frozenset(
    {
        *("gemma3", "gemma4", "kimi_k25", "llama4", "llava", "mistral3", "qwen2_vl"),
        *("qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe"),
    }
)
"""Models that also read images, and give text alone to a language model of their own or above."""


def fast_path_obstacle(loader: Loader) -> str | None:
    """Why the fast path cannot serve this model, if it cannot."""
    config, text = loader.config, loader.config.get_text_config()
    served = FAST_MODEL_TYPES
    if config.model_type in FAST_MULTIMODAL_TYPES:
        served |= {config.model_type, f"{config.model_type}_text"}
    attention = loader.arguments.get("attn_implementation")
    obstacles = {
        "an encoder-decoder model": loader.encoder_decoder,
        "the model's own code": loader.remote,
        f"the model type {config.model_type}": config.model_type not in served,
        f"the language model's type {text.model_type}": text.model_type not in served,
        "positions that depend on the length": positions_depend_on_length(config),
        "attention that is not causal": not getattr(text, "is_causal", True)
        or getattr(text, "use_bidirectional_attention", None) not in (None, False, "vision"),
        f"attn_implementation {attention}": attention is not None,
        "an adapter that changes the prompt": loader.wrapped,
    }
    return next((reason for reason, applies in obstacles.items() if applies), None)


def batch_invariance(loader: Loader, path: str, checked: Entry | None = None) -> Entry:
    """The fact `batch_invariant`. `checked` is the result of a runner that checks it itself."""
    if path == "beams":
        return IN_A_BEAM_SEARCH
    if path == "general":
        return ON_THE_GENERAL_PATH
    if loader.quantised:
        return not_invariant("the weights are quantised")
    if loader.has_experts:
        return not_invariant("an expert rounds differently with each number of tokens that it gets")
    return checked or by_precision(loader.entries["precision"].value)


def positions_depend_on_length(config: Any) -> bool:
    """Whether the rotary embedding is rescaled by the longest row of a batch."""
    rope = str(getattr(config.get_text_config(), "rope_parameters", None))
    return "'dynamic'" in rope or "'longrope'" in rope


def fast_path_agrees(model: Any, fused: Forwards | None = None) -> bool:
    """Whether the fast path gives the model's own logits, for a short prompt and a fork of it.

    It guards against a version of transformers or torch that works differently.
    """
    size = model.get_input_embeddings().num_embeddings
    tokens = [(7 * at + 3) % size for at in range(6)]
    table = np.array([[0, 1, 2, 3, 4, 5], [0, 1, 2, 6, 7, 0]], np.int32)
    step = ModelStep.of(table, [0, 3], [tokens, tokens[3:5]])
    with torch.inference_mode():
        own = model(input_ids=torch.tensor([tokens], device=model.device)).logits[0]
    try:
        ours = SlotRunner(model, threading.Lock(), fused).run(step)
    except (RuntimeError, TypeError, ValueError, LookupError, AttributeError):
        return False
    return agree(ours, own[[0, 1, 2, 3, 4, 5, 3, 4]], model.dtype)


def agree(ours: torch.Tensor, own: torch.Tensor, dtype: torch.dtype) -> bool:
    """Equal up to the rounding of `dtype`."""
    if ours.shape != own.shape:
        return False
    ours, own = ours.float().nan_to_num(0, 0, 0), own.float().nan_to_num(0, 0, 0)
    return bool((ours - own).norm() <= own.norm() * (1e-3 if dtype == torch.float32 else 0.1))
