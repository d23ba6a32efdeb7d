"""Triton kernels for all but attention. Each sums a row in one order, however many rows it gets."""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["rows", "biased"])
def product(
    X, W, Bias, Out, rows, width, depth, w_row, w_column, biased,
    M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, EVEN: tl.constexpr,
):  # fmt: skip
    """X @ W.T + Bias, in one pass over the depth. Eight row tiles in turn share W's tile in L2."""
    band, within = tl.program_id(0) // (8 * tl.cdiv(width, N)), tl.program_id(0)
    within, height = within % (8 * tl.cdiv(width, N)), tl.minimum(tl.cdiv(rows, M) - 8 * band, 8)
    m = (8 * band + within % height) * M + tl.arange(0, M)
    n, k = within // height * N + tl.arange(0, N), tl.arange(0, K)
    x = X + (m % rows).to(tl.int64)[:, None] * depth + k[None, :]
    w = W + (n % width).to(tl.int64)[None, :] * w_row + k[:, None] * w_column
    total = tl.zeros([M, N], tl.float32)
    for done in range(0, depth, K):
        if EVEN:
            left, right = tl.load(x), tl.load(w)
        else:
            left = tl.load(x, k[None, :] < depth - done, 0.0)
            right = tl.load(w, k[:, None] < depth - done, 0.0)
        total = tl.dot(left, right, total, input_precision="ieee")
        x += K
        w += K * w_column
    total += tl.load(Bias + n, n < width * biased, 0.0).to(tl.float32)[None, :]
    out = Out + m.to(tl.int64)[:, None] * width + n[None, :]
    tl.store(out, total.to(Out.dtype.element_ty), (m < rows)[:, None] & (n < width)[None, :])


@triton.jit(do_not_specialize=["rows"])
def mean(X, Out, rows, WIDTH: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    row, d = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS), tl.arange(0, BLOCK)[None, :]
    x = tl.load(X + row[:, None] * WIDTH + d, (row < rows)[:, None] & (d < WIDTH), 0.0)
    tl.store(Out + row, (tl.sum(x.to(tl.float32), 1) / WIDTH).to(x.dtype), row < rows)


@triton.jit(do_not_specialize=["rows"])
def rms_norm(
    X, Weight, Out, rows, eps,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr, GEMMA: tl.constexpr,
):  # fmt: skip
    """Llama rounds before it multiplies by the weight. Gemma does not, and adds 1 to the weight."""
    row = (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None]
    d = tl.arange(0, BLOCK)[None, :]
    inside = (row < rows) & (d < WIDTH)
    x = tl.load(X + row * WIDTH + d, inside, 0.0).to(tl.float32)
    weight = tl.load(Weight + d, d < WIDTH, 0.0).to(tl.float32)
    normed = x * tl.rsqrt(tl.sum(x * x, 1) / WIDTH + eps)[:, None]
    if GEMMA:
        weight += 1.0
    else:
        normed = normed.to(Out.dtype.element_ty).to(tl.float32)
    tl.store(Out + row * WIDTH + d, (normed * weight).to(Out.dtype.element_ty), inside)


@triton.jit
def gate(
    Gate, Up, Out, gate_row, up_row, WIDTH: tl.constexpr, BLOCK: tl.constexpr, GELU: tl.constexpr
):
    """activation(Gate) * Up, with SiLU or with GELU's tanh form."""
    row, d = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(Gate + row * gate_row + d, d < WIDTH, 0.0).to(tl.float32)
    up = tl.load(Up + row * up_row + d, d < WIDTH, 0.0).to(tl.float32)
    inner = x
    if GELU:  # (1 + tanh(y)) / 2 is sigmoid(2y)
        inner = 1.5957691216057308 * (x + 0.044715 * x * x * x)
    result = x * tl.sigmoid(inner) * up
    tl.store(Out + row * WIDTH + d, result.to(Out.dtype.element_ty), d < WIDTH)


@triton.jit
def _rotate_heads(
    States, Cos, Sin,
    HEADS: tl.constexpr, HALF: tl.constexpr, HEAD_BLOCK: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    head = (tl.program_id(1) * HEAD_BLOCK + tl.arange(0, HEAD_BLOCK))[:, None]
    d = tl.arange(0, BLOCK)[None, :]
    at, inside = States + head * (2 * HALF) + d, (head < HEADS) & (d < HALF)
    a, b = tl.load(at, inside, 0.0).to(tl.float32), tl.load(at + HALF, inside, 0.0).to(tl.float32)
    cos = tl.load(Cos + d, d < HALF, 0.0).to(tl.float32)
    sin = tl.load(Sin + d, d < HALF, 0.0).to(tl.float32)
    tl.debug_barrier()  # Threads that hold the same element must all read it before one writes.
    tl.store(at, (a * cos - b * sin).to(States.dtype.element_ty), inside)
    tl.store(at + HALF, (b * cos + a * sin).to(States.dtype.element_ty), inside)


@triton.jit
def rotate(
    Q, K, Cos, Sin, q_token, k_token, HEADS: tl.constexpr, KEY_HEADS: tl.constexpr,
    HALF: tl.constexpr, HEAD_BLOCK: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Llama's rotary embedding, in place. Both halves of a row of Cos or Sin are the same."""
    token = tl.program_id(0).to(tl.int64)
    cos, sin = Cos + token * (2 * HALF), Sin + token * (2 * HALF)
    _rotate_heads(Q + token * q_token, cos, sin, HEADS, HALF, HEAD_BLOCK, BLOCK)
    _rotate_heads(K + token * k_token, cos, sin, KEY_HEADS, HALF, HEAD_BLOCK, BLOCK)


@triton.jit
def total_weight(Scores, Out, temperature, WIDTH: tl.constexpr, BLOCK: tl.constexpr):
    """Each row's sum of exp((score - highest score) / temperature), in one pass."""
    row = Scores + tl.program_id(0).to(tl.int64) * WIDTH
    best, total = tl.full([BLOCK], -1e30, tl.float32), tl.zeros([BLOCK], tl.float32)
    for start in range(0, WIDTH, BLOCK):
        at = start + tl.arange(0, BLOCK)
        score = tl.load(row + at, at < WIDTH, -float("inf")).to(tl.float32)
        # One of the old maximum and the new score is the new maximum, so one exp serves both.
        lower = tl.exp(-tl.abs(score - best) / temperature)
        total = tl.where(score > best, total * lower + 1.0, total + lower)
        best = tl.maximum(best, score)
    total *= tl.exp((best - tl.max(best)) / temperature)
    tl.store(Out + tl.program_id(0), tl.sum(total))
