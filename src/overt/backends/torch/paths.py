"""Decides which decoding path serves a model, and checks the fast one against the model."""

import threading
from typing import Any

import numpy as np
import torch

from overt.backends.engine.scheduler import Segment
from overt.backends.torch.continuous.runner import SlotRunner
from overt.backends.torch.loading.loader import Loader

FAST_MODEL_TYPES = frozenset(
    {
        *("cohere", "cohere2", "ernie4_5", "exaone4", "gemma", "gemma2", "gemma3_text", "glm"),
        *("glm4", "gpt2", "gpt_bigcode", "gpt_neox", "granite", "llama", "ministral", "mistral"),
        *("mixtral", "olmo", "olmo2", "olmo3", "olmoe", "opt", "phi", "phi3", "qwen2"),
        *("qwen3", "qwen3_moe", "seed_oss", "smollm3", "stablelm", "starcoder2"),
    }
)
"""Models whose tokens interact only in attention layers that pass on their sliding window.

A test compares each with transformers.
"""


def fast_path_obstacle(loader: Loader) -> str | None:
    """Why the fast path cannot serve this model, if it cannot."""
    config = loader.config
    attention = loader.arguments.get("attn_implementation")
    obstacles = {
        "an encoder-decoder model": loader.encoder_decoder,
        "the model's own code": loader.remote,
        f"the model type {config.model_type}": config.model_type not in FAST_MODEL_TYPES,
        "positions that depend on the length": positions_depend_on_length(config),
        "attention that is not causal": not getattr(config, "is_causal", True)
        or getattr(config, "use_bidirectional_attention", False),
        f"attn_implementation {attention}": attention is not None,
        "an adapter that changes the prompt": loader.adapter and loader.adapter.wraps_model,
    }
    return next((reason for reason, found in obstacles.items() if found), None)


def positions_depend_on_length(config: Any) -> bool:
    """Whether the rotary embedding is rescaled by the longest row of a batch."""
    rope = str(getattr(config.get_text_config(), "rope_parameters", None))
    return "'dynamic'" in rope or "'longrope'" in rope


def fast_path_agrees(model: Any) -> bool:
    """Whether the fast path gives the model's own logits, for a short prompt and a fork of it.

    It guards against a version of transformers or torch that works differently.
    """
    size = model.get_input_embeddings().num_embeddings
    tokens, slots = [(7 * at + 3) % size for at in range(6)], np.arange(6, dtype=np.int32)
    fork = Segment(tokens[3:5], np.array([0, 1, 2, 6, 7], np.int32), 2)
    with torch.inference_mode():
        own = model(input_ids=torch.tensor([tokens], device=model.device)).logits[0]
    try:
        ours = SlotRunner(model, threading.Lock()).run([Segment(tokens, slots, 3), fork], 8, 8)
    except (RuntimeError, TypeError, ValueError, LookupError, AttributeError):
        return False
    return agree(ours, own[[3, 4, 5, 3, 4]], model.dtype)


def agree(ours: torch.Tensor, own: torch.Tensor, dtype: torch.dtype) -> bool:
    """Equal up to the rounding of `dtype`."""
    if ours.shape != own.shape:
        return False
    ours, own = ours.float().nan_to_num(0, 0, 0), own.float().nan_to_num(0, 0, 0)
    return bool((ours - own).norm() <= own.norm() * (1e-3 if dtype == torch.float32 else 0.1))
