import pytest
import torch

from overt.backends.torch.cuda.device import INTERPRETED
from tests.support.interpreter import prepare_interpreter

if INTERPRETED:
    prepare_interpreter()


@pytest.fixture(params=[pytest.param("cpu"), pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Where the kernels run. `test_interpreted.py` runs the CPU's cases in another process."""
    if request.param == "cuda" and (INTERPRETED or not torch.cuda.is_available()):
        pytest.skip("needs an NVIDIA card")
    if request.param == "cpu" and not INTERPRETED:
        pytest.skip("needs TRITON_INTERPRET=1")
    return torch.device("cuda", 0) if request.param == "cuda" else torch.device("cpu")


@pytest.fixture
def half(device):
    """A 16-bit type. The interpreter cannot multiply matrices of bfloat16."""
    return torch.bfloat16 if device.type == "cuda" else torch.float16
