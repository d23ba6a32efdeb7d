"""Counts the tokens of each row on the device, for the penalties."""

from typing import Any

import numpy as np

from overt.backends.engine.arrays import Arrays, Ints, Scores, grown, spans
from overt.backends.engine.rows import Positions


class TokenCounts:
    """A table of [rows, vocabulary]. A step adds only its new tokens, however long the rows are."""

    def __init__(self, arrays: Arrays, dtype: str, *, with_prompt: bool) -> None:
        """With the `dtype` "bool", the table only says whether a token occurs."""
        self._arrays = arrays
        self._dtype = dtype
        self._with_prompt = with_prompt
        self._table: Any = ()
        self._serial = np.zeros(0, np.int64)
        """Which row each line of the table counts, since a row's number is reused."""
        self._counted = np.zeros(0, np.int64)

    def before(self, positions: Positions, scores: Scores) -> Any:
        """The counts of the tokens before each position, in the shape of `scores`."""
        rows, row, length = positions
        self._catch_up(positions, scores)
        counts = self._table[self._arrays.to_device(row, scores)]
        drafted = length - rows.length[row]
        drafts = rows.tokens[row.repeat(drafted), spans(rows.length[row], drafted)]
        self._add(counts, np.arange(len(row)).repeat(drafted), drafts, scores)
        return counts

    def _catch_up(self, positions: Positions, scores: Scores) -> None:
        rows, row = positions.rows, np.unique(positions.row)
        if row[-1] >= len(self._table):
            self._table = ()  # Frees the old table first. Its rows are counted again.
            self._counted = grown(self._counted, int(row[-1]) + 1)
            self._serial = np.zeros_like(self._counted)
            self._table = self._arrays.zeros(len(self._serial), self._dtype, scores)
        if len(fresh := row[self._serial[row] != rows.serial[row]]):
            self._table[self._arrays.to_device(fresh, scores)] = 0
            self._counted[fresh] = 0 if self._with_prompt else rows.start[fresh]
        new = rows.length[row] - self._counted[row]
        lines = row.repeat(new)
        self._serial[row] = 0  # If memory runs out halfway, these rows are counted again.
        self._add(self._table, lines, rows.tokens[lines, spans(self._counted[row], new)], scores)
        self._serial[row], self._counted[row] = rows.serial[row], rows.length[row]

    def _add(self, table: Any, lines: Ints, tokens: Ints, scores: Scores) -> None:
        width = scores.shape[1]
        cells, times = np.unique((lines * width + tokens)[tokens < width], return_counts=True)
        if len(cells):
            amounts = self._arrays.to_device(times.astype(self._dtype), scores)
            table.reshape(-1)[self._arrays.to_device(cells, scores)] += amounts
