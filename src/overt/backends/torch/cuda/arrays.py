"""The sampler's array operations for the CUDA runner."""

from torch import Tensor

from overt.backends.torch.arrays import TorchArrays
from overt.backends.torch.cuda.rowwise import total_weight


class TritonArrays(TorchArrays):
    """Reads the logits once for the softmax's total, where torch's operations take six passes."""

    def samples_on_device(self, scores: Tensor) -> bool:
        return True  # Under the interpreter too.

    def total(self, scores: Tensor, temperature: float) -> Tensor:
        return total_weight(scores, temperature).double()
