"""The load-time check of attention, at a card's sizes, with torch standing in for the kernels."""

import pytest
import torch

pytest.importorskip("triton")

from overt.backends.torch.continuous.options import AttentionOptions
from overt.backends.torch.cuda import attention_check
from overt.backends.torch.cuda.attention import LayerShape

SHAPE, SLOTS = LayerShape(7, 1, 128, 128), 1 << 16
FAULTS = {
    "a block of 64 keys is skipped": lambda q, k: (k >= 768) & (k < 832),
    "an early block is skipped": lambda q, k: (k >= 256) & (k < 320) & (q >= 320),
    "keys 64 to 447 are skipped": lambda q, k: (k >= 64) & (k < 448) & (q >= 448),
    "all but the first split is dropped": lambda q, k: k >= 512,
    "a split is skipped": lambda q, k: (k >= 1024) & (k < 1536),
    "only the own key is seen": lambda q, k: k != q,
    "the own key is skipped": lambda q, k: k == q,
    "a token sees the next one": None,
    "the scale is 10% off": None,
    "the window is ignored": None,
    "high slots wrap around": None,
    "every row reads the first": None,
}


class TorchAttention:
    """torch's own kernel, in the cache's type, behind the interface of `TiledAttention`."""

    def __init__(self, fault):
        self.fault = fault

    def plan(self, table, rows, starts, counts):
        self.table, self.segments = table.long(), list(zip(rows, starts, counts, strict=True))

    def __call__(self, queries, cache, options):
        fault, results = self.fault, []
        pieces = queries.split([int(count) for *_, count in self.segments])
        for piece, (row, start, count) in zip(pieces, self.segments, strict=True):
            slots = self.table[0 if fault == "every row reads the first" else row, : start + count]
            slots = slots % (SLOTS // 2) if fault == "high slots wrap around" else slots
            k, q = torch.arange(start + count), torch.arange(start, start + count)[:, None]
            seen = k <= q + (fault == "a token sees the next one")
            if options.window and fault != "the window is ignored":
                seen &= q - k < options.window
            if skipped := FAULTS.get(fault):
                seen &= ~skipped(q, k)
            states = (each.transpose(0, 1) for each in (piece, cache[0][slots], cache[1][slots]))
            scale = options.scale * (0.9 if fault == "the scale is 10% off" else 1)
            attend = torch.nn.functional.scaled_dot_product_attention
            results.append(attend(*states, seen, scale=scale, enable_gqa=True).transpose(0, 1))
        return torch.cat(results)


def passes(fault, dtype, window, monkeypatch):
    def store(keys, values, cache, slots):
        cache[0][slots], cache[1][slots] = keys, values

    monkeypatch.setattr(attention_check, "store", store)
    cache = [each.zero_() for each in SHAPE.new_cache(SLOTS, dtype, torch.device("cpu"))]
    layer = SHAPE, AttentionOptions(128**-0.5, window=window)
    return attention_check.attention_is_right(TorchAttention(fault), layer, cache, 2048)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("window", [None, 4096])
def test_right_attention_passes(dtype, window, monkeypatch):
    assert passes(None, dtype, window, monkeypatch)


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_caught_in_bfloat16(fault, monkeypatch):
    assert not passes(fault, torch.bfloat16, 4096 if "window" in fault else None, monkeypatch)
