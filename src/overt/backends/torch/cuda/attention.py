"""Launches the attention kernels for a model's layers, from work lists that stay on the device."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from overt.backends.engine.arrays import Ints
from overt.backends.torch.continuous.options import AttentionOptions
from overt.backends.torch.cuda import attention_kernels as kernels
from overt.backends.torch.cuda.device import INTERPRETED
from overt.backends.torch.cuda.tiles import COLUMNS, Tiling, plan_tiles

SPLIT = 32 if INTERPRETED else 512
"""Keys in a split. It is part of the order of summation, so changing it changes results."""
_PROGRAMS = 4 if INTERPRETED else 512
"""Programs to launch at least: twice what a large card runs at once."""
_UNLIMITED = 1 << 30
_EXACT = {"enable_fp_fusion": False}
"""Forbids fusing a product with a sum, which the compiler does in one kernel and not another."""


class LayerShape(NamedTuple):
    heads: int
    key_heads: int
    key: int
    value: int

    @property
    def group(self) -> int:
        return self.heads // self.key_heads

    def new_cache(self, slots: int, dtype: torch.dtype, device: torch.device) -> list[Tensor]:
        """Keys and values, as [slots, key heads, size]."""
        shapes = ((slots, self.key_heads, size) for size in (self.key, self.value))
        return [torch.empty(shape, dtype=dtype, device=device) for shape in shapes]


def _block(size: int) -> int:
    return int(max(next_power_of_2(size), 16))


class TiledAttention:
    """Attention for steps of up to `most_tokens` tokens. `plan` a step, then call it per layer.

    Args:
        shapes: Those of the layers.
        wide: Whether prompts get wide tiles.
        split: Whether several programs may share a long row.
    """

    def __init__(
        self,
        shapes: Sequence[LayerShape],
        most_tokens: int,
        device: torch.device,
        *,
        wide: bool,
        split: bool,
    ) -> None:
        group, key_heads = max(s.group for s in shapes), max(s.key_heads for s in shapes)
        value = _block(max(s.value for s in shapes))
        self._narrow_lines = _block(group)
        self._wide_lines = max(64 if value <= 128 and not INTERPRETED else 32, self._narrow_lines)
        # Wide tiles of larger heads would not fit the smallest shared memory.
        wide = wide and self._wide_lines > self._narrow_lines and value <= 256
        self._programs = max(_PROGRAMS // key_heads, 2)
        self._tiling = Tiling(
            narrow=self._narrow_lines // group,
            wide=self._wide_lines // group if wide else 0,
            split=SPLIT,
            parts=8 * self._programs if split else 0,
            at_once=self._programs,
        )
        self._part_shape = key_heads * self._narrow_lines, value
        self._most_tokens, self._device = most_tokens, device
        self.reserve(0)

    def reserve(self, slots: int) -> None:
        """Make room to split every row of a KV cache of `slots`. It moves the work lists."""
        if parts := self._tiling.parts:
            self._tiling = self._tiling._replace(parts=max(parts, slots // SPLIT + self._programs))
        parts, tokens, device = self._tiling.parts, self._most_tokens, self._device
        lines, value = max(parts, 1) * self._part_shape[0], self._part_shape[1]
        self._stats = torch.empty(lines * 2, dtype=torch.float32, device=device)
        self._mixed = torch.empty(lines * value, dtype=torch.float32, device=device)
        # The first line of all is the slot table's address and width, as two int64.
        self._firsts = np.cumsum([1, 1 + tokens + parts, 1 + tokens, 1 + parts]).tolist()
        self._host = np.zeros((self._firsts.pop(), COLUMNS), np.int32)
        self._lists = torch.zeros(self._host.shape, dtype=torch.int32, device=device)
        self._table = self._lists[0].view(torch.int64)
        self._narrow, self._wide, self._merges = (self._lists[at:] for at in self._firsts)

    def plan(self, table: Tensor, rows: Ints, starts: Ints, counts: Ints) -> None:
        """Upload a step's work lists. `table` is int32, and must live until the step has run."""
        self._host[0].view(np.int64)[:2] = table.data_ptr(), table.stride(0)
        lists = plan_tiles(self._tiling, rows, starts, counts)
        for first, lines in zip(self._firsts, lists, strict=True):
            self._host[first, 0] = len(lines)
            self._host[first + 1 : first + 1 + len(lines)] = lines
        self._lists.copy_(torch.from_numpy(self._host))

    def __call__(
        self, queries: Tensor, cache: Sequence[Tensor], options: AttentionOptions
    ) -> Tensor:
        """The result for `queries`, [tokens, heads, size], whose own keys are in `cache`."""
        queries, (keys, values) = _dense_heads(queries), cache
        (tokens, heads, key), (_, key_heads, value) = queries.shape, values.shape
        out = queries.new_empty(tokens, heads, value)
        sinks = out if options.sinks is None else options.sinks
        buffers = sinks, out, self._stats, self._mixed
        shape = {
            "KEY_HEADS": key_heads,
            "GROUP": heads // key_heads,
            "VALUE": value,
            "VALUE_BLOCK": _block(value),
            "SINKS": options.sinks is not None,
        }
        # A block's keys take 16 KB at most, so that a few blocks fit the smallest shared memory.
        fitting = 16384 // (_block(max(key, value)) * keys.element_size())
        block = min(max(fitting, 16), 64)
        numbers = (
            float(options.scale),
            float(options.cap or 0),
            min(options.window or _UNLIMITED, _UNLIMITED),
            min(options.chunk or _UNLIMITED, _UNLIMITED),
        )

        def attend(tiles: Tensor, programs: int, lines: int, parts: bool) -> None:
            # Keys are loaded through the table, so one more buffer takes two more stages.
            stages = 5 if lines == 16 else 3
            kernels.attend[programs, key_heads](
                *(queries, keys, values, *buffers, tiles, self._table),
                *(queries.stride(0), queries.stride(1), *numbers),
                **shape,
                KEY=key,
                KEY_BLOCK=_block(key),
                M=lines,
                N=16 if INTERPRETED else block,
                SPLIT=SPLIT,
                CAPPED=bool(options.cap),
                PARTS=parts,
                num_warps=8 if lines * _block(value) * keys.element_size() > 16384 else 4,
                # Where even the smallest block takes more than 16 KB, none is loaded ahead.
                num_stages=stages if block <= fitting else 1,
                **_EXACT,
            )

        if 0 < self._tiling.wide <= tokens:
            attend(self._wide, cdiv(tokens, self._tiling.wide), self._wide_lines, parts=False)
        programs = self._programs if INTERPRETED else max(tokens, self._programs)
        attend(self._narrow, programs, self._narrow_lines, parts=True)
        if self._tiling.parts:
            grid = min(tokens, self._programs), key_heads
            kernels.merge[grid](*buffers, self._merges, **shape, M=self._narrow_lines, **_EXACT)
        return out


