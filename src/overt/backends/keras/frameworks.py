"""What differs between JAX and TensorFlow: starting Keras, devices, and compiling a function."""

import importlib
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from overt.errors import InputError

FrameworkArray: TypeAlias = Any
Forward: TypeAlias = Callable[
    [FrameworkArray, FrameworkArray, FrameworkArray], tuple[FrameworkArray, FrameworkArray]
]
"""Takes the tokens, the cache and the first token's position; gives logits and the new cache."""


def start_keras(framework: str) -> None:
    """Import Keras on `framework`. Keras binds itself to one for the life of the process."""
    if "keras" not in sys.modules:
        # KerasHub imports TensorFlow even on JAX, which by default logs a screen of C++ notices.
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    with _variable("KERAS_BACKEND", framework):
        import keras

    if keras.config.backend() != framework:
        raise InputError(
            f"Keras already runs on {keras.config.backend()} in this process, "
            f"and cannot change to {framework}",
            f"use {framework} in a process of its own, "
            f"or set KERAS_BACKEND={framework} before keras is imported",
        )


def start_transformers() -> None:
    """Import transformers without its notice that PyTorch is missing."""
    with _variable("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1"):
        importlib.import_module("transformers")


@contextmanager
def _variable(name: str, value: str) -> Iterator[None]:
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before


def find_device(framework: str, wanted: str) -> str:
    """Keras' name for the device `wanted`, such as `gpu:1` for `cuda:1`."""
    start_keras(framework)
    present = _devices(framework)
    if wanted == "auto":
        return present[0]
    name = re.sub("^cuda", "gpu", wanted)
    name = name if ":" in name else f"{name}:0"
    if name not in present:
        raise InputError(
            f"device is {wanted}, but {framework} finds only {', '.join(present)}",
            f"pass one of these, or install a build of {framework} for that device",
        )
    return name


def _devices(framework: str) -> list[str]:
    """The devices that `framework` finds, accelerators first."""
    if framework == "jax":
        import jax

        kinds = [jax.local_devices(), jax.local_devices(backend="cpu")]
        names = [f"{device.platform}:{i}" for kind in kinds for i, device in enumerate(kind)]
        return list(dict.fromkeys(names))
    import tensorflow as tf

    gpus = range(len(tf.config.get_visible_devices("GPU")))
    return [*(f"gpu:{i}" for i in gpus), "cpu:0"]


def compile_for_jax(forward: Forward, variables: Sequence[Any]) -> Forward:
    """JIT-compile `forward`, anew for each shape. Its cache argument is donated, so is lost."""
    import jax
    import keras

    # As arguments, the weights are not copied into each compiled program.
    def pure(
        weights: list[FrameworkArray], *inputs: FrameworkArray
    ) -> tuple[FrameworkArray, FrameworkArray]:
        scope = keras.StatelessScope(state_mapping=list(zip(variables, weights, strict=True)))
        # By default, a GPU or TPU multiplies float32 matrices with fewer bits.
        with scope, jax.default_matmul_precision("highest"):
            return forward(*inputs)

    compiled = jax.jit(pure, donate_argnums=2)
    weights = [variable.value for variable in variables]
    return lambda *inputs: compiled(weights, *inputs)


def compile_for_tensorflow(forward: Forward, cache: Sequence[int | None], dtype: str) -> Forward:
    """Trace `forward` into one graph for all shapes. XLA would take minutes for each shape."""
    import tensorflow as tf

    # By default, a GPU multiplies float32 matrices with fewer bits.
    tf.config.experimental.enable_tensor_float_32_execution(False)
    signature = [
        tf.TensorSpec((None, None), "int32"),
        tf.TensorSpec(cache, dtype),
        tf.TensorSpec((), "int32"),
    ]
    compiled: Forward = tf.function(forward, input_signature=signature, autograph=False)
    return compiled
