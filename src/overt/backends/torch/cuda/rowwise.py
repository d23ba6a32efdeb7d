"""Launches the kernels that work on one row at a time: norms, gates, rotation, softmax weights."""

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from overt.backends.torch.cuda import layer_kernels as kernels
from overt.backends.torch.cuda.device import INTERPRETED, selected


def _blocks(x: Tensor) -> tuple[int, tuple[int], dict[str, int]]:
    """The rows of `x`, a grid for them, and a launch shape that depends only on their width."""
    width, block = x.shape[-1], next_power_of_2(x.shape[-1])
    rows, at_once = x.numel() // width, max(2048 // block, 1)
    shape = {"WIDTH": width, "ROWS": at_once, "BLOCK": block, "num_warps": 4 + 4 * (block > 2048)}
    return rows, (cdiv(rows, at_once),), shape


def mean(x: Tensor) -> Tensor:
    """`x.mean(-1, keepdim=True)`. torch's own picks its order of summation by the shape."""
    (rows, grid, shape), out = _blocks(x), x.new_empty(*x.shape[:-1], 1)
    kernels.mean[grid](x.contiguous(), out, rows, **shape)
    return out


def rms_norm(x: Tensor, weight: Tensor, eps: float, *, gemma: bool) -> Tensor:
    (rows, grid, shape), out = _blocks(x), x.new_empty(x.shape)
    kernels.rms_norm[grid](x.contiguous(), weight, out, rows, float(eps), GEMMA=gemma, **shape)
    return out


def gate(gates: Tensor, ups: Tensor, *, gelu: bool) -> Tensor:
    """`activation(gates) * ups`. Each may be some columns of a wider tensor."""
    out, width = gates.new_empty(gates.shape), gates.shape[-1]
    gates, ups = gates.reshape(-1, width), ups.reshape(-1, width)
    block = min(next_power_of_2(width), 2048)
    grid = len(gates), cdiv(width, block)
    kernels.gate[grid](gates, ups, out, gates.stride(0), ups.stride(0), width, block, gelu)
    return out


def rotate(queries: Tensor, keys: Tensor, cos: Tensor, sin: Tensor) -> None:
    """Rotate states of [tokens, heads, size] in place. A token's heads must lie side by side."""
    tokens, heads, size = queries.shape
    kernels.rotate[tokens, cdiv(heads, 16)](
        *(queries, keys, cos.contiguous(), sin.contiguous(), queries.stride(0), keys.stride(0)),
        *(heads, keys.shape[1], size // 2, 16, next_power_of_2(size // 2)),
    )


def total_weight(scores: Tensor, temperature: float) -> Tensor:
    """Each row's sum of exp((score - highest score) / temperature), in float32."""
    rows, width = scores.shape
    out, block = scores.new_empty(rows, dtype=torch.float32), 128 if INTERPRETED else 4096
    with selected(scores.device):
        kernels.total_weight[(rows,)](
            scores.contiguous(), out, float(temperature), width, block, num_warps=8
        )
    return out
