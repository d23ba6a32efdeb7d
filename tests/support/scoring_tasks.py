"""Loading one task, and judging code for it in the real sandbox."""

from overt.sandbox.sandbox import Sandbox
from overt.settings.base import pick
from overt.settings.groups import ScoreSettings
from overt.settings.layers import Layer
from overt.tasks.registry import load_tasks


def load(spec, files=None, **settings):
    [task] = load_tasks([spec], [Layer("argument", "", settings)], files)
    return task


def outcomes(task, samples, **settings):
    """The outcome of each (problem, code) pair, under the task's own limits."""
    limits = pick(ScoreSettings, [task.layer(chat=False), Layer("argument", "", settings)])
    with Sandbox(limits) as sandbox:
        futures = [sandbox.submit(task.program(*sample), limits) for sample in samples]
        return [future.result() for future in futures]


def passes(task, samples, **settings):
    return [outcome.status == "passed" for outcome in outcomes(task, samples, **settings)]


def wrong_verdicts(task, problem, form, expected):
    """The texts among the keys of `expected` that do not get the verdict given there."""
    found = passes(task, [(problem, task.code(problem, text, form)) for text in expected])
    return [text for text, passed in zip(expected, found, strict=True) if passed != expected[text]]
