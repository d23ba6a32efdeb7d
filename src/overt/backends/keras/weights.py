"""Builds a KerasHub model from a staged checkpoint. Import this module after `start_keras`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import keras_hub

from overt.backends.keras.architectures import ARCHITECTURES, Config, norm_epsilon
from overt.backends.keras.frameworks import Tensor


def load_model(folder: Path, config: Config, dtype: str) -> Any:
    """KerasHub's causal model, with the checkpoint's weights in `dtype`."""
    # In this scope a variable starts only at its end, so the checkpoint's value can replace the
    # random one, whose generator JAX would compile anew for each shape.
    with keras.StatelessScope() as scope:
        backbone = keras_hub.models.Backbone.from_preset(str(folder), dtype=dtype)
        for weight in backbone.weights:
            if (value := scope.get_current_value(weight)) is None:
                raise ValueError(f"KerasHub reads nothing into {weight.path}")
            weight._initializer = _giving(value)
    # Several converters and layers put an epsilon of their own in place of the model's.
    for layer in backbone._flatten_layers():
        if hasattr(layer, "epsilon"):
            layer.epsilon = norm_epsilon(config)
    model_class = getattr(keras_hub.models, ARCHITECTURES[config["model_type"]].model_class)
    return model_class(backbone=backbone, preprocessor=None, compile=False)


def _giving(value: Tensor) -> Callable[..., Tensor]:
    return lambda shape, dtype: value
