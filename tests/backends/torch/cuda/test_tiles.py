import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from overt.backends.torch.cuda.tiles import Tiling, plan_tiles

SEGMENTS = st.lists(st.tuples(st.integers(0, 99), st.integers(1, 12)), min_size=1, max_size=6)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(SEGMENTS, st.sampled_from([0, 5]), st.integers(0, 12))
def test_each_token_gets_each_of_its_keys_once_and_in_order(segments, wide, parts):
    starts, counts = np.array(segments).T
    tiling = Tiling(narrow=2, wide=wide, split=16, parts=parts, at_once=8)
    lists = plan_tiles(tiling, np.arange(len(starts)) + 3, starts, counts)
    tiles = np.concatenate([lists.narrow, lists.wide])
    by_part = {tile[6]: tile for tile in tiles if tile[6] >= 0}
    assert sorted(by_part) == list(range(len(by_part))) and len(by_part) <= parts
    groups = [[tile] for tile in tiles if tile[6] < 0]
    groups += [[by_part[part] for part in range(*merge[2:4])] for merge in lists.merges]
    tokens = []
    for group in groups:
        first, count, row, position = group[0][:4]
        assert [key for tile in group for key in range(*tile[4:6])] == list(range(position + count))
        assert all(tile[4] % 16 == 0 for tile in group)
        tokens += [(first + at, row, position + at) for at in range(count)]
    cells = [(row + 3, at) for row, (s, n) in enumerate(segments) for at in range(s, s + n)]
    assert sorted(tokens) == [(token, *cell) for token, cell in enumerate(cells)]


def test_a_few_long_rows_are_spread_over_the_card_and_a_crowd_is_not():
    def tiles(rows, length):
        ones = np.ones(rows, int)
        return len(plan_tiles(Tiling(2, 9, 512, 1024, 128), ones, ones * length, ones).narrow)

    assert (tiles(64, 8000), tiles(2048, 600)) == (64 * 16, 2048)


def test_a_draft_on_a_long_row_is_split_and_a_long_prompt_gets_wide_tiles():
    def plan(count):
        return plan_tiles(Tiling(2, 9, 512, 1024, 128), *np.array([[0], [10_000], [count]]))

    assert (len(plan(16).wide), len(plan(16).merges)) == (0, 8)
    assert (len(plan(900).wide), len(plan(900).narrow)) == (100, 0)


def test_rows_that_the_workspace_cannot_split_start_first():
    ones = np.ones(24, int)
    lists = plan_tiles(Tiling(2, 9, 512, 100, 128), ones, 14_000 + np.arange(24), ones)
    assert lists.narrow[:21, 5].tolist() == list(range(14_021, 14_000, -1))
