"""Turns logits into completions, for any backend that computes logits itself. The simplest loop:

decoder = Decoder(job, tokenizer, Arrays())
rows = decoder.start(request)
while len(rows):
    rows = decoder.step(logits_after(decoder.rows, rows), rows).going_on(rows)
completions = decoder.take_finished()
"""

from collections.abc import Iterable, Sequence
from copy import copy
from typing import NamedTuple

import numpy as np

from overt.backends.engine.arrays import NO_TOKEN, Arrays, Floats, Ints, Mask, Scores, spans
from overt.backends.engine.call_reader import CallReader
from overt.backends.engine.detokenizer import Detokenizer, Pieces
from overt.backends.engine.logits_processors import LogitsProcessors
from overt.backends.engine.reasoning import ReplyReader
from overt.backends.engine.rows import NOT_FORCED, Owner, Positions, Rows
from overt.backends.engine.sampling import Sampler, uniforms
from overt.backends.engine.stop_filter import StopFilter
from overt.backends.engine.tokenizer import Tokenizer
from overt.backends.interface import Job, seed_for
from overt.backends.sessions import is_abandoned
from overt.errors import MachineError
from overt.records import Completion, FinishReason, Request, SampleId

_ROW, _NUMBER, _SEED = range(3)
_ENDED = -1


class Chosen(NamedTuple):
    """The tokens that samples drew, after their row's last token and after each draft token."""

    samples: Ints
    drafts: Ints
    """[samples]: how many draft tokens each one's row has."""
    tokens: Ints
    """One more than `drafts` for each sample, joined."""
    logprobs: Floats | None


class Advance(NamedTuple):
    """How the rows changed in a step."""

    forks: list[tuple[int, int]]
    """Each new row, after the row that it was forked from."""
    ended: list[int]
    """May include new rows."""

    def going_on(self, rows: Ints) -> Ints:
        """Those of `rows` and of the new rows that have not ended."""
        if self.forks:
            rows = np.append(rows, [child for _, child in self.forks])
        return rows[~np.isin(rows, self.ended, kind="table")] if self.ended else rows


