"""Prefill and decode steps of a KerasHub model. Import this module after `start_keras`."""

import math
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import keras_hub
import numpy as np
from numpy.typing import NDArray

from overt.backends.engine.tokenizer import context_size
from overt.backends.keras.architectures import ARCHITECTURES, ModelConfig
from overt.backends.keras.frameworks import FrameworkArray, compile_for_jax, compile_for_tensorflow

_CHUNK = 64
_SMALLEST_STATIC_CACHE = 256
_POSITION_AXIS = 3


class Network:
    """A KerasHub model, compiled. Its KV cache is passed in and out of each call.

    A cache has the axes (row, layer, key or value, position, head, feature). KerasHub writes all
    its rows at one position, and masks what lies after that. JAX takes seconds to compile each
    shape, so there the counts of rows and positions are powers of two.
    """

    def __init__(self, folder: Path, config: ModelConfig, dtype: str, device: str) -> None:
        self._dtype, self._device = dtype, device
        self._context = context_size(config) or sys.maxsize
        self._layers, *self._heads = _key_value_shape(config)
        with keras.device(device):
            self._model = _load_model(folder, config, dtype)
        self._static = keras.config.backend() == "jax"
        if self._static:
            self._compiled = compile_for_jax(self._forward, self._model.variables)
        else:
            self._compiled = compile_for_tensorflow(self._forward, self._shape(None, None), dtype)

    def prefill(self, tokens: Sequence[int]) -> FrameworkArray:
        """A KV cache of one row that holds `tokens`, computed in chunks."""
        size = self._size_for(len(tokens) + 1)
        width = min(_CHUNK, size)
        padded = _padded(tokens, size)[None]
        with keras.device(self._device):
            cache = keras.ops.zeros(self._shape(1, size), self._dtype)
            for wanted in range(0, len(tokens), width):
                # The last chunk overlaps the one before, rather than reach past the context.
                start = min(wanted, size - width)
                _, cache = self._compiled(padded[:, start : start + width], cache, np.int32(start))
        return cache

    def join(self, caches: Sequence[FrameworkArray]) -> FrameworkArray:
        """One cache with the rows of `caches`, which hold equally many tokens."""
        with keras.device(self._device):
            return keras.ops.concatenate(list(caches), axis=0)

    def select(self, cache: FrameworkArray, rows: Sequence[int]) -> FrameworkArray:
        """A cache that starts with these rows, which may repeat. It may have spare rows."""
        count = _power_of_two(len(rows)) if self._static else len(rows)
        if count == cache.shape[0] and list(rows) == list(range(len(rows))):
            return cache
        with keras.device(self._device):
            return keras.ops.take(cache, _padded(rows, count), axis=0)

    def step(
        self, tokens: Sequence[int], cache: FrameworkArray, position: int
    ) -> tuple[NDArray[np.float32], FrameworkArray]:
        """Decode one token in each row. Returns the next token's logits and the new cache."""
        with keras.device(self._device):
            if (size := cache.shape[_POSITION_AXIS]) <= position:
                margins = [(0, 0)] * len(cache.shape)
                margins[_POSITION_AXIS] = (0, self._size_for(position + 1) - size)
                cache = keras.ops.pad(cache, margins)
            column = _padded(tokens, cache.shape[0])[:, None]
            logits, cache = self._compiled(column, cache, np.int32(position))
        return np.array(logits)[: len(tokens)], cache

    def _forward(
        self, tokens: FrameworkArray, cache: FrameworkArray, position: FrameworkArray
    ) -> tuple[FrameworkArray, FrameworkArray]:
        _, hidden, cache = self._model.call_with_cache(tokens, cache, position)
        # The compiler drops the unused logits of the other positions.
        logits = self._model.backbone.token_embedding(hidden[:, -1:], reverse=True)
        return keras.ops.cast(logits[:, 0], "float32"), cache

    def _shape(self, rows: int | None, size: int | None) -> tuple[int | None, ...]:
        return (rows, self._layers, 2, size, *self._heads)

    def _size_for(self, tokens: int) -> int:
        """The cache length for `tokens`, rounded up little, as a step's time grows with it."""
        if self._static:
            return min(max(_power_of_two(tokens), _SMALLEST_STATIC_CACHE), self._context)
        return min(math.ceil(tokens / _CHUNK) * _CHUNK, self._context)


def _key_value_shape(config: ModelConfig) -> tuple[int, int, int]:
    """The layers, the key-value heads, and the size of a head."""
    if config["model_type"] == "gpt2":
        return config["n_layer"], config["n_head"], config["n_embd"] // config["n_head"]
    head_dim = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    return config["num_hidden_layers"], config["num_key_value_heads"], head_dim


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def _padded(numbers: Sequence[int], length: int) -> NDArray[np.int32]:
    return np.array([*numbers, *[0] * (length - len(numbers))], "int32")


def _load_model(folder: Path, config: ModelConfig, dtype: str) -> Any:
    """KerasHub's causal model, with the checkpoint's weights in `dtype`."""
    # This scope defers initialising variables until it ends, so the checkpoint's values can replace
    # the random initialisers, which JAX would compile anew for each shape.
    with keras.StatelessScope() as scope:
        backbone = keras_hub.models.Backbone.from_preset(str(folder), dtype=dtype)
        for weight in backbone.weights:
            if (value := scope.get_current_value(weight)) is None:
                raise ValueError(f"KerasHub reads nothing into {weight.path}")
            weight._initializer = _constant(value)
    # Several converters and layers put an epsilon of their own in place of the model's.
    epsilon = config["layer_norm_epsilon" if config["model_type"] == "gpt2" else "rms_norm_eps"]
    for layer in backbone._flatten_layers():
        if hasattr(layer, "epsilon"):
            layer.epsilon = float(epsilon)
    model_class = getattr(keras_hub.models, ARCHITECTURES[config["model_type"]].model_class)
    return model_class(backbone=backbone, preprocessor=None, compile=False)


def _constant(value: FrameworkArray) -> Callable[..., FrameworkArray]:
    return lambda shape, dtype: value
