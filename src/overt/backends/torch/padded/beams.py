"""Beam search and beam sampling, which transformers runs under a complete config."""

import threading
from collections import deque
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from overt.backends.engine.decoder import Decoder, meets_stop
from overt.backends.engine.rows import Owner
from overt.backends.engine.transformers_calls import is_out_of_memory, no_memory
from overt.backends.interface import Job, seed_for
from overt.backends.sessions import Computation, is_abandoned
from overt.backends.support import BEAM_SEARCH_ARGUMENTS
from overt.backends.torch.padded.generate import PaddedModel
from overt.errors import ConfigError
from overt.records import Request
from overt.settings.generation import GenerationSettings
from overt.settings.generation_rules import SAMPLING_SETTINGS
from overt.settings.layers import as_json

_global_generator = threading.Lock()
"""Beam sampling draws from torch's global generator, which all models share."""


def beam_search(
    padded: PaddedModel,
    job: Job,
    decoder: Decoder,
    lock: AbstractContextManager[Any],
    waiting: deque[Request],
) -> Computation:
    """Search each prompt alone, since padding would count as its length.

    Sample `i` is the `i`-th best beam. Beam sampling starts a new search when the beams run out.
    """
    beams = job.config.num_beams
    if job.logprobs:
        raise ConfigError(
            "a beam search gives no logprobs", "set num_beams to 1, or do without logprobs"
        )
    while waiting:
        request = waiting.popleft()
        if not job.config.do_sample and max(request.samples, default=0) >= beams:
            raise ConfigError(
                f"{max(request.samples) + 1} samples are wanted, "
                f"but {beams} beams give at most {beams} results",
                "raise --num_beams, or lower --n_samples",
            )
        owner = decoder.owner(request)
        if owner.prompt.room < 1:
            yield decoder.replay(request, ())
            continue
        for search in sorted({sample // beams for sample in request.samples}):
            seed = seed_for(request, search * beams, job.decoding.seed)
            with lock:
                ranked = _search(padded, job.config, owner, seed)
            for sample in (s for s in request.samples if s // beams == search):
                # The decoder ends a beam where the search did, before any padding.
                yield decoder.replay(replace(request, samples=(sample,)), ranked[sample % beams])


def _search(
    padded: PaddedModel, config: GenerationSettings, owner: Owner, seed: int
) -> list[list[int]]:
    """The generated tokens of each beam, best first."""
    start = len(owner.prompt.start)

    def meet_stops(tokens: Tensor, *_: Any, **__: Any) -> Tensor:
        if is_abandoned(owner.request) or not config.stop_strings:
            return torch.full([len(tokens)], is_abandoned(owner.request), device=tokens.device)
        met = [meets_stop(owner, beam) for beam in tokens[:, start:].cpu().numpy()]
        return torch.tensor(met, device=tokens.device)

    settings = {**_settings(config), "pad_token_id": padded.pad}
    has_ended = meet_stops if config.stop_strings or owner.request.abandoned else None
    with _global_generator, torch.random.fork_rng():
        torch.manual_seed(seed)
        try:
            beams = padded.generate([owner.prompt], settings, has_ended=has_ended)
        except (RuntimeError, MemoryError) as error:
            if is_out_of_memory(error):
                raise no_memory(error) from error
            raise
    return beams[:, start:].tolist()


def _settings(config: GenerationSettings) -> dict[str, Any]:
    """The settings in transformers' spelling, which has None where ours has an empty list."""
    names = BEAM_SEARCH_ARGUMENTS.keys() - (() if config.do_sample else SAMPLING_SETTINGS)
    settings = {k: as_json(v) for k, v in vars(config).items() if k in names and v != ()}
    if config.sequence_bias:  # In the form of a list, transformers refuses token 0.
        settings["sequence_bias"] = dict(config.sequence_bias)
    return {**settings, "num_return_sequences": config.num_beams}
