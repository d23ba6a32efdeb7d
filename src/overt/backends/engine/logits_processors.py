"""Logits processors: the penalties, bans and biases that apply before a token is chosen.

They run in transformers' order. Each finds its token ids on the host, and then changes all rows in
one operation on the device.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from overt.backends.engine.arrays import Arrays, Scores
from overt.backends.engine.tokenizer import Encoded
from overt.settings.generation import GenerationSettings

_LARGEST = float(np.finfo(np.float32).max)


class History(NamedTuple):
    """The tokens before one row of logits. `tokens` begins with `prompt.start`."""

    prompt: Encoded
    tokens: Sequence[int]

    @property
    def generated(self) -> int:
        return len(self.tokens) - len(self.prompt.start)


def process_logits(
    config: GenerationSettings, scores: Scores, histories: Sequence[History], arrays: Arrays
) -> None:
    """Apply every processor that `config` switches on to `scores`, in place."""
    edit = _Editor(scores, histories, arrays)
    ends = config.eos_token_id
    if biases := dict(config.sequence_bias):
        edit.add(lambda h: _biases_after(h.tokens, biases))
    if config.encoder_repetition_penalty != 1:
        edit.penalize(lambda h: set(h.prompt.ids), 1 / config.encoder_repetition_penalty)
    if config.repetition_penalty != 1:
        edit.penalize(lambda h: set(h.tokens), config.repetition_penalty)
    if size := config.no_repeat_ngram_size:
        edit.ban(lambda h: _repeats(h.tokens, h.tokens, size))
    if prompt_size := config.encoder_no_repeat_ngram_size:
        edit.ban(lambda h: _repeats(h.prompt.ids, h.tokens, prompt_size))
    # As in transformers, an end token by itself is no bad word.
    if words := [w for w in config.bad_words_ids if len(w) > 1 or w[0] not in ends]:
        edit.ban(lambda h: [word[-1] for word in words if _ends_with(h.tokens, word[:-1])])
    if fewest := config.min_length:
        edit.ban(lambda h: ends if len(h.tokens) < fewest else ())
    if fewest_new := config.min_new_tokens:
        edit.ban(lambda h: ends if h.generated < fewest_new else ())
    if (first := config.forced_bos_token_id) is not None:
        edit.force([first], lambda h: len(h.tokens) == 1)
    if config.forced_eos_token_id:
        edit.force(config.forced_eos_token_id, lambda h: h.generated == h.prompt.room - 1)
    if config.remove_invalid_values:
        edit.make_finite()
    if decay := config.exponential_decay_length_penalty:
        edit.lift(lambda h: dict.fromkeys(ends, _growth(decay[1], h.generated - decay[0])))
    if config.suppress_tokens:
        edit.ban(lambda h: config.suppress_tokens)
    if config.begin_suppress_tokens:
        edit.ban(lambda h: config.begin_suppress_tokens if _is_first_choice(h, config) else ())


def _ends_with(tokens: Sequence[int], end: tuple[int, ...]) -> bool:
    return not end or tuple(tokens[-len(end) :]) == end


def _biases_after(
    tokens: Sequence[int], biases: Mapping[tuple[int, ...], float]
) -> dict[int, float]:
    sums: dict[int, float] = {}
    for word, bias in biases.items():
        if _ends_with(tokens, word[:-1]):
            sums[word[-1]] = sums.get(word[-1], 0) + bias
    return sums


def _repeats(source: Sequence[int], tokens: Sequence[int], size: int) -> list[int]:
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


def _is_first_choice(history: History, config: GenerationSettings) -> bool:
    forced = config.forced_bos_token_id is not None and len(history.prompt.start) == 1
    return history.generated == int(forced)


class _Editor:
    """Changes the scores of the tokens that a function picks for each row."""

    def __init__(self, scores: Scores, histories: Sequence[History], arrays: Arrays) -> None:
        self._scores = scores
        self._histories = histories
        self._arrays = arrays

    def ban(self, pick: Callable[[History], Iterable[int]]) -> None:
        self._scores[self._cells(map(pick, self._histories))] = -math.inf

    def penalize(self, pick: Callable[[History], Iterable[int]], penalty: float) -> None:
        cells = self._cells(map(pick, self._histories))
        old = self._scores[cells]
        self._scores[cells] = self._arrays.where(old < 0, old * penalty, old / penalty)

    def add(self, pick: Callable[[History], Mapping[int, float]]) -> None:
        cells, amounts = self._amounts(pick)
        self._scores[cells] += amounts

    def lift(self, pick: Callable[[History], Mapping[int, float]]) -> None:
        """Add a multiple of each finite score's absolute value to it."""
        cells, multiples = self._amounts(pick)
        old = self._scores[cells]
        size = self._arrays.where(abs(old) < math.inf, abs(old), 0.0)
        self._scores[cells] = (old + size * multiples).clip(max=_LARGEST)

    def force(self, tokens: Sequence[int], when: Callable[[History], bool]) -> None:
        due = [when(history) for history in self._histories]
        self._scores[self._arrays.to_device(np.flatnonzero(due), self._scores)] = -math.inf
        self._scores[self._cells(tokens if now else () for now in due)] = 0.0

    def make_finite(self) -> None:
        scores = self._scores
        scores[:] = self._arrays.where(scores == scores, scores, 0.0).clip(-_LARGEST, _LARGEST)

    def _cells(self, picked: Iterable[Iterable[int]]) -> tuple[Any, Any]:
        width = self._scores.shape[1]
        cells = [(row, t) for row, tokens in enumerate(picked) for t in tokens if t < width]
        both = self._arrays.to_device(np.array(cells, np.int64).reshape(-1, 2), self._scores)
        return both[:, 0], both[:, 1]

    def _amounts(self, pick: Callable[[History], Mapping[int, float]]) -> tuple[Any, Any]:
        picked, width = list(map(pick, self._histories)), self._scores.shape[1]
        amounts = [amount for row in picked for token, amount in row.items() if token < width]
        on_device = self._arrays.to_device(np.array(amounts, np.float32), self._scores)
        return self._cells(picked), on_device
