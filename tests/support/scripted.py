"""A backend that needs no model, and a small task for it, to test what surrounds generation."""

import json
import random

from overt.backends.interface import Description, Rendered, sample_seed
from overt.backends.sessions import local_session
from overt.records import Completion, SampleId
from overt.settings.layers import Entry


def write_task(path, problems=7):
    """Problem `i` is to add `i`."""
    rows = [
        {
            "task_id": f"add/{i}",
            "prompt": f'def add(a):\n    """Add {i}."""\n',
            "entry_point": "add",
            "canonical_solution": f"    return a + {i}\n",
            "test": f"def check(candidate):\n    assert candidate(2) == {2 + i}\n",
        }
        for i in range(problems)
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_model(path, **generation):
    """The config files of a model, without weights."""
    path.mkdir(exist_ok=True)
    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "eos_token_id": 2}
    (path / "config.json").write_text(json.dumps(config))
    if generation:
        (path / "generation_config.json").write_text(json.dumps(generation))
    return path


class ScriptedBackend:
    """Answers the even problems rightly, last request first. `fail_after` samples, it raises."""

    def __init__(self):
        self.made = []
        self.jobs = []
        self.requests = []
        self.loads = 0
        self.fail_after = None
        self.failure = KeyboardInterrupt()
        self.too_long = "no prompt holds this"
        self.template = "{}"
        self.device = "cpu"
        self.facts = {}

    def load(self):
        self.loads += 1

    def close(self):
        pass

    def describe(self, config, decoding):
        entries = {name: Entry(v) for name, v in {"device": self.device, **self.facts}.items()}
        return Description(entries, {"scripted": "1"})

    def render(self, prompt, config, decoding, tools=None):
        text = prompt if isinstance(prompt, str) else "|".join(m.content for m in prompt)
        return Rendered(self.template.format(text), len(text), 0 if self.too_long in text else 9)

    def session(self, job):
        def compute(waiting):
            requests = [waiting.popleft() for _ in range(len(waiting))]
            self.requests += requests
            return ([completion] for completion in self.generate(job, requests))

        self.jobs.append(job)
        return local_session(compute)

    def generate(self, job, requests):
        wanted = [(r, s) for r in reversed(requests) for s in r.samples]
        for count, (request, sample) in enumerate(wanted):
            if count == self.fail_after:
                raise self.failure
            id = SampleId(request.task, request.problem_id, sample)
            self.made.append(id)
            if self.render(request.prompt, job.config, job.decoding).room < 1:
                yield Completion(*id, "", "context", 600, 0)
            else:
                yield Completion(*id, self._text(id, job), "stop", 5, 4)

    def _text(self, id, job):
        number = int(id.problem_id.split("/")[1])
        draw = random.Random(sample_seed(job.decoding.seed, id)).random()
        remark = f"  # {draw}" if job.config.do_sample else ""
        return f"\n    return a + {number + number % 2}{remark}\n"
