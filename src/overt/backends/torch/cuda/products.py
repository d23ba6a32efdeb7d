"""Matrix products in which a row's result does not depend on how many rows there are.

One Triton tile is the reference. For each shape and number of rows, the fastest of the other tiles
and cuBLAS takes its place, but only if it gives the reference's bits on this card.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.nn import functional
from triton import cdiv
from triton.errors import TritonError

from overt.backends.torch.cuda import layer_kernels as kernels
from overt.backends.torch.cuda.device import INTERPRETED, seconds_for

_log = logging.getLogger(__name__)

Product: TypeAlias = Callable[[Tensor, Tensor, Tensor | None], Tensor]


class ProductTile(NamedTuple):
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int


class ProductShape(NamedTuple):
    """All that cuBLAS chooses its algorithm by, apart from the number of rows."""

    device: torch.device
    dtype: torch.dtype
    width: int
    depth: int
    transposed: bool
    biased: bool

    @classmethod
    def of(cls, weight: Tensor, bias: Tensor | None) -> "ProductShape":
        width, depth = weight.shape
        transposed = not weight.is_contiguous()
        return cls(weight.device, weight.dtype, width, depth, transposed, bias is not None)


REFERENCE = ProductTile(64, 64, 64, 4, 4)
REFERENCE_FOR_FLOAT32 = ProductTile(32, 32, 32, 4, 3)
"""For the float32 layers of a 16-bit model, such as an adapter's."""
TILES = (
    # With few rows the weights' reads are the limit. Thin tiles keep all processors reading.
    ProductTile(16, 32, 256, 4, 4),
    ProductTile(16, 64, 128, 4, 5),
    ProductTile(32, 32, 256, 4, 4),
    ProductTile(64, 32, 128, 4, 7),
    ProductTile(64, 64, 128, 4, 5),
    ProductTile(64, 128, 64, 4, 4),
    ProductTile(128, 64, 128, 4, 4),
    ProductTile(128, 128, 64, 8, 4),
    ProductTile(128, 256, 64, 8, 3),
)[: 1 if INTERPRETED else None]
_MOST_ROWS = {16: 32, 32: 64, 64: 512}
"""For a tile of this height, the most rows at which it may be the fastest."""

_chosen: dict[tuple[ProductShape, int], Product] = {}
"""Kept for the process, since a model in training is loaded again and again."""


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`. Call it inside `exact_products`."""
    rows = x.reshape(-1, x.shape[-1]).contiguous()
    product = _chosen.get((ProductShape.of(weight, bias), len(rows)))
    aligned = all(part is None or part.data_ptr() % 16 == 0 for part in (rows, weight, bias))
    if product is None or not aligned:
        product = _reference(weight.dtype)
    return product(rows, weight, bias).view(*x.shape[:-1], len(weight))


def tiled_product(tile: ProductTile, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    rows, (width, depth) = len(x), weight.shape
    out = x.new_empty(rows, width)
    kernels.product[(cdiv(rows, tile.rows) * cdiv(width, tile.columns),)](
        *(x, weight, weight if bias is None else bias, out, rows, width, depth, *weight.stride()),
        *(int(bias is not None), *tile[:3], depth % tile.depth == 0),
        num_warps=tile.warps,
        num_stages=tile.stages,
    )
    return out


def _reference(dtype: torch.dtype) -> Product:
    return partial(tiled_product, REFERENCE if dtype.itemsize == 2 else REFERENCE_FOR_FLOAT32)


def choose_products(shape: ProductShape, sizes: Iterable[int]) -> None:
    """Pick the product for each number of rows. Call it inside `exact_products`."""
    sizes = [size for size in sizes if (shape, size) not in _chosen]
    if not sizes or shape.dtype.itemsize != 2:
        return
    reference = _reference(shape.dtype)
    try:
        inputs, weight, bias = telling_inputs(shape, max(sizes))
        expected = reference(inputs, weight, bias)
    except torch.OutOfMemoryError:
        name = f"{shape.width} by {shape.depth}"
        _log.warning("too little free memory to tune the product of %s, so it is slower", name)
        return
    for size in sizes:
        timed = []
        for product in (reference, *_rivals(size)):
            launch = partial(product, inputs[:size], weight, bias)
            try:
                if torch.equal(launch(), expected[:size]):
                    timed.append((seconds_for(launch, shape.device), product))
            except (TritonError, RuntimeError):  # It does not fit this card, or its free memory.
                continue
        _chosen[shape, size] = min(timed, key=lambda pair: pair[0], default=(0, reference))[1]


def _rivals(rows: int) -> Iterator[Product]:
    yield functional.linear
    for tile in TILES:
        if tile.rows <= max(2 * rows, 64) and rows <= _MOST_ROWS.get(tile.rows, rows):
            yield partial(tiled_product, tile)


def telling_inputs(shape: ProductShape, rows: int) -> tuple[Tensor, Tensor, Tensor | None]:
    """Random inputs on which another order of summation shows.

    Rounding to 16 bits hides nearly every difference. So in every other column the terms cancel
    exactly, and what is left is the rounding error of the sum itself.
    """
    generator, half = torch.Generator(shape.device).manual_seed(0), shape.depth // 2

    def random(*size: int) -> Tensor:
        empty = torch.empty(size, dtype=shape.dtype, device=shape.device)
        return empty.normal_(generator=generator)

    inputs, bias = random(rows, shape.depth), random(shape.width)
    size = shape.width, shape.depth
    weight = random(*size[::-1]).T if shape.transposed else random(*size)
    inputs[:, half : 2 * half] = inputs[:, :half].flip(1)
    weight[::2, half : 2 * half] = weight[::2, :half].flip(1).neg_()
    weight[::2, 2 * half :] = 0
    bias[::2] = 0
    return inputs, weight, bias if shape.biased else None
