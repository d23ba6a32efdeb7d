"""Short ways to drive a server backend in a test."""

from contextlib import closing

from overt.backends.protocol import Job
from overt.backends.registry import open_backend, settle_backend
from overt.config.generation_config import GenerationConfig
from overt.errors import ServerError
from overt.records import Request
from overt.settings.groups import DecodeSettings
from overt.settings.loading import LoadSettings
from tests.support.stand_ins import MODEL


def connect(url, model=MODEL, **load):
    """The backend, for a `with` block."""
    return closing(open_backend(model, None, settle_backend(LoadSettings(base_url=url, **load))))


def job(prompts=("def add(a, b):",), samples=1, **config):
    requests = [Request("t", str(n), p, tuple(range(samples))) for n, p in enumerate(prompts)]
    return Job(requests, GenerationConfig(**{"max_new_tokens": 32, **config}), DecodeSettings())


def outcome(backend, job):
    """The completions, and the error that came after them, if any."""
    made = []
    try:
        for completion in backend.generate(job):
            made.append(completion)
    except ServerError as error:
        return made, error
    return made, None
