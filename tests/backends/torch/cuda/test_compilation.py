"""Every kernel compiles for the A100 and the H100, as the launchers call it. No card is needed."""

import os

import pytest
import torch

triton = pytest.importorskip("triton")

from triton.backends.compiler import GPUTarget  # noqa: E402
from triton.runtime.jit import JITFunction  # noqa: E402

from overt.backends.torch.continuous.options import AttentionOptions  # noqa: E402
from overt.backends.torch.cuda import (  # noqa: E402
    attention,
    attention_kernels,
    layer_kernels,
    products,
    rowwise,
)
from overt.backends.torch.cuda.attention import LayerShape  # noqa: E402
from overt.backends.torch.cuda.device import INTERPRETED  # noqa: E402

pytestmark = [pytest.mark.slow, pytest.mark.skipif(INTERPRETED, reason="nothing is compiled")]

SHARED_MEMORY = {80: 163 * 1024, 90: 227 * 1024}
SMALLEST_SHARED_MEMORY = 99 * 1024
"""That of sm_86 and sm_89, which run the same instructions as sm_80."""
BF16, FP16, FP32 = torch.bfloat16, torch.float16, torch.float32
LAYERS = {
    "qwen2.5-7b": (LayerShape(28, 4, 128, 128), {}),
    "gpt-oss": (LayerShape(64, 8, 64, 64), {"window": 128, "sinks": True}),
    "phi-2": (LayerShape(32, 32, 80, 80), {}),
    "starcoder": (LayerShape(48, 1, 128, 128), {}),
    "deepseek-v3": (LayerShape(128, 128, 192, 128), {}),
    "gemma4": (LayerShape(32, 4, 512, 512), {}),
    "gemma2": (LayerShape(16, 8, 256, 256), {"window": 4096, "cap": 50.0}),
}


def cases(every, usual):
    heavy = pytest.mark.skipif(
        not os.environ.get("OVERT_TEST_HEAVY"), reason="needs OVERT_TEST_HEAVY=1"
    )
    return [
        pytest.param(*case, id="-".join(map(str, case)), marks=() if case in usual else heavy)
        for case in every
    ]


TARGETS = [(card, dtype) for card in SHARED_MEMORY for dtype in (BF16, FP16, FP32)]


class Driver:
    """Names a card for Triton's compiler."""

    def __init__(self, card):
        self.get_current_target = lambda: GPUTarget("cuda", card, 32)
        self.get_current_device = lambda: f"sm_{card}"
        self.get_current_stream = lambda _: None


@pytest.fixture
def compiled(card, monkeypatch):
    """The kernels that a test launches, which are compiled and not run."""
    found, run = [], JITFunction.run

    def compile_only(kernel, *args, warmup, **options):
        found.append(run(kernel, *args, warmup=True, **options))

    monkeypatch.setattr(triton.runtime.driver, "_active", Driver(card))
    monkeypatch.setattr(JITFunction, "run", compile_only)
    return found


def check(compiled, card, names):
    assert {kernel.name for kernel in compiled} == names
    for kernel in compiled:
        assert kernel.asm["cubin"]
        assert kernel.metadata.shared <= (SMALLEST_SHARED_MEMORY if card == 80 else 227 * 1024)
        assert "tf32" not in kernel.asm["ptx"].replace("test_", "")


def kernels_of(module):
    found = (name for name, value in vars(module).items() if isinstance(value, JITFunction))
    return {name for name in found if not name.startswith("_")}


@pytest.mark.parametrize(
    ("card", "dtype", "model"),
    cases(
        [(*target, model) for target in TARGETS for model in LAYERS],
        [(90, BF16, "qwen2.5-7b"), (80, FP16, "gpt-oss"), (80, FP32, "gemma4")],
    ),
)
def test_attention(compiled, card, dtype, model):
    (shape, options), cpu = LAYERS[model], torch.device("cpu")
    sinks = torch.zeros(shape.heads, dtype=dtype) if options.get("sinks") else None
    options = AttentionOptions(0.1, **{**options, "sinks": sinks})
    tiled = attention.TiledAttention([shape], 128, cpu, wide=True, split=True)
    cache = shape.new_cache(128, dtype, cpu)
    for tokens in (128, 96):
        attention.store(cache[0][:tokens], cache[1][:tokens], cache, torch.arange(tokens))
        tiled(torch.empty(tokens, shape.heads, shape.key, dtype=dtype), cache, options)
    check(compiled, card, kernels_of(attention_kernels))
    half = len(compiled) // 2
    assert compiled[:half] == compiled[half:], "another number of tokens compiled a kernel again"


@pytest.mark.parametrize(("card", "dtype"), cases(TARGETS, [(90, BF16), (80, FP32)]))
def test_the_other_kernels(compiled, card, dtype):
    x, weight = torch.empty(16, 3584, dtype=dtype), torch.empty(512, 3584, dtype=dtype)
    products.linear(x, weight)
    products.linear(x[:, :1000], weight[:, :1000].T.contiguous().T, weight[0, :512])
    rowwise.mean(x)
    rowwise.rms_norm(x, weight[0], 1e-6, gemma=card == 80)
    rowwise.gate(x, x, gelu=card == 80)
    rowwise.rotate(x.view(16, 28, 128), x.view(16, 28, 128)[:, :4], x[:, :128], x[:, :128])
    rowwise.total_weight(torch.empty(2, 152064, dtype=dtype), 0.8)
    check(compiled, card, kernels_of(layer_kernels))


@pytest.mark.parametrize(("card", "dtype"), cases([t for t in TARGETS if t[1] != FP32], []))
def test_every_tile_of_the_product(compiled, card, dtype):
    x, weight = torch.empty(16, 3584, dtype=dtype), torch.empty(512, 3584, dtype=dtype)
    for tile in products.TILES:
        products.tiled_product(tile, x, weight, None)
    assert len(set(compiled)) == len(products.TILES)
    assert max(kernel.metadata.shared for kernel in compiled) <= SHARED_MEMORY[card]
