"""A backend whose reply depends on the turn, and a task for it with a hidden test."""

import json
import random

from overt.backends.interface import sample_seed
from overt.records import Completion, SampleId
from tests.support.scripted import ScriptedBackend

HIDDEN = 70707


def write_task(path, problems=4):
    """Problem `i` is to add `i`. Its prompt shows one test, and hides another."""
    rows = [
        {
            "task_id": f"add/{i}",
            "prompt": f'def add(a):\n    """Add {i}.\n    >>> add(2)\n    {2 + i}\n    """\n',
            "entry_point": "add",
            "test": f"assert add(2) == {2 + i}\nassert add({HIDDEN}) == {HIDDEN + i}\n",
        }
        for i in range(problems)
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def fenced(code):
    return f"```python\n{code}\n```"


def learner(problem, turn, draw):
    """Solves problem `i` in turn `i + 1`."""
    return fenced(f"def add(a):\n    return a + {problem if turn > problem else -turn}  # {draw}")


class TurningBackend(ScriptedBackend):
    """Replies with `reply(problem, turn, draw)`, and raises after `fail_after` replies in all."""

    def __init__(self):
        super().__init__()
        self.reply, self.reasoning = learner, None

    def generate(self, job, requests):
        for request in reversed(requests):
            for sample in request.samples:
                if len(self.made) == self.fail_after:
                    raise self.failure
                id = SampleId(request.task, request.problem_id, sample)
                self.made.append(id)
                if self.render(request.prompt, job.config, job.decoding).room < 1:
                    yield Completion(*id, "", "context", 600, 0)
                    continue
                draw = random.Random(sample_seed(job.decoding.seed, id, request.turn)).random()
                number = request.problem_id.rpartition("/")[2]
                text = self.reply(int(number) if number.isdecimal() else number, request.turn, draw)
                yield Completion(*id, text, "eos", 5, 4, reasoning=self.reasoning)
