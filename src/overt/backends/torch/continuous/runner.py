"""Runs the scheduler's steps on a transformers model."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from overt.backends.engine.runner import ModelStep
from overt.backends.torch.continuous.attention import Forwards, KVCache, StepAttention, run_model
from overt.backends.torch.continuous.cpu_rows import CpuRows
from overt.backends.torch.continuous.fusion import fused_forwards
from overt.backends.torch.continuous.layout import Layout
from overt.backends.torch.continuous.options import AttentionOptions


class SlotRunner:
    """Follows `overt.backends.engine.runner.Runner`. Each job has one, and all share a lock."""

    def __init__(
        self, model: Any, lock: AbstractContextManager[Any], fused: Forwards | None = None
    ) -> None:
        self._fused = fused or {}
        self._model = model
        self._lock = lock
        self._kv_cache = KVCache()

    def run(self, step: ModelStep) -> Tensor:
        layout = Layout(step)
        self._kv_cache.reserve(step.cache_size, step.most_slots)
        # A prefill chunk may need no logits, but a model cannot be asked for none.
        wanted = layout.logits if len(layout.logits) else np.zeros(1, np.int64)
        device, attention = self._model.device, StepAttention(self._kv_cache, layout)
        tokens = torch.from_numpy(layout.tokens).to(device)
        positions = torch.from_numpy(layout.positions).to(device)
        with self._lock, torch.inference_mode():
            logits = run_model(
                self._model, tokens, positions, torch.from_numpy(wanted), attention, self._fused
            )
        return logits[: len(layout.logits)].float()

    def clear(self) -> None:
        self._kv_cache = KVCache()


def fused_for_cpu(model: Any) -> Forwards:
    """Faster forward methods for a float32 model, whose modules must stay the same from now on."""
    noted: dict[object, AttentionOptions] = {}

    def note(
        layer: object, states: tuple[Tensor, Tensor, Tensor], options: AttentionOptions
    ) -> Tensor:
        noted[layer] = options
        return states[0].new_zeros(*states[0].shape[:2], states[2].shape[2])

    zero = torch.zeros(1, dtype=torch.int64)
    with torch.inference_mode():
        run_model(model, zero, zero, zero, note, {})
    return fused_forwards(model, CpuRows(), noted, join=False)
