"""Reads how an attention layer of transformers attends, for the kernels of every device."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import Tensor


class AttentionOptions(NamedTuple):
    """Which keys a layer's queries see, and how their products become weights."""

    scale: float
    cap: float | None = None
    """A soft cap: each score becomes `cap * tanh(score / cap)`."""
    window: int | None = None
    """A token sees this many keys, its own included."""
    chunk: int | None = None
    """A token sees the keys from the last multiple of this on."""
    sinks: Tensor | None = None
    """For each head, one more score in the softmax, which has no value."""


def read_options(layer: Any, head_size: int, passed: Mapping[str, Any]) -> AttentionOptions:
    """The options of `layer`, given the keyword arguments that it `passed` to its attention.

    Some layers leave their window or chunk to the mask, so the config is read for those.
    """
    config = getattr(layer, "config", None)
    kinds = getattr(config, "layer_types", None)
    kind = kinds[layer.layer_idx] if kinds else None
    window = passed.get("sliding_window")
    if "sliding_window" not in passed and kind == "sliding_attention":
        window = layer.config.sliding_window
    return AttentionOptions(
        scale=passed.get("scaling") or head_size**-0.5,
        cap=passed.get("softcap"),
        window=window or None,
        chunk=layer.config.attention_chunk_size if kind == "chunked_attention" else None,
        sinks=passed.get("s_aux"),
    )
