"""Logits processors: the penalties, bans and biases that apply before a token is chosen.

They run in transformers' order, and each changes all rows in one operation on the device. Only
those that match sequences of tokens look at each row on the host.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from overt.backends.engine.arrays import Arrays, Ints, Mask, Scores
from overt.backends.engine.rows import Positions
from overt.backends.engine.token_counts import TokenCounts
from overt.backends.engine.tokenizer import Encoded
from overt.settings.generation import GenerationSettings

_LARGEST = float(np.finfo(np.float32).max)


class History(NamedTuple):
    """The tokens before one row of logits. `tokens` begins with `prompt.start`."""

    prompt: Encoded
    tokens: Ints


class LogitsProcessors:
    """Every processor that one config switches on."""

    def __init__(self, config: GenerationSettings, arrays: Arrays) -> None:
        self._config = config
        self._arrays = arrays
        self._seen = TokenCounts(arrays, "bool", with_prompt=True)
        self._generated = TokenCounts(arrays, "int32", with_prompt=False)

    def apply(self, scores: Scores, positions: Positions, *, copy: bool) -> Scores:
        """The processed scores. Without `copy`, `scores` may be changed in place."""
        edit = _Editor(scores, positions, self._arrays, copy=copy)
        self._penalize(edit, positions)
        self._restrict(edit, positions)
        return edit.result

    def _penalize(self, edit: "_Editor", positions: Positions) -> None:
        config, nonzero = self._config, self._arrays.nonzero
        if biases := dict(config.sequence_bias):
            edit.add(lambda h: _biases_after(h.tokens, biases))
        if config.encoder_repetition_penalty != 1:
            in_prompt = edit.cells(set(h.prompt.ids) for h in edit.histories)
            edit.penalize(in_prompt, 1 / config.encoder_repetition_penalty)
        if config.repetition_penalty != 1:
            seen = self._seen.before(positions, edit.scores)
            edit.penalize(nonzero(seen), config.repetition_penalty)
        if config.presence_penalty or config.frequency_penalty:
            counts = self._generated.before(positions, edit.scores)
            cells = nonzero(counts)
            times = self._arrays.float32(counts[cells], copy=False)
            edit.scores[cells] -= times * config.frequency_penalty + config.presence_penalty

    def _restrict(self, edit: "_Editor", positions: Positions) -> None:
        config, ends = self._config, self._config.eos_token_id
        rows, row, length = positions
        generated = positions.generated
        if size := config.no_repeat_ngram_size:
            edit.ban(lambda h: _repeats(h.tokens, h.tokens, size))
        if prompt_size := config.encoder_no_repeat_ngram_size:
            edit.ban(lambda h: _repeats(h.prompt.ids, h.tokens, prompt_size))
        # As in transformers, an end token by itself is no bad word.
        if words := [w for w in config.bad_words_ids if len(w) > 1 or w[0] not in ends]:
            edit.ban(lambda h: [word[-1] for word in words if _ends_with(h.tokens, word[:-1])])
        if config.min_length:
            edit.fill(ends, length < config.min_length, -math.inf)
        if config.min_new_tokens:
            edit.fill(ends, generated < config.min_new_tokens, -math.inf)
        if (first := config.forced_bos_token_id) is not None:
            edit.force([first], length == 1)
        if config.forced_eos_token_id:
            edit.force(config.forced_eos_token_id, length == rows.end[row] - 1)
        if config.remove_invalid_values:
            edit.scores[:] = self._arrays.xp.nan_to_num(edit.scores)
        if decay := config.exponential_decay_length_penalty:
            after, factor = decay
            edit.lift(ends, [_growth(factor, steps - after) for steps in generated.tolist()])
        if config.suppress_tokens:
            edit.fill(config.suppress_tokens, np.ones(len(row), bool), -math.inf)
        if config.begin_suppress_tokens:
            first_was_forced = (rows.start[row] == 1) & (first is not None)
            edit.fill(config.begin_suppress_tokens, generated == first_was_forced, -math.inf)


def _ends_with(tokens: Ints, end: tuple[int, ...]) -> bool:
    return not end or tuple(tokens[-len(end) :]) == end


def _biases_after(tokens: Ints, biases: Mapping[tuple[int, ...], float]) -> dict[int, float]:
    sums: dict[int, float] = {}
    for word, bias in biases.items():
        if _ends_with(tokens, word[:-1]):
            sums[word[-1]] = sums.get(word[-1], 0) + bias
    return sums


def _repeats(source: Sequence[int] | Ints, tokens: Ints, size: int) -> list[int]:
    """The next tokens that would make `tokens` end with an n-gram found in `source`."""
    if len(source) < size or len(tokens) < size - 1:
        return []
    ngrams = np.lib.stride_tricks.sliding_window_view(np.asarray(source), size)
    begun = np.asarray(tokens[len(tokens) - size + 1 :])
    return list(ngrams[(ngrams[:, :-1] == begun).all(-1), -1].tolist())


def _growth(factor: float, steps: int) -> float:
    try:
        return min(math.pow(factor, max(steps, 0)) - 1, _LARGEST)
    except OverflowError:
        return _LARGEST


class _Editor:
    """Changes the scores of some tokens in each row. It copies nothing until the first change."""

    def __init__(self, scores: Scores, positions: Positions, arrays: Arrays, *, copy: bool) -> None:
        self.result = scores
        self._positions = positions
        self._arrays = arrays
        self._copy = copy

    @cached_property
    def scores(self) -> Scores:
        self.result = self._arrays.float32(self.result, copy=self._copy)
        return self.result

    @cached_property
    def histories(self) -> list[History]:
        rows, row, length = self._positions
        row_ends = zip(row.tolist(), length.tolist(), strict=True)
        return [History(rows.owners[at].prompt, rows.tokens[at, :end]) for at, end in row_ends]

    def ban(self, pick: Callable[[History], Iterable[int]]) -> None:
        self.scores[self.cells(map(pick, self.histories))] = -math.inf

    def penalize(self, cells: tuple[Any, ...], penalty: float) -> None:
        old = self.scores[cells]
        self.scores[cells] = self._arrays.xp.where(old < 0, old * penalty, old / penalty)

    def add(self, pick: Callable[[History], Mapping[int, float]]) -> None:
        picked, width = list(map(pick, self.histories)), self.scores.shape[1]
        amounts = [amount for row in picked for token, amount in row.items() if token < width]
        self.scores[self.cells(picked)] += self._upload(np.array(amounts, np.float32))

    def lift(self, tokens: Sequence[int], multiples: Sequence[float]) -> None:
        """Add each row's multiple of a finite score's absolute value to it."""
        columns = self._columns(tokens)
        old = self.scores[:, columns]
        size = self._arrays.xp.where(abs(old) < math.inf, abs(old), 0.0)
        growth = size * self._upload(np.array(multiples, np.float32))[:, None]
        self.scores[:, columns] = (old + growth).clip(max=_LARGEST)

    def fill(self, tokens: Sequence[int], due: Mask, score: float) -> None:
        if due.any():
            self.scores[self._upload(np.flatnonzero(due))[:, None], self._columns(tokens)] = score

    def force(self, tokens: Sequence[int], due: Mask) -> None:
        if due.any():
            self.scores[self._upload(np.flatnonzero(due))] = -math.inf
            self.fill(tokens, due, 0.0)

    def cells(self, picked: Iterable[Iterable[int]]) -> tuple[Any, Any]:
        """The rows and the columns of the tokens that are picked for each row."""
        width = self.scores.shape[1]
        cells = [(row, t) for row, tokens in enumerate(picked) for t in tokens if t < width]
        both = self._upload(np.array(cells, np.int64).reshape(-1, 2))
        return both[:, 0], both[:, 1]

    def _columns(self, tokens: Sequence[int]) -> Any:
        ids = np.array(tokens, np.int64)
        return self._upload(ids[ids < self.scores.shape[1]])

    def _upload(self, values: Any) -> Any:
        return self._arrays.to_device(values, self.scores)
