"""Each kernel beside plain torch in float64, and with the same bits in any step."""

import numpy as np
import pytest
import torch
from torch.nn import functional

pytest.importorskip("triton")

from overt.backends.torch.continuous.options import AttentionOptions
from overt.backends.torch.cuda import products, rowwise
from overt.backends.torch.cuda.attention import SPLIT, LayerShape, TiledAttention, store
from overt.backends.torch.cuda.attention_check import attention_is_right
from overt.backends.torch.cuda.device import INTERPRETED
from overt.backends.torch.cuda.products import ProductShape

LENGTH = 2 * SPLIT + 7
LAYERS = {
    "grouped": (LayerShape(7, 1, 16, 16), {}),
    "small values": (LayerShape(2, 2, 24, 8), {"cap": 1.5}),
    "window and sinks": (LayerShape(4, 2, 16, 16), {"window": 19, "sinks": True}),
    "chunks": (LayerShape(4, 1, 16, 16), {"chunk": SPLIT + 8}),
    "a large group": (LayerShape(20, 1, 8, 8), {}),
}


def random(device, dtype, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(device, dtype)


def close(ours, exact):
    tolerance = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}[ours.dtype]
    return ours.shape == exact.shape and (ours - exact).abs().max() <= tolerance * exact.abs().max()


