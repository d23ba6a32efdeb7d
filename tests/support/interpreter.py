"""Prepares Triton's interpreter, which runs kernels on a CPU, to stand in for a card."""

from dataclasses import replace

import numpy as np


def prepare_interpreter():
    from triton.runtime import interpreter

    builder, patch, patched = interpreter.interpreter_builder, interpreter._patch_lang, set()

    def dot(left, right, total, *_):
        """Sums each cell in one order, as a card does. In numpy's BLAS, a row's place matters."""
        factors = (side.data.astype(np.float32, order="C") for side in (left, right))
        return interpreter.TensorHandle(
            np.einsum("mk,kn->mn", *factors) + total.data, total.dtype.scalar
        )

    def patch_once(function):
        """For speed: the interpreter replaces all of `triton.language` anew for each call."""
        if function.__module__ not in patched:
            patched.add(function.__module__)
            patch(function)
        return interpreter._LangPatchScope()

    builder.create_dot, interpreter._patch_lang = dot, patch_once
    # It would repeat each integer operation in 64 bits, for an assertion that is switched off.
    builder.options = replace(builder.options, sanitize_overflow=False)
