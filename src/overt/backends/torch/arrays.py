"""The array operations of the logits processors and the sampler, on torch tensors."""

from typing import Any

import torch
from numpy.typing import NDArray

from overt.backends.engine.arrays import Floats, Ints


class TorchArrays:
    """Follows `overt.backends.engine.arrays.Arrays`."""

    def to_device(self, values: NDArray[Any], scores: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(values).to(scores.device)

    def where(self, condition: torch.Tensor, yes: Any, no: Any) -> torch.Tensor:
        return torch.where(condition, yes, no)

    def best(self, scores: torch.Tensor) -> tuple[Floats, Ints]:
        values, ids = scores.max(-1)
        return values.cpu().numpy(), ids.cpu().numpy()

    def top(self, scores: torch.Tensor, count: int) -> tuple[Floats, Ints]:
        values, ids = scores.topk(count, sorted=False)
        return values.cpu().numpy(), ids.cpu().numpy()

    def total(self, scores: torch.Tensor, temperature: float) -> Floats:
        # The highest score has weight 1. On a CPU, softmax is four times as fast as exp and sum.
        scaled = (scores - scores.amax(-1, keepdim=True)).div_(temperature)
        return scaled.softmax(-1).amax(-1).reciprocal().cpu().numpy()
