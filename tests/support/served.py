"""Short ways to drive a server backend in a test."""

import json
from contextlib import closing

from overt.backends.registry import open_backend, settle_backend
from overt.config.generation_config import GenerationConfig
from overt.errors import ServerError
from overt.records import Message, Request
from overt.settings.groups import DecodeSettings
from overt.settings.loading import LoadSettings
from tests.support.jobs import ClosedJob, run_job
from tests.support.scripted import write_task
from tests.support.stand_ins import MODEL, Answer

CHAT = (Message("user", "Add two numbers."),)


def connect(url, model=MODEL, **load):
    """The backend, for a `with` block."""
    return closing(open_backend(model, None, settle_backend(LoadSettings(base_url=url, **load))))


def job(prompts=("def add(a, b):",), samples=1, decoding=None, **config):
    requests = [Request("t", str(n), p, tuple(range(samples))) for n, p in enumerate(prompts)]
    return ClosedJob(
        GenerationConfig(**{"max_new_tokens": 32, **config}),
        DecodeSettings(**decoding or {}),
        requests=requests,
    )


def outcome(backend, job):
    """The completions, and the error that came after them, if any."""
    made = []
    try:
        for completion in run_job(backend, job):
            made.append(completion)
    except ServerError as error:
        return made, error
    return made, None


def said(content="2", reason="stop", message=None, **fields):
    """A chat completion in OpenAI's format."""
    choice = {"message": {"content": content, **(message or {})}, "finish_reason": reason}
    return Answer({"choices": [choice], **fields})


class Runner:
    """Calls `overt run` on one folder, to generate for three problems through a server."""

    def __init__(self, overt_cli, folder, url, backend="openai"):
        self.folder, self._cli = folder / "run", overt_cli
        self._flags = ["--model", MODEL, "--backend", backend, "--base_url", url, "--chat"]
        self._flags += ["--tasks", write_task(folder / "add.jsonl", 3), "--generation_only"]
        self._flags += ["--max_new_tokens", 64, "--output", self.folder]

    def __call__(self, *flags):
        return self._cli("run", *self._flags, *flags)

    @property
    def settings(self):
        return json.loads((self.folder / "run.json").read_text())["settings"]

    @property
    def samples(self):
        return list(map(json.loads, (self.folder / "completions.jsonl").read_text().splitlines()))