def store(keys: Tensor, values: Tensor, cache: Sequence[Tensor], slots: Tensor) -> None:
    """Write each token's keys and values, [tokens, key heads, size], to its slot of `cache`."""
    keys, values = _dense_heads(keys), _dense_heads(values)
    (tokens, heads, key), value = keys.shape, values.shape[2]
    at_once = min(next_power_of_2(heads), 8)
    kernels.store[tokens, cdiv(heads, at_once)](
        *(keys, values, *cache, slots, *keys.stride()[:2], *values.stride()[:2]),
        *(heads, key, value, at_once, _block(key), _block(value)),
    )


def _dense_heads(states: Tensor) -> Tensor:
    return states if states.stride(2) == 1 else states.contiguous()


def same_bits_as_plain(
    shapes: Sequence[LayerShape],
    layer: tuple[LayerShape, AttentionOptions],
    like: Tensor,
    *,
    wide: bool,
    split: bool,
) -> bool:
    """Whether this choice of tiles gives the bits of whole narrow tiles, on random states.

    The source says so, but the compiler picks other instructions for other tiles.
    """
    (shape, options), device = layer, like.device
    generator, length = torch.Generator(device).manual_seed(0), 3 * SPLIT + 5
    cache = shape.new_cache(length, like.dtype, device)
    queries = like.new_empty(SPLIT, shape.heads, shape.key)
    for states in (*cache, queries):
        states.normal_(generator=generator)
    table = torch.arange(length, dtype=torch.int32, device=device)[None]
    plain = TiledAttention(shapes, SPLIT, device, wide=False, split=False)
    tried = TiledAttention(shapes, SPLIT, device, wide=wide, split=split)
    # Only a small step is split, and a difference is rare after rounding, so many steps are run.
    size = SPLIT if wide else 2
    for first in range(0, SPLIT, size)[: 1 if INTERPRETED else None]:
        results = []
        for attention in (plain, tried):
            attention.plan(table, *np.array([[0], [length - SPLIT + first], [size]]))
            results.append(attention(queries[first : first + size], cache, options))
        if not torch.equal(*results):
            return False
    return True
