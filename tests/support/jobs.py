"""A job together with its requests, to run on a backend in one call."""

from dataclasses import dataclass

from overt.backends.interface import Job
from overt.backends.sessions import generate


@dataclass(frozen=True, kw_only=True)
class ClosedJob(Job):
    requests: list


def run_job(backend, job):
    return generate(backend, job, job.requests)
