"""The array operations of the logits processors and the sampler, on torch tensors.

On a GPU, torch picks the order of a float sum by the batch's shape, which changes its last bits.
So every sum there is of integers, and a draw depends on its own row and random number alone.
"""

import math
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from overt.backends.engine.arrays import NO_TOKEN, Arrays, Floats, Ints, Maths, Values, in_order

_ONE = 2.0**56
"""1 in fixed point. Probabilities and entropies add up to far less than the 128 that fits."""
_BLOCK = 128


class DeviceMaths(Maths):
    """Computes on the tensors' device."""

    xp: Any = torch
    most_cells = 1 << 23

    def cumsum(self, values: Tensor) -> Tensor:
        return (values * _ONE).long().cumsum(-1).double() / _ONE

    def sum(self, values: Tensor) -> Tensor:
        return (values * _ONE).long().sum(-1, keepdim=True).double() / _ONE

    def argsort(self, values: Tensor) -> Tensor:
        return values.argsort(dim=-1, stable=True)

    def take(self, values: Tensor, places: Tensor) -> Tensor:
        return values.gather(-1, places)

    def search(self, ascending: Tensor, draws: Floats) -> Tensor:
        return torch.searchsorted(ascending, _upload(draws, ascending), right=True)

    def to_host(self, values: Tensor) -> NDArray[Any]:
        return values.cpu().numpy()


class TorchArrays(Arrays):
    """Works on logits that are tensors."""

    xp: Any = torch

    def samples_on_device(self, scores: Tensor) -> bool:
        """Whether candidates stay on the device. That needs float64, which not all devices have."""
        return scores.is_cuda

    def maths(self, scores: Tensor) -> Maths:
        return DeviceMaths() if self.samples_on_device(scores) else Maths()

    def to_device(self, values: NDArray[Any], scores: Tensor) -> Tensor:
        return _upload(values, scores)

    def zeros(self, rows: int, dtype: str, scores: Tensor) -> Tensor:
        return scores.new_zeros((rows, scores.shape[1]), dtype=getattr(torch, dtype))

    def float32(self, scores: Tensor, *, copy: bool) -> Tensor:
        return scores.to(torch.float32, copy=copy)

    def nonzero(self, values: Tensor) -> tuple[Tensor, ...]:
        if values.is_cpu:  # numpy's is several times as fast.
            return tuple(map(torch.from_numpy, super().nonzero(values.numpy())))
        return values.nonzero(as_tuple=True)

    def best(self, scores: Tensor) -> Ints:
        values, ids = scores.max(-1)
        return torch.where(values > -math.inf, ids, NO_TOKEN).cpu().numpy()

    def top(self, scores: Tensor, count: int) -> tuple[Values, Values]:
        if not self.samples_on_device(scores):
            values, ids = scores.topk(count, sorted=False)
            return in_order(values.float().cpu().numpy(), ids.cpu().numpy())
        ids = _top_ids(scores, count)
        # Adding 0 turns -0 into 0, which some of torch's sorts would tell apart.
        values, order = (scores.gather(-1, ids) + 0.0).sort(descending=True, stable=True)
        return values.double(), ids.gather(-1, order)

    def total(self, scores: Tensor, temperature: float) -> Values:
        scaled = (scores - scores.amax(-1, keepdim=True).float()).div_(temperature)
        if not self.samples_on_device(scores):
            # The top score has weight 1. On a CPU, softmax is four times as fast as exp and sum.
            return scaled.softmax(-1).amax(-1).reciprocal().cpu().numpy()
        one = 2.0 ** (62 - scores.shape[1].bit_length())
        return scaled.exp_().mul_(one).sum(-1, dtype=torch.int64).double() / one

    def logprobs(self, scores: Tensor, rows: Ints, tokens: Ints) -> Floats:
        at = _upload(rows, scores)
        total = torch.as_tensor(self.total(scores, 1.0), device=scores.device)
        shifted = scores[at, _upload(tokens, scores)].float() - scores.amax(-1)[at].float()
        return (shifted - total.log()[at]).cpu().numpy()


def _upload(values: NDArray[Any], beside: Tensor) -> Tensor:
    # CUDA stages such a copy before it returns, so there is no need to wait for the device.
    return torch.from_numpy(values).to(beside.device, non_blocking=beside.is_cuda)


def _top_ids(scores: Tensor, count: int) -> Tensor:
    """The ids of each row's `count` highest scores, highest id first."""
    rows, width = scores.shape
    if count == width:
        return torch.arange(width - 1, -1, -1, device=scores.device).expand(rows, -1)
    if width % _BLOCK or 4 * count * _BLOCK > width:
        ids = scores.topk(count, sorted=False).indices
    else:  # They lie in the blocks with the highest maxima, and finding those reads a row once.
        blocks = scores.reshape(rows, -1, _BLOCK)
        best = blocks.amax(-1).topk(count, sorted=False).indices
        inside = blocks.gather(1, best[..., None].expand(-1, -1, _BLOCK)).flatten(1)
        at = inside.topk(count, sorted=False).indices
        ids = best.gather(1, at // _BLOCK) * _BLOCK + at % _BLOCK
    return ids.sort(descending=True).values
