"""Turns logits into completions, for any backend that computes logits itself. The simplest loop:

decoder = Decoder(job, tokenizer, NumpyArrays())
rows, finished = decoder.start(request)
while rows:
    steps = decoder.step(logits_after([row.tokens for row in rows]), rows)
    rows = [row for step in steps for row in step.rows]
    finished += [completion for step in steps for completion in step.finished]
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from overt.backends.engine.arrays import Arrays, Floats, Scores
from overt.backends.engine.detokenizer import Detokenizer
from overt.backends.engine.logits_processors import History, process_logits
from overt.backends.engine.sampling import NO_TOKEN, Sampler, uniforms
from overt.backends.engine.tokenizer import Encoded, Tokenizer
from overt.backends.protocol import Job, sample_seed
from overt.errors import MachineError
from overt.records import Completion, FinishReason, Request, SampleId

Chosen: TypeAlias = list[list[int]]
"""At each position, the token that each sample of a row draws."""


@dataclass(eq=False)
class Row:
    """One sequence of a batch. Samples of a request share a row until they draw differently."""

    request: Request
    prompt: Encoded
    seeds: dict[int, int]
    """The seed of each sample in this row, by the sample's number."""
    tokens: list[int]
    """`prompt.start`, and then what was generated."""
    detokenizer: Detokenizer

    @property
    def generated(self) -> int:
        return len(self.tokens) - len(self.prompt.start)

    def fork(self, samples: Sequence[int]) -> "Row":
        seeds = {sample: self.seeds[sample] for sample in samples}
        return replace(
            self, seeds=seeds, tokens=self.tokens.copy(), detokenizer=copy.copy(self.detokenizer)
        )


class Step(NamedTuple):
    """The result of advancing a row: the rows that go on, and the samples that ended."""

    rows: list[Row]
    finished: list[Completion]
    accepted: int = 0
    """How many of the row's draft tokens were drawn by a sample that then went on."""


class Decoder:
    """Runs a job's logits processors and sampler, ends its samples, and streams their text."""

    def __init__(self, job: Job, tokenizer: Tokenizer, arrays: Arrays) -> None:
        self._job = job
        self._tokenizer = tokenizer
        self._arrays = arrays
        self._sampler = Sampler(job.config, arrays)

    def start(self, request: Request, *, share: bool = True) -> Step:
        """One row for all samples, or one each without `share`; none if no token fits."""
        config, decoding = self._job.config, self._job.decoding
        prompt = self._tokenizer.encode(request.prompt, config, decoding)
        before = prompt.ids if prompt.start is prompt.ids else ()
        detokenizer = Detokenizer(self._tokenizer, before, self._job)
        seeds = {n: sample_seed(decoding.seed, _sample_id(request, n)) for n in request.samples}
        row = Row(request, prompt, seeds, list(prompt.start), detokenizer)
        if prompt.room < 1 or not seeds:
            return Step([], self._finish(row, "context"))
        return Step([row] if share else [row.fork([sample]) for sample in seeds], [])

    def step(self, scores: Scores, rows: Sequence[Row]) -> list[Step]:
        """Advance each row by one token from its row of `scores`. Both are changed in place."""
        drafts = [()] * len(rows)
        return list(map(self.accept, rows, drafts, self.choose(scores, rows, drafts)))

    def choose(
        self, scores: Scores, rows: Sequence[Row], drafts: Sequence[Sequence[int]]
    ) -> list[Chosen]:
        """Sample tokens for each row, and leave the rows unchanged.

        For each row, `scores` has the logits after its last token and after each draft token.
        """
        positions = [
            (row, History(row.prompt, [*row.tokens, *draft[:depth]] if depth else row.tokens))
            for row, draft in zip(rows, drafts, strict=True)
            for depth in range(len(draft) + 1)
        ]
        if not positions:
            return []
        process_logits(
            self._job.config, scores, [history for _, history in positions], self._arrays
        )
        chosen = iter(self._sampler.choose(scores, _draws(positions)))
        return [list(islice(chosen, len(draft) + 1)) for draft in drafts]

    def accept(self, row: Row, draft: Sequence[int], chosen: Chosen) -> Step:
        """Append `chosen` tokens until one rejects the draft. Samples that differ fork the row."""
        step = Step([], [])
        column = {sample: at for at, sample in enumerate(row.seeds)}
        for tokens, drafted in zip(chosen, [*draft, None], strict=True):
            drawn: dict[int, list[int]] = {}
            for sample in row.seeds:
                drawn.setdefault(tokens[column[sample]], []).append(sample)
            branches = {t: row.fork(s) if len(drawn) > 1 else row for t, s in drawn.items()}
            for token, branch in list(branches.items()):
                if finished := self.append(branch, token):
                    step.finished.extend(finished)
                    del branches[token]
            step.rows.extend(branch for token, branch in branches.items() if token != drafted)
            if drafted is None or drafted not in branches:
                break
            row, step = branches[drafted], step._replace(accepted=step.accepted + 1)
        return step

    def append(self, row: Row, token: int) -> list[Completion]:
        """Give all samples of `row` this token. If that ends them, return their completions."""
        if token == NO_TOKEN:
            raise MachineError(
                f"no token can follow in {row.request.task} {row.request.problem_id}: "
                "the model's logits are not numbers, or the settings ban every token",
                "pass --precision float32 or bfloat16, or ban fewer tokens",
            )
        if token in self._job.config.eos_token_id:
            return self._finish(row, "eos")
        row.tokens.append(token)
        if row.detokenizer.add(token):
            return self._finish(row, "stop")
        if row.generated >= row.prompt.room:
            return self._finish(row, row.prompt.limit)
        self._stream(row, final=False)
        return []

    def _finish(self, row: Row, reason: FinishReason) -> list[Completion]:
        self._stream(row, final=True)
        request, text = row.request, row.detokenizer.text
        ids = tuple(row.tokens[len(row.prompt.start) :])
        counts = len(row.prompt.ids), len(ids)
        return [
            Completion(*_sample_id(request, sample), text, reason, *counts, token_ids=ids)
            for sample in row.seeds
        ]

    def _stream(self, row: Row, *, final: bool) -> None:
        if self._job.on_text and (piece := row.detokenizer.new_piece(final=final)):
            for sample in row.seeds:
                self._job.on_text(_sample_id(row.request, sample), piece)


def _sample_id(request: Request, sample: int) -> SampleId:
    return SampleId(request.task, request.problem_id, sample)


def _draws(positions: Sequence[tuple[Row, History]]) -> list[Floats]:
    """For each position, a uniform random number for each sample of its row."""
    counts = [len(row.seeds) for row, _ in positions]
    seeds = np.array([seed for row, _ in positions for seed in row.seeds.values()], np.uint64)
    steps = np.array([history.generated for _, history in positions], np.uint64)
    draws = uniforms(seeds, steps.repeat(counts))
    return [draws[start:end] for start, end in pairwise([0, *np.cumsum(counts).tolist()])]
