"""Dask loads this into a test's workers. They need no weights, and keep notes in $DESK.

A share with the problem add/N waits while the file `hold-N` exists, and says so in `held-N`.
"""

import os
import time
from pathlib import Path

from overt.runs.cluster import worker
from tests.support.scripted import ScriptedBackend

DESK = Path(os.environ["DESK"])
_generate = worker.generate


def _note(name, *words):
    with (DESK / name).open("a") as notes:
        notes.write(" ".join(map(str, [os.getpid(), *words])) + "\n")


def open_backend(model, files, settings):
    _note("opened")
    return ScriptedBackend()


def generate(weights, job, requests):
    for request in requests:
        number = request.problem_id.split("/")[1]
        _note("generated", request.problem_id, len(request.samples))
        if (DESK / f"hold-{number}").exists():
            _note(f"held-{number}")
        while (DESK / f"hold-{number}").exists():
            time.sleep(0.02)
    return _generate(weights, job, requests)


def dask_setup(_):
    worker.open_backend, worker.generate = open_backend, generate
