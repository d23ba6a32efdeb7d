"""Rearranges float32 weights once for the CPU's matrix kernels. No weight changes its value.

With few rows, a step waits for the weights to arrive from memory. Most checkpoints are saved in 16
bits, and FBGEMM can keep such weights in 16 bits while it computes in float32, which halves that
wait. Other weights are packed for oneDNN. Both are private parts of torch, so each is tried on a
small product first, and a layer that neither serves stays as it is.
"""

import math
import warnings
from collections.abc import Callable
from functools import cache
from typing import TypeAlias

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

Product: TypeAlias = Callable[[Tensor], Tensor]
Packer: TypeAlias = Callable[[Tensor, Tensor | None], Product | None]

_TOP_HALF_EXPONENT = 15


def _halved(weight: Tensor, bias: Tensor | None) -> Product | None:
    """None unless float16 holds every weight exactly, once a power of two has moved them up."""
    low, high = weight.aminmax()
    scale = 2.0 ** min(_TOP_HALF_EXPONENT - math.frexp(max(-low.item(), high.item()))[1], 24)
    scaled = weight * scale
    if not torch.equal(scaled.half().float(), scaled):
        return None
    with warnings.catch_warnings(action="ignore"):
        packed = torch.ops.quantized.linear_prepack_fp16(
            scaled, None if bias is None else bias * scale
        )
    product, back = torch.ops.quantized.linear_dynamic_fp16.default, torch.tensor(1 / scale)
    return lambda rows: product(rows, packed).mul_(back)


def _blocked(weight: Tensor, bias: Tensor | None) -> Product:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, 16)
    product = torch.ops.mkldnn._linear_pointwise.default
    return lambda rows: product(rows, packed, bias, "none", [], "")


@cache
def _works(packer: Packer) -> bool:
    """Whether this build has the kernel, and it computes in float32."""
    weight = torch.arange(-512.0, 512.0).reshape(32, 32) / 64
    rows, bias = torch.arange(96.0).reshape(3, 32).sin(), torch.arange(32.0)
    try:
        product = packer(weight, bias)
        expected = nn.functional.linear(rows, weight, bias)
        return product is not None and torch.allclose(product(rows), expected, 1e-5, 1e-4)
    except (AttributeError, RuntimeError, TypeError):
        return False


def pack(weight: Tensor, bias: Tensor | None) -> Product | None:
    """The fastest exact product with `weight`, which is [outputs, inputs], if there is one."""
    if not weight.is_cpu or weight.dtype != torch.float32:
        return None
    weight, bias = weight.detach().contiguous(), None if bias is None else bias.detach()
    products = (packer(weight, bias) for packer in (_halved, _blocked) if _works(packer))
    return next(filter(None, products), None)


class PackedLinear(nn.Module):
    def __init__(self, product: Product) -> None:
        super().__init__()
        self.product = product

    def forward(self, rows: Tensor) -> Tensor:
        return self.product(rows)


def pack_layers(module: nn.Module) -> None:
    """Replace the plain linear layers under `module`, freeing each as it goes."""
    for name in [name for name, _ in module.named_children()]:
        child = getattr(module, name)
        if type(child) not in (nn.Linear, Conv1D):
            pack_layers(child)
        elif product := pack(child.weight.T if type(child) is Conv1D else child.weight, child.bias):
            setattr(module, name, PackedLinear(product))
