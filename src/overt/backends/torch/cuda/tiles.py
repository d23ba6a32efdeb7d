"""Divides a step's attention into tiles, which are the work lists of the attention kernels.

A list is an int32 array of eight columns. Its first line starts with the number of lines to follow.

    tile:   first token, tokens, row of the slot table, first position, keys from, keys to, part
    merge:  first token, tokens, parts from, parts to

A tile whose part is -1 writes its result. The others cover one split of the keys, and leave their
state in that part of a workspace, for a merge to fold. No choice made here changes a result's bits.
"""

from typing import NamedTuple

import numpy as np

from overt.backends.engine.arrays import Ints, spans

COLUMNS = 8


class Tiling(NamedTuple):
    narrow: int
    """Tokens in a narrow tile, which suits decoding."""
    wide: int
    """Tokens in a wide tile, which suits prompts. 0 turns those off."""
    split: int
    """Keys in a split."""
    parts: int
    """Parts in the workspace. 0 keeps each tile whole."""
    at_once: int
    """About how many tiles the card works on at once."""


class TileLists(NamedTuple):
    """The lines of each list, without the first."""

    narrow: Ints
    wide: Ints
    merges: Ints


def plan_tiles(tiling: Tiling, rows: Ints, starts: Ints, counts: Ints) -> TileLists:
    """A step's tiles. Its segment `i` has `counts[i]` tokens of `rows[i]` from `starts[i]` on."""
    segments = np.stack([counts.cumsum() - counts, counts, rows, starts], 1)
    long = counts >= (tiling.wide or np.inf)
    if tiling.parts and long.any():
        # A wide tile is never split. On a long row, narrow ones that are may finish sooner.
        ends = starts + counts
        narrow_keys = (-(-counts // tiling.narrow) * ends)[long].sum()
        long &= ends <= max(tiling.split, 2 * narrow_keys // tiling.at_once)
    narrow, merges = _split_longest(_cut(segments[~long], tiling.narrow), tiling)
    # The last tiles of a prompt read the most keys, so they start first.
    return TileLists(narrow, _cut(segments[long], tiling.wide or 1)[::-1], merges)


def _cut(segments: Ints, size: int) -> Ints:
    pieces = -(-segments[:, 1] // size)
    offsets = spans(np.zeros_like(pieces), pieces) * size
    tiles = np.zeros((len(offsets), COLUMNS), np.int32)
    tiles[:, :4] = segments.repeat(pieces, 0)
    tiles[:, 0] += offsets
    tiles[:, 1] = np.minimum(tiles[:, 1] - offsets, size)
    tiles[:, 3] += offsets
    tiles[:, 5], tiles[:, 6] = tiles[:, 3] + tiles[:, 1], -1
    return tiles


def _split_longest(tiles: Ints, tiling: Tiling) -> tuple[Ints, Ints]:
    """Split the tiles that would still be running when the card has finished the others.

    Whole tiles start first, the longest of them first, so that short ones fill the gaps at the end.
    """
    tiles = tiles[np.argsort(-tiles[:, 5], kind="stable")]
    ends = tiles[:, 5]
    pieces = -(-ends[ends > max(tiling.split, ends.sum() // tiling.at_once)] // tiling.split)
    pieces = pieces[pieces.cumsum() <= tiling.parts]
    late, merges = len(pieces), np.zeros((len(pieces), COLUMNS), np.int32)
    if not late:
        return tiles, merges
    merges[:, :2] = tiles[:late, :2]
    merges[:, 2], merges[:, 3] = pieces.cumsum() - pieces, pieces.cumsum()
    parts = tiles[:late].repeat(pieces, 0)
    parts[:, 4] = spans(np.zeros_like(pieces), pieces) * tiling.split
    parts[:, 5] = np.minimum(parts[:, 5], parts[:, 4] + tiling.split)
    parts[:, 6] = np.arange(len(parts))
    return np.concatenate([tiles[late:], parts]), merges
