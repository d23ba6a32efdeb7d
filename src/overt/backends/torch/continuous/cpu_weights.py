"""Prepacks float32 weights for the CPU's matrix kernels. No weight changes its value.

With few rows, a step waits for the weights to arrive from memory. Most checkpoints are saved in 16
bits, and FBGEMM can keep such weights in 16 bits while it computes in float32, which halves that
wait. Other weights are packed for oneDNN. Both are private parts of torch, so each is tried on a
small matmul first, and a layer that neither serves stays as it is.
"""

import math
import warnings
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TypeAlias

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

Matmul: TypeAlias = Callable[[Tensor], Tensor]
Packer: TypeAlias = Callable[[Tensor, Tensor | None], Matmul | None]

_TOP_HALF_EXPONENT = 15
_FUSABLE = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"))
"""Layers with the same input, which are fused: one wide matmul beats several narrow ones."""


def _pack_fp16(weight: Tensor, bias: Tensor | None) -> Matmul | None:
    """Pack for FBGEMM, if float16 holds every weight exactly after scaling by a power of two."""
    low, high = weight.aminmax()
    scale = 2.0 ** min(_TOP_HALF_EXPONENT - math.frexp(max(-low.item(), high.item()))[1], 24)
    scaled = weight * scale
    if not torch.equal(scaled.half().float(), scaled):
        return None
    with warnings.catch_warnings(action="ignore"):
        packed = torch.ops.quantized.linear_prepack_fp16(scaled, bias)
    matmul, down = torch.ops.quantized.linear_dynamic_fp16.default, torch.tensor(1 / scale)
    return lambda rows: matmul(rows * down, packed)


def _pack_onednn(weight: Tensor, bias: Tensor | None) -> Matmul:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, 16)
    matmul = torch.ops.mkldnn._linear_pointwise.default
    return lambda rows: matmul(rows, packed, bias, "none", [], "")


@cache
def _works(packer: Packer) -> bool:
    """Whether this build has the kernel, and it computes in float32."""
    weight = torch.arange(-512.0, 512.0).reshape(32, 32) / 64
    rows, bias = torch.arange(96.0).reshape(3, 32).sin(), torch.arange(32.0)
    try:
        matmul = packer(weight, bias)
        expected = nn.functional.linear(rows, weight, bias)
        return matmul is not None and torch.allclose(matmul(rows), expected, 1e-5, 1e-4)
    except (AttributeError, RuntimeError, TypeError):
        return False


def pack(weight: Tensor, bias: Tensor | None) -> Matmul | None:
    """The fastest exact linear function for `weight`, [outputs, inputs], or None if none fits."""
    if not weight.is_cpu or weight.dtype != torch.float32:
        return None
    weight, bias = weight.detach().contiguous(), None if bias is None else bias.detach()
    matmuls = (packer(weight, bias) for packer in (_pack_fp16, _pack_onednn) if _works(packer))
    return next(filter(None, matmuls), None)


class PackedLinear(nn.Module):
    def __init__(self, matmul: Matmul) -> None:
        super().__init__()
        self.matmul = matmul

    def forward(self, rows: Tensor) -> Tensor:
        return self.matmul(rows)


class _Fused:
    """Fused layers. The first to be called computes all outputs, and each takes its own part."""

    def __init__(self, matmul: Matmul, widths: list[int]) -> None:
        self._matmul = matmul
        self._widths = widths
        self._waiting: dict[int, tuple[Tensor, Tensor]] = {}
        """For each layer that is still to be called: the input, and its output."""

    def part(self, at: int, rows: Tensor) -> Tensor:
        if at not in self._waiting or self._waiting[at][0] is not rows:
            parts = self._matmul(rows).split_with_sizes(self._widths, -1)
            self._waiting = {number: (rows, part) for number, part in enumerate(parts)}
        return self._waiting.pop(at)[1]


def _fuse(module: nn.Module, names: Sequence[str]) -> None:
    layers = [layer for name in names if type(layer := getattr(module, name, None)) is nn.Linear]
    biases = [layer.bias for layer in layers if layer.bias is not None]
    if len(layers) < len(names) or 0 < len(biases) < len(names) or not layers[0].weight.is_cpu:
        return
    weight = torch.cat([layer.weight for layer in layers])
    if matmul := pack(weight, torch.cat([*biases]) if biases else None):
        fused = _Fused(matmul, [layer.out_features for layer in layers])
        for at, name in enumerate(names):
            setattr(module, name, PackedLinear(partial(fused.part, at)))


def pack_layers(module: nn.Module) -> None:
    """Replace the linear layers under `module` with packed ones, freeing each original."""
    for names in _FUSABLE:
        _fuse(module, names)
    for name in [name for name, _ in module.named_children()]:
        child = getattr(module, name)
        if type(child) not in (nn.Linear, Conv1D):
            pack_layers(child)
        elif name == "wg":  # Hunyuan's router reads this layer's weight itself.
            continue
        elif matmul := pack(child.weight.T if type(child) is Conv1D else child.weight, child.bias):
            setattr(module, name, PackedLinear(matmul))