def plain_attention(queries, keys, values, options):
    group = queries.shape[1] // keys.shape[1]
    keys, values = (states.double().repeat_interleave(group, 1) for states in (keys, values))
    scores = torch.einsum("qhd,khd->hqk", queries.double(), keys) * options.scale
    if options.cap:
        scores = options.cap * (scores / options.cap).tanh()
    key = torch.arange(len(keys), device=keys.device)
    query, chunk = key[-len(queries) :, None], options.chunk or len(keys)
    seen = (key <= query) & (query - key < (options.window or len(keys)))
    scores = scores.masked_fill(~(seen & (key // chunk == query // chunk)), -torch.inf)
    if options.sinks is not None:
        scores = torch.cat([scores, options.sinks[:, None, None].expand(-1, len(query), 1)], -1)
    return torch.einsum("hqk,khd->qhd", scores.softmax(-1)[..., : len(keys)], values)


@pytest.mark.parametrize("layer", LAYERS)
def test_attention_is_right_and_has_the_same_bits_for_a_prompt_and_an_output(device, half, layer):
    shape, options = LAYERS[layer]
    sinks = random(device, half, shape.heads) if options.get("sinks") else None
    options = AttentionOptions(0.3, **{**options, "sinks": sinks})
    queries = random(device, half, shape.heads, LENGTH, shape.key).transpose(0, 1)
    keys = random(device, half, LENGTH, shape.key_heads, shape.key)
    values = random(device, half, LENGTH + 1, shape.key_heads, shape.value)[1:]
    cache = [states.fill_(torch.nan) for states in shape.new_cache(2 * LENGTH, half, device)]
    slots = 1 + torch.randperm(2 * LENGTH - 1)[:LENGTH].to(device)
    store(keys, values, cache, slots)
    table = torch.stack([slots * 0, slots]).int()
    attention = TiledAttention([shape], LENGTH, device, wide=True, split=True)

    def attend(starts, counts):
        attention.plan(table, np.ones(len(starts), int), np.array(starts), np.array(counts))
        at = [at for start, n in zip(starts, counts, strict=True) for at in range(start, start + n)]
        return attention(queries[at], cache, options), at

    whole, _ = attend([0], [LENGTH])
    assert close(whole, plain_attention(queries, keys, values, options))
    for starts, counts in (([LENGTH - 1], [1]), ([SPLIT - 1, 0, LENGTH - 3], [2, 1, 3])):
        pieces, at = attend(starts, counts)
        assert torch.equal(pieces, whole[at])


@pytest.mark.gpu
@pytest.mark.skipif(INTERPRETED or not torch.cuda.is_available(), reason="needs an NVIDIA card")
@pytest.mark.parametrize("window", [None, 4096])
def test_attention_at_a_real_models_size(window):
    """Qwen2.5-7B's heads on a row of 20,000 keys, in slots whose offsets need 64 bits."""
    device, dtype, length, slots = torch.device("cuda", 0), torch.bfloat16, 20_000, 5 << 20
    shape, options = LayerShape(28, 4, 128, 128), AttentionOptions(128**-0.5, window=window)
    queries = 2 * random(device, dtype, 300, 28, 128)
    keys, values = random(device, dtype, 2, length, 4, 128)
    cache = [states.fill_(torch.nan) for states in shape.new_cache(slots, dtype, device)]
    table = (slots - 1 - torch.randperm(2 * length, device=device)[None, :length]).int()
    store(keys, values, cache, table[0].long())
    attention = TiledAttention([shape], 512, device, wide=True, split=True)

    def attend(count):
        attention.plan(table, *np.array([[0], [length - count], [count]]))
        return attention(queries[-count:], cache, options)

    whole = attend(300)
    assert close(whole, plain_attention(queries, keys, values, options))
    assert all(torch.equal(attend(count), whole[-count:]) for count in (1, 16))


@pytest.mark.parametrize("transposed", [False, True])
def test_a_product_is_right_and_has_the_same_bits_for_any_number_of_rows(device, half, transposed):
    x, bias = random(device, half, 600, 72), random(device, half, 70)
    weight = random(device, half, 72, 70).T if transposed else random(device, half, 70, 72)
    many = products.linear(x[None], weight, bias)[0]
    assert close(many, functional.linear(x.double(), weight.double(), bias.double()))
    assert torch.equal(products.linear(x[597:], weight, bias), many[597:])
    assert close(products.linear(x[:3].float(), weight.float()), x[:3].double() @ weight.double().T)


def test_a_faster_product_that_sums_in_another_order_is_not_chosen(device, half, monkeypatch):
    def halves(x, weight, bias):
        cut = x.shape[1] // 4
        parts = (
            x[:, at].float() @ weight[:, at].float().T for at in (slice(cut), slice(cut, None))
        )
        return sum(parts).to(x.dtype)

    def same(x, weight, bias):
        return products.tiled_product(products.REFERENCE, x, weight, bias)

    shape = ProductShape(device, half, 16, 256, transposed=False, biased=False)
    speeds = {halves: 1, same: 2}
    monkeypatch.setattr(products, "_chosen", {})
    monkeypatch.setattr(products, "_rivals", lambda _: [halves, same])
    monkeypatch.setattr(products, "seconds_for", lambda launch, _: speeds.get(launch.func, 3))
    products.choose_products(shape, [16])
    assert products._chosen == {(shape, 16): same}


def test_without_memory_for_tuning_the_reference_product_runs(device, half, monkeypatch, caplog):
    def too_large(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(products, "_chosen", {})
    monkeypatch.setattr(products, "telling_inputs", too_large)
    products.choose_products(ProductShape(device, half, 16, 256, False, False), [16])
    assert not products._chosen and "the product of 16 by 256, so it is slower" in caplog.text


def test_the_rowwise_kernels_are_right(device, half):
    x, weight = random(device, half, 1, 5, 3, 24), random(device, half, 24)
    wide = x.double()
    normed = wide * (wide.pow(2).mean(-1, keepdim=True) + 0.1).rsqrt()
    assert close(rowwise.mean(x.float().transpose(1, 2)), wide.transpose(1, 2).mean(-1, True))
    assert close(rowwise.rms_norm(x, weight, 0.1, gemma=False), normed * weight)
    assert close(rowwise.rms_norm(x, weight, 0.1, gemma=True), normed * (1 + weight.double()))
    gates, ups = x.chunk(2, -1)
    assert close(rowwise.gate(gates, ups, gelu=False), functional.silu(gates.double()) * ups)
    gelu = functional.gelu(gates.double(), approximate="tanh")
    assert close(rowwise.gate(gates, ups, gelu=True), gelu * ups)


def test_rotation_is_llamas(device, half):
    from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

    states, angles = random(device, half, 3, 23, 12), random(device, half, 3, 6).repeat(1, 2)
    before = states.double()
    rowwise.rotate(states[:, :18], states[:, 18:20], angles.cos(), angles.sin())
    rotated = apply_rotary_pos_emb(before[:, :18], before[:, 18:20], angles.cos(), angles.sin())
    assert close(states, torch.cat([*rotated, before[:, 20:]], 1))


def test_the_softmax_total_skips_banned_tokens(device, half):
    scores = random(device, half, 3, 1000) * 5
    scores[1, :700] = -torch.inf
    exact = ((scores.double() - scores.amax(-1, keepdim=True)) / 0.7).exp().sum(-1)
    assert close(rowwise.total_weight(scores, 0.7), exact)


@pytest.mark.parametrize("layer", LAYERS)
def test_the_kernels_pass_their_load_time_check(device, half, layer):
    shape, options = LAYERS[layer]
    sinks = random(device, half, shape.heads) if options.get("sinks") else None
    options = AttentionOptions(0.3, **{**options, "sinks": sinks})
    attention = TiledAttention([shape], 16, device, wide=True, split=True)
    assert attention_is_right(attention, (shape, options), shape.new_cache(4096, half, device), 16)
