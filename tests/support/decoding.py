"""Short ways to run the torch backend, and transformers as its oracle."""

import json

from overt.backends.engine.tokenizer import Tokenizer
from overt.checkpoints.model_files import open_model_files
from overt.config.generation_config import GenerationConfig
from overt.records import Request
from overt.settings.base import pick
from overt.settings.groups import DecodeSettings
from overt.settings.layers import Layer
from overt.settings.loading import LoadSettings
from tests.support.jobs import ClosedJob, run_job
from tests.support.tiny_models import auto_class

PROMPTS = ["x =", "def add(a, b):\n    return", "import os\n" * 5 + "def main():", "import os\nimp"]


def open_torch(path, **settings):
    from overt.backends.torch.backend import TorchBackend

    return TorchBackend(open_model_files(path), LoadSettings(**settings))


def open_tokenizer(path):
    config = json.loads((path / "config.json").read_text())
    return Tokenizer(open_model_files(path), LoadSettings(), config)


def make_job(prompts, samples=1, on_text=None, **settings):
    """`samples` is a count or the samples' numbers. `settings` are of generating or decoding."""
    numbers = tuple(range(samples) if isinstance(samples, int) else samples)
    requests = [Request("t", str(at), prompt, numbers) for at, prompt in enumerate(prompts)]
    assert set(settings) <= {*GenerationConfig.model_fields, *DecodeSettings.model_fields}
    layers = [Layer("argument", "", settings)]
    config, decoding = pick(GenerationConfig, layers), pick(DecodeSettings, layers)
    return ClosedJob(config, decoding, on_text, requests=requests)


def complete(backend, prompts, samples=1, **settings):
    """The completions, by prompt and then by sample."""
    completions = run_job(backend, make_job(prompts, samples, **settings))
    return sorted(completions, key=lambda c: (int(c.problem_id), c.sample))


def tokens_of(backend, prompts, samples=1, **settings):
    return [list(c.token_ids) for c in complete(backend, prompts, samples, **settings)]


def path_of(backend, **settings):
    job = make_job([], **settings)
    return backend.describe(job.config, job.decoding).entries["decoding_path"].value


class Oracle:
    """transformers' own `generate`, on one prompt at a time."""

    def __init__(self, path, *, inherit=False, **options):
        import transformers as hf

        trust = {"trust_remote_code": options.get("trust_remote_code", False)}
        auto = auto_class(hf.AutoConfig.from_pretrained(path, **trust))
        self.model = auto.from_pretrained(path, **{"dtype": "float32", **options})
        self.tokenizer = hf.AutoTokenizer.from_pretrained(path, **trust)
        if not inherit:
            self.model.generation_config = hf.GenerationConfig()

    def encode(self, prompt):
        return self.tokenizer(prompt, return_tensors="pt")["input_ids"]

    def tokens(self, prompts, **settings):
        """The generated ids of each result, up to any end token."""
        ends = settings.get("eos_token_id", self.model.generation_config.eos_token_id)
        ends = ends if isinstance(ends, list) else [ends]
        results = []
        for ids in map(self.encode, prompts):
            rows = self.model.generate(input_ids=ids, attention_mask=ids * 0 + 1, **settings)
            start = 1 if self.model.config.is_encoder_decoder else ids.shape[1]
            for row in rows[:, start:].tolist():
                results.append(row[: next((at for at, t in enumerate(row) if t in ends), None)])
        return results
