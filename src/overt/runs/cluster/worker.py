"""What runs on a Dask worker. It keeps one model and its sandboxes, and writes to no run."""

import atexit
import gc
import importlib.metadata
import logging
import os
import pickle
import re
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar

from overt.backends.interface import Backend, Description, Job, Rendered
from overt.backends.registry import open_backend
from overt.backends.sessions import generate as generate_on
from overt.checkpoints.model_files import ModelFiles
from overt.errors import InputError, MachineError, OvertError
from overt.records import Completion, Outcome, Program, Prompt, Request, Tools
from overt.run_record import ModelRecord
from overt.sandbox.interpreter import Interpreter
from overt.sandbox.scorer import LocalScorer
from overt.settings.generation import GenerationSettings
from overt.settings.groups import DecodeSettings, ScoreSettings
from overt.settings.loading import LoadSettings

# A child of Dask's own logger, so that these lines land in the worker's log.
log = logging.getLogger("distributed.overt")

T = TypeVar("T")

DEVICE_VARIABLE = "_OVERT_WORKER_DEVICE"
"""Tells a worker of the local cluster which device is its own."""

_RECORD_IT = "remove that worker, or start the run again with it, so that the record says so"

Finished: TypeAlias = tuple[list[Completion], OvertError | None]
"""The samples that were finished, and the error that stopped the others."""


@dataclass(frozen=True)
class Weights:
    """Which model a worker is to hold."""

    files: ModelFiles
    record: ModelRecord
    load: LoadSettings
    adapter: ModelRecord | None


@dataclass(frozen=True)
class Confinement:
    """Which sandbox a worker is to use."""

    settings: ScoreSettings
    hidden: tuple[Path, ...]


class Runtime(NamedTuple):
    """What is to run a program. The interpreter matters only to Python."""

    language: str
    python: str | None


class Recorded(NamedTuple):
    """What a run's record says of its workers."""

    layers: tuple[str, ...]
    toolchain: str
    interpreters: tuple[str, ...]
    """The digest of each of their interpreters, for Python."""


_models: list[tuple[Weights, Backend]] = []
_sandboxes: dict[Confinement, LocalScorer] = {}
_open_sandboxes = ExitStack()
_model_lock, _device_lock, _sandbox_lock = threading.Lock(), threading.Lock(), threading.Lock()
atexit.register(_open_sandboxes.close)


@cache
def version() -> str:
    return importlib.metadata.version("overt")


def perform(drivers_version: str, call: bytes) -> Any:
    """Run a pickled call, if this worker has the driver's version. Dask calls only this."""
    if drivers_version != version():
        raise MachineError(
            f"{_this_worker()} has Overt {version()}, but this run uses {drivers_version}",
            "install the same version everywhere, and restart the workers",
        )
    return pickle.loads(call)()


def load(weights: Weights) -> list[tuple[int, str]]:
    return notices_of(lambda: _backend(weights).load())[1]


def notices_of(function: Callable[[], T]) -> tuple[T, list[tuple[int, str]]]:
    """What `function` returns, and the level and the text of each notice, for the driver."""
    notices, logger = BufferingHandler(sys.maxsize), logging.getLogger("overt")
    logger.addHandler(notices)
    try:
        result = function()
    finally:
        logger.removeHandler(notices)
    return result, [(record.levelno, record.getMessage()) for record in notices.buffer]


def describe(weights: Weights, config: GenerationSettings, decoding: DecodeSettings) -> Description:
    return _backend(weights).describe(config, decoding)


def render(
    weights: Weights,
    prompt: Prompt,
    config: GenerationSettings,
    decoding: DecodeSettings,
    tools: Tools | None,
) -> Rendered:
    return _backend(weights).render(prompt, config, decoding, tools)


def generate(weights: Weights, job: Job, requests: list[Request]) -> Finished:
    finished: list[Completion] = []
    # A backend sizes its batches by the free memory, so two jobs must not share a device.
    with _device_lock:
        try:
            finished.extend(generate_on(_backend(weights), job, requests))
        except OvertError as error:
            return finished, error
    return finished, None


def layers(box: Confinement) -> tuple[str, ...]:
    return _sandbox(box).layers


def toolchain(box: Confinement, runtime: Runtime) -> str:
    """Check the toolchain at the start of a run. An interpreter's packages may have changed."""
    _toolchain.cache_clear()
    if runtime.language == "python":
        _sandbox(box).refresh(ScoreSettings(python=runtime.python))
    return _toolchain(box, runtime)


@cache
def _toolchain(box: Confinement, runtime: Runtime) -> str:
    settings = ScoreSettings(python=runtime.python)
    return _sandbox(box).check(runtime.language, settings)


def interpreter(box: Confinement, runtime: Runtime) -> Interpreter:
    return _sandbox(box).interpreters(ScoreSettings(python=runtime.python))[0]


def run(
    box: Confinement, recorded: Recorded, runtime: Runtime, program: Program, limits: ScoreSettings
) -> Outcome:
    """Run a program, if this worker fits the run's record. It may have joined after the check."""
    require_same_version([recorded.toolchain, _toolchain(box, runtime)])
    if limits.python != runtime.python:
        limits = limits.override(python=runtime.python)
    if missing := set(recorded.layers) - set(layers(box)):
        lacks = f"lacks the sandbox layers {', '.join(sorted(missing))}"
        raise MachineError(f"{_this_worker()} {lacks}", _RECORD_IT)
    if recorded.interpreters:
        (own,) = _sandbox(box).interpreters(limits)
        if own.digest not in recorded.interpreters:
            raise MachineError(f"{_this_worker()} has other Python packages", _RECORD_IT)
    return _sandbox(box).submit(program, limits).result()


def require_same_version(toolchains: Sequence[str]) -> None:
    """Refuse different versions. What follows a version, such as a library path, may differ."""
    if len({re.split("[,;] ", toolchain)[0] for toolchain in toolchains}) > 1:
        raise MachineError(
            f"the workers would run programs with different toolchains: {'; '.join(toolchains)}",
            "give all workers the same one, as a verdict can depend on it",
        )


def _backend(weights: Weights) -> Backend:
    with _model_lock:
        if not _models or _models[0][0] != weights:
            _models.clear()
            gc.collect()
            _models.append((weights, _open(weights)))
        return _models[0][1]


def _open(weights: Weights) -> Backend:
    files, settings = weights.files, weights.load
    _check_folder(weights.record, files.subfolder)
    if weights.adapter:
        _check_folder(weights.adapter)
        settings = settings.override(peft_model=weights.adapter.name)
    if device := os.environ.get(DEVICE_VARIABLE):
        settings = settings.override(device=device)
    log.info("Opening %s", files.name)
    return open_backend(files.name, files, settings)


def _check_folder(wanted: ModelRecord, subfolder: str = "") -> None:
    if wanted.fingerprint and not (
        Path(wanted.name).is_dir() and ModelFiles(wanted.name, None, subfolder).record() == wanted
    ):
        raise InputError(
            f"{_this_worker()} does not have the same model in {wanted.name}",
            "copy the folder to that path on every worker, or name a model on the Hub",
        )


def _sandbox(box: Confinement) -> LocalScorer:
    with _sandbox_lock:
        if box not in _sandboxes:
            sandbox = LocalScorer(box.settings, hidden=box.hidden)
            _sandboxes[box] = _open_sandboxes.enter_context(sandbox)
        return _sandboxes[box]


def _this_worker() -> str:
    return f"a worker on {socket.gethostname()}"