class Decoder:
    """Runs a job's logits processors and sampler, ends its samples, and streams their text."""

    def __init__(self, job: Job, tokenizer: Tokenizer, arrays: Arrays) -> None:
        self.rows = Rows(logprobs=job.logprobs)
        self.one_row = job.decoding.share_rows and not job.config.do_sample
        """Whether one row serves a request to its end, as greedy samples never fork."""
        self._job = job
        self._tokenizer = tokenizer
        self._arrays = arrays
        self._processors = LogitsProcessors(job.config, arrays)
        self._sampler = Sampler(job.config, arrays)
        self._pieces = Pieces(tokenizer, skip_special=job.decoding.skip_special_tokens)
        self._stops = StopFilter(job.config.stop_strings, self._pieces)
        self._end_tokens = np.array(job.config.eos_token_id, np.int64)
        self._streams = bool(job.on_text or job.on_reasoning)
        self._samples = np.zeros((3, 0), np.int64)
        """The row, the number and the seed of each running sample."""
        self._finished: list[Completion] = []
        self._has_tools = self._may_be_abandoned = False

    @property
    def samples(self) -> int:
        """How many samples are running."""
        return self._samples.shape[1]

    def take_finished(self) -> list[Completion]:
        """The samples that have ended since the last call."""
        finished, self._finished = self._finished, []
        return finished

    def owner(self, request: Request) -> Owner:
        """Encode the request's prompt."""
        job = self._job
        prompt = self._tokenizer.encode(request.prompt, job.config, job.decoding, request.tools)
        self._may_be_abandoned |= request.abandoned is not None
        if prompt.calling:
            self._has_tools = True
            return Owner(request, prompt, CallReader(self._tokenizer, prompt, job, request), {})
        if prompt.reply:
            return Owner(request, prompt, ReplyReader(self._tokenizer, prompt, job), {})
        return Owner(request, prompt, Detokenizer(self._pieces, prompt, job), {})

    def start(self, request: Request, *, share: bool = True) -> Ints:
        """One row for all samples, or one each without `share`; none if no token fits."""
        owner, numbers, seed = self.owner(request), request.samples, self._job.decoding.seed
        if owner.prompt.room < 1 or not numbers:
            self._complete(owner, numbers, "context", (), () if self._job.logprobs else None)
            return np.zeros(0, np.int64)
        first = self.rows.add(owner)
        rows = [first] if share else [first, *(self.rows.fork(first) for _ in numbers[1:])]
        seeds = [seed_for(request, n, seed) for n in numbers]
        started = [rows * len(numbers) if share else rows, numbers, seeds]
        self._samples = np.concatenate([self._samples, np.array(started, np.int64)], 1)
        return np.array(rows)

    def step(self, scores: Scores, rows: Ints) -> Advance:
        """Advance each row by one token from its row of `scores`, and free those that end."""
        advance = self.accept(self.choose(scores, rows, np.zeros_like(rows)))
        for row in advance.ended:
            self.rows.free(row)
        return advance

    def choose(self, scores: Scores, rows: Ints, drafts: Ints) -> Chosen:
        """Sample tokens for each row, and leave the rows unchanged. `scores` may be changed.

        For each row, `scores` has the logits after its last token and after each draft token.
        """
        state, counts = self.rows, drafts + 1
        place = np.full(len(state.length), -1)
        place[rows] = np.arange(len(rows))
        samples = np.flatnonzero(place[self._samples[_ROW]] >= 0)
        if not len(samples):
            return Chosen(samples, samples, samples, None)
        place = place[self._samples[_ROW, samples]]
        positions = Positions(state, rows.repeat(counts), spans(state.length[rows], counts))
        draws_of = counts[place]
        at = spans((counts.cumsum() - counts)[place], draws_of)
        seeds = self._samples[_SEED, samples].repeat(draws_of)
        draws = uniforms(seeds.astype(np.uint64), positions.generated[at].astype(np.uint64))
        processed = self._processors.apply(scores, positions, copy=self._job.logprobs)
        tokens = self._sampler.choose(processed, at, draws)
        forced, first = state.forced[rows[place]], draws_of.cumsum() - draws_of
        tokens[first] = np.where(forced == NOT_FORCED, tokens[first], forced)
        logprobs = self._arrays.logprobs(scores, at, tokens) if self._job.logprobs else None
        return Chosen(samples, draws_of - 1, tokens, logprobs)

    def accept(self, chosen: Chosen) -> Advance:
        """Append `chosen` tokens until one rejects the draft. Samples that differ fork their row.

        The caller frees the rows that end.
        """
        state, advance, (samples, drafts, *_) = self.rows, Advance([], []), chosen
        at = (drafts + 1).cumsum() - drafts - 1
        while len(samples):
            rows, tokens = self._samples[_ROW, samples], chosen.tokens[at]
            state.reserve(int(state.length[rows].max()) + 1)
            as_drafted = (drafts > 0) & (tokens == state.tokens[rows, state.length[rows]])
            # Of a row's branches, the one that follows the draft sorts first, and keeps the row.
            keys = rows << 32 | np.where(as_drafted, 0, tokens + 2)
            _, first, branch = np.unique(keys, return_index=True, return_inverse=True)
            rows = self._fork(rows[first], advance)
            self._samples[_ROW, samples] = rows[branch]
            logprobs = None if chosen.logprobs is None else chosen.logprobs[at[first]]
            going = self._append(rows, tokens[first], logprobs)
            advance.ended.extend(rows[~going].tolist())
            on = as_drafted & (going & (state.forced[rows] == NOT_FORCED))[branch]
            samples, drafts, at = samples[on], drafts[on] - 1, at[on] + 1
        if advance.ended:
            self._samples = self._samples[:, self._samples[_ROW] != _ENDED]
        return advance

    def end_abandoned(self, among: Iterable[int]) -> list[int]:
        """End those rows that nobody waits for, even in their prefill. The caller frees them."""
        if not self._may_be_abandoned:
            return []
        rows = [int(row) for row in among if is_abandoned(self.rows.owners[row].request)]
        self.cut_short(rows, "length")
        return rows

    def cut_short(self, rows: list[int], reason: FinishReason) -> None:
        """End `rows` with the text that they have. The caller frees them."""
        for row in rows:
            self.rows.owners[row].reader.read(self.rows.generated(row))
            self._finish(row, reason)
        self._samples = self._samples[:, self._samples[_ROW] != _ENDED]

    def give_up(self, rows: list[int]) -> list[SampleId]:
        """End `rows` with no completion, and name their samples. The caller frees the rows."""
        lost = np.isin(self._samples[_ROW], rows)
        samples, self._samples = self._samples[:, lost].T.tolist(), self._samples[:, ~lost]
        return [_sample_id(self.rows.owners[row].request, number) for row, number, _ in samples]

    def replay(self, request: Request, tokens: Iterable[int]) -> list[Completion]:
        """The request's completions, if these are their tokens. Any past the end are ignored."""
        for row in self.start(request).tolist():
            sample = np.flatnonzero(self._samples[_ROW] == row)
            for token in tokens:
                chosen = Chosen(sample, np.zeros_like(sample), np.full_like(sample, token), None)
                if self.accept(chosen).ended:
                    break
            else:
                raise AssertionError("a sample ends at an end token, a stop string or its limit")
            self.rows.free(row)
        return self.take_finished()

    def _fork(self, rows: Ints, advance: Advance) -> Ints:
        """Replace each repeat in `rows`, which ascend, with a fork."""
        for at in (np.flatnonzero(rows[1:] == rows[:-1]) + 1).tolist():
            parent = int(rows[at])
            rows[at] = child = self.rows.fork(parent)
            advance.forks.append((parent, child))
        return rows

    def _append(self, rows: Ints, tokens: Ints, logprobs: Floats | None) -> Mask:
        """Give each row its token, and say which rows go on."""
        state = self.rows
        if tokens.min() == NO_TOKEN:
            request = state.owners[rows[tokens.argmin()]].request
            raise MachineError(
                f"no token can follow in {request.task} {request.problem_id}: "
                "the model's logits are not numbers, or the settings ban every token",
                "pass --precision float32 or bfloat16, or ban fewer tokens",
            )
        ends = (tokens[:, None] == self._end_tokens).any(-1)
        if self._has_tools:
            callings = (state.owners[row].prompt.calling for row in rows.tolist())
            ends |= [
                bool(c and c.end_token == t) for c, t in zip(callings, tokens.tolist(), strict=True)
            ]
        lengths = state.length[rows]
        state.tokens[rows, lengths] = tokens
        if state.logprobs is not None:
            state.logprobs[rows, lengths] = logprobs
        state.length[rows] = lengths + ~ends
        state.stop_state[rows], may_stop = self._stops.advance(state.stop_state[rows], tokens)
        if self._may_be_abandoned:
            may_stop |= [is_abandoned(state.owners[row].request) for row in rows.tolist()]
        to_read = np.flatnonzero(ends | may_stop | (lengths + 1 >= state.due[rows]) | self._streams)
        going = np.ones(len(rows), bool)
        going[to_read] = list(map(self._read, rows[to_read].tolist(), ends[to_read].tolist()))
        return going

    def _read(self, row: int, at_end_token: bool) -> bool:
        """Bring the row's text up to date, and say whether the row goes on."""
        owner, generated = self.rows.owners[row], self.rows.generated(row)
        stopped = owner.reader.read(generated)
        is_over = len(generated) >= owner.prompt.room or is_abandoned(owner.request)
        if at_end_token or stopped or is_over:
            self._finish(row, "eos" if at_end_token else "stop" if stopped else owner.prompt.limit)
            return False
        self.rows.follow_reader(row)
        if self._streams:
            numbers = self._samples[_NUMBER, self._samples[_ROW] == row].tolist()
            self._stream(owner, numbers, final=False)
        return True

    def _finish(self, row: int, reason: FinishReason) -> None:
        state, samples = self.rows, np.flatnonzero(self._samples[_ROW] == row)
        self._samples[_ROW, samples] = _ENDED
        ids, logprobs = tuple(state.generated(row).tolist()), None
        if state.logprobs is not None:
            logprobs = tuple(state.logprobs[row, state.start[row] : state.length[row]].tolist())
        numbers = self._samples[_NUMBER, samples].tolist()
        self._complete(state.owners[row], numbers, reason, ids, logprobs)

    def _complete(
        self,
        owner: Owner,
        numbers: Sequence[int],
        reason: FinishReason,
        ids: tuple[int, ...],
        logprobs: tuple[float, ...] | None,
    ) -> None:
        if self._streams:
            self._stream(owner, numbers, final=True)
        text, reasoning, reasoning_tokens = owner.reader.parts()
        self._finished += [
            Completion(
                *_sample_id(owner.request, number),
                text,
                reason,
                len(owner.prompt.ids),
                len(ids),
                token_ids=ids,
                logprobs=logprobs,
                reasoning=reasoning,
                reasoning_tokens=reasoning_tokens,
                tool_calls=owner.reader.calls(number),
            )
            for number in numbers
        ]

    def _stream(self, owner: Owner, numbers: Sequence[int], *, final: bool) -> None:
        piece, reasoning = owner.reader.stream(final=final)
        for send, text in ((self._job.on_reasoning, reasoning), (self._job.on_text, piece)):
            for number in numbers if text else ():
                if send:
                    send(_sample_id(owner.request, number), text)


def meets_stop(owner: Owner, tokens: Ints) -> bool:
    """Whether these generated tokens hold a stop string."""
    reader = copy(owner.reader)
    return any(reader.read(tokens[: end + 1]) for end in range(len(tokens)))


def _sample_id(request: Request, sample: int) -> SampleId:
    return SampleId(request.task, request.problem_id, sample)
