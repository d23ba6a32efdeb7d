import pytest
import torch

from overt.backends.torch.cuda.device import exact_products
from overt.backends.torch.cuda.graphs import HostWatch

MATMUL = torch.backends.cuda.matmul


def switches():
    reductions = (f"allow_{kind}_reduced_precision_reduction" for kind in ("fp16", "bf16"))
    names = [name + end for name in reductions for end in ("", "_split_k")]
    return [getattr(MATMUL, name) for name in ("fp32_precision", "allow_fp16_accumulation", *names)]


@pytest.mark.parametrize("owner", [MATMUL, torch.backends])
def test_products_are_exact_inside_and_the_switches_are_put_back(owner):
    owner.fp32_precision, MATMUL.allow_fp16_accumulation = "tf32", True
    before, inside = switches(), []
    with pytest.raises(KeyError), exact_products(torch.device("cpu"), one_pass=True):
        inside = switches()
        raise KeyError
    after = switches()
    owner.fp32_precision, MATMUL.allow_fp16_accumulation = "none", False
    assert inside == ["ieee", *[False] * 5]
    assert after == before
    assert MATMUL.fp32_precision == "none"


@pytest.mark.parametrize(
    ("operation", "needs_host"),
    [
        (lambda x: bool(x.any()), True),
        (lambda x: x[x > 0], True),
        (lambda x: x.nonzero(), True),
        (lambda x: x.to("meta"), True),
        (lambda x: x[x] * 2.0 + torch.tensor(1.0), False),
    ],
)
def test_operations_that_no_graph_can_hold_are_noticed(operation, needs_host):
    x = torch.arange(3)
    with HostWatch() as watch:
        operation(x)
    assert watch.needs_host == needs_host
