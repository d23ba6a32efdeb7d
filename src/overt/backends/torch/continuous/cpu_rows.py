"""Norms, gates and rotation for the CPU, in as few of torch's operations as possible.

Between two products the processor's caches hold only weights, so each operation starts cold.
"""

import torch
from torch import Tensor
from torch.nn import functional


class CpuRows:
    """Follows `overt.backends.torch.continuous.fusion.RowOperations`, in float32."""

    def __init__(self) -> None:
        self._eps: dict[float, Tensor] = {}
        self._angles: tuple[Tensor, Tensor, Tensor] | None = None
        """The last sines that were given, with their cosines and sines ready for `rotate`."""

    def rms_norm(self, x: Tensor, weight: Tensor, eps: float, *, gemma: bool) -> Tensor:
        if eps not in self._eps:
            self._eps[eps] = torch.tensor(eps)
        length = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
        scale = torch.addcmul(self._eps[eps], length, length, value=1 / x.shape[-1]).rsqrt_()
        return (x * scale).mul_(1 + weight if gemma else weight)

    def gate(self, gates: Tensor, ups: Tensor, *, gelu: bool) -> Tensor:
        active = functional.gelu(gates, approximate="tanh") if gelu else functional.silu(gates)
        return active.mul_(ups)

    def rotate(self, queries: Tensor, keys: Tensor, cos: Tensor, sin: Tensor) -> None:
        half = sin.shape[-1] // 2
        if self._angles is None or self._angles[0] is not sin:
            signed = torch.cat([-sin[..., :half], sin[..., half:]], -1)
            self._angles = sin, cos.transpose(0, 1), signed.transpose(0, 1)
        _, cos, signed = self._angles
        for states in (queries, keys):
            torch.addcmul(states * cos, states.roll(half, -1), signed, out=states)
