import gc
from unittest.mock import create_autospec

import pytest
import torch

from overt.backends.torch.cuda.device import exact_products
from overt.backends.torch.cuda.graphs import Graphs, HostWatch
from overt.backends.torch.cuda.path import first_device, is_meant_for

MATMUL = torch.backends.cuda.matmul


def switches():
    reductions = (f"allow_{kind}_reduced_precision_reduction" for kind in ("fp16", "bf16"))
    names = [name + end for name in reductions for end in ("", "_split_k")]
    names = ["fp32_precision", "allow_fp16_accumulation", *names]
    return [getattr(MATMUL, name) for name in names]


@pytest.mark.parametrize("owner", [MATMUL, torch.backends])
def test_products_are_exact_inside_and_the_switches_are_put_back(owner):
    owner.fp32_precision, MATMUL.allow_fp16_accumulation = "tf32", True
    before, inside = switches(), []
    with pytest.raises(KeyError), exact_products():
        inside = switches()
        raise KeyError
    after = switches()
    owner.fp32_precision, MATMUL.allow_fp16_accumulation = "none", False
    assert inside == ["ieee", False, False, True, False, True]
    assert after == before
    assert MATMUL.fp32_precision == "none"


@pytest.mark.parametrize(
    ("operation", "needs_host"),
    [
        (lambda x: bool(x.any()), True),
        (lambda x: x[x > 0], True),
        (lambda x: x.nonzero(), True),
        (lambda x: x.to("meta"), True),
        (lambda x: x.__setitem__(x > 0, x[1:] * 2), True),
        (lambda x: x.__setitem__(x > 0, 0), False),
        (lambda x: x[x] * 2.0 + torch.tensor(1.0), False),
    ],
)
def test_operations_that_no_graph_can_hold_are_noticed(operation, needs_host):
    x = torch.arange(3)
    with HostWatch() as watch:
        operation(x)
    assert watch.needs_host == needs_host


def test_the_older_switch_for_tf32_is_put_back_too():
    torch.set_float32_matmul_precision("high")
    try:
        with exact_products():
            assert MATMUL.fp32_precision == "ieee"
        assert MATMUL.allow_tf32 and torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision("highest")
        MATMUL.fp32_precision = torch.backends.mkldnn.matmul.fp32_precision = "none"


def test_after_a_failed_capture_every_graph_is_captured_anew_in_another_pool(monkeypatch):
    for name in ("Stream", "CUDAGraph", "graph", "stream", "current_stream"):
        monkeypatch.setattr(torch.cuda, name, create_autospec(getattr(torch.cuda, name)))
    torch.cuda.graph.return_value.__exit__.return_value = False
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", iter("ab").__next__)

    def too_large():
        if not gc.isenabled():
            raise torch.OutOfMemoryError

    graphs = Graphs(torch.device("cuda"))
    graphs.run("small", list)
    graphs.run("small", list)
    with pytest.raises(torch.OutOfMemoryError):
        graphs.run("large", too_large)
    assert gc.isenabled()
    graphs.run("small", list)
    assert [call.args[1] for call in torch.cuda.graph.call_args_list] == ["a", "a", "b"]
    assert torch.cuda.CUDAGraph.return_value.replay.call_count == 3


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA card")
def test_graphs_work_after_one_ran_out_of_memory_in_its_capture():
    x = torch.ones(16, 16, device="cuda")
    out, graphs = torch.empty_like(x), Graphs(x.device)

    def square(spare=1):
        out.copy_(x @ x)
        x.new_empty(spare if torch.cuda.is_current_stream_capturing() else 1)

    for value in (2, 3):
        with pytest.raises(torch.OutOfMemoryError):
            graphs.run("large", lambda: square(1 << 42))
        x.fill_(value)
        graphs.run("small", square)
        assert (out == 16 * value**2).all()


@pytest.mark.parametrize(
    ("device", "device_map", "first"),
    [
        ("cpu", None, "cpu"),
        ("cuda", "auto", "cuda"),
        ("1", 1, "cuda:1"),
        ("a map", {"": 0}, "cuda:0"),
        ("a map", {"model": torch.device("cuda:1"), "lm_head": "cpu"}, "cuda:1"),
        ("a map", {"": "cpu"}, "a map"),
    ],
)
def test_a_card_is_found_however_device_map_names_it(device, device_map, first):
    assert first_device(device, device_map) == first


def test_only_a_card_that_is_there_gets_the_runner(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    names = "cuda", "cuda:1", "cuda:2", "cuda1", "mps"
    assert list(filter(is_meant_for, names)) == ["cuda", "cuda:1"]
