"""Beam search and beam sampling, which transformers runs under a complete config."""

import threading
from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from overt.backends.engine.decoder import Decoder, Row
from overt.backends.engine.transformers_calls import is_out_of_memory, no_memory
from overt.backends.protocol import Job, sample_seed
from overt.backends.support import BEAM_SEARCH_ARGUMENTS
from overt.backends.torch.padded.generate import PaddedModel
from overt.errors import ConfigError
from overt.records import Completion, SampleId
from overt.settings.generation import GenerationSettings
from overt.settings.generation_rules import SAMPLING_SETTINGS
from overt.settings.layers import as_json

_global_generator = threading.Lock()
"""Beam sampling draws from torch's global generator, which all models share."""


def beam_search(
    padded: PaddedModel, job: Job, decoder: Decoder, lock: AbstractContextManager[Any]
) -> Generator[Completion, None, None]:
    """Search each prompt alone, since padding would count as its length.

    Sample `i` is the `i`-th best beam. Beam sampling starts a new search when the beams run out.
    """
    beams = job.config.num_beams
    for request in job.requests:
        if not job.config.do_sample and max(request.samples, default=0) >= beams:
            raise ConfigError(
                f"{max(request.samples) + 1} samples are wanted, "
                f"but {beams} beams give at most {beams} results",
                "raise --num_beams, or lower --n_samples",
            )
        started = decoder.start(request)
        yield from started.finished
        for row in started.rows:
            for search in sorted({sample // beams for sample in row.seeds}):
                first = SampleId(request.task, request.problem_id, search * beams)
                with lock:
                    ranked = _search(padded, job.config, row, sample_seed(job.decoding.seed, first))
                for sample in (s for s in row.seeds if s // beams == search):
                    yield from _replay(decoder, row.fork([sample]), ranked[sample % beams])


def _search(
    padded: PaddedModel, config: GenerationSettings, row: Row, seed: int
) -> list[list[int]]:
    """The generated tokens of each beam, best first."""
    start = len(row.prompt.start)

    def meet_stops(tokens: Tensor) -> list[bool]:
        return [_meets_stop(row, beam) for beam in tokens[:, start:].tolist()]

    settings = {**_settings(config), "pad_token_id": padded.pad}
    has_ended = meet_stops if config.stop_strings else None
    with _global_generator, torch.random.fork_rng():
        torch.manual_seed(seed)
        try:
            return padded.generate([row.prompt], settings, has_ended=has_ended)[:, start:].tolist()
        except (RuntimeError, MemoryError) as error:
            if is_out_of_memory(error):
                raise no_memory(error) from error
            raise


def _replay(decoder: Decoder, row: Row, tokens: Sequence[int]) -> list[Completion]:
    """Feed a beam to the decoder, which ends it where the search did, before any padding."""
    for token in tokens:
        if finished := decoder.append(row, token):
            return finished
    raise AssertionError("a beam ends at an end token, a stop string or the length limit")


def _meets_stop(row: Row, tokens: Sequence[int]) -> bool:
    detokenizer = row.fork([]).detokenizer
    return any(detokenizer.add(token) for token in tokens)


def _settings(config: GenerationSettings) -> dict[str, Any]:
    """The settings in transformers' spelling, which has None where ours has an empty list."""
    names = BEAM_SEARCH_ARGUMENTS.keys() - (() if config.do_sample else SAMPLING_SETTINGS)
    settings = {k: as_json(v) for k, v in vars(config).items() if k in names and v != ()}
    if config.sequence_bias:  # In the form of a list, transformers refuses token 0.
        settings["sequence_bias"] = dict(config.sequence_bias)
    return {**settings, "num_return_sequences": config.num_beams}
