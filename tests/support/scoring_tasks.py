"""Loading one task, and judging code for it in the real sandbox."""

from overt.reasoning.splitting import split_reasoning
from overt.runs.pipeline.plan import RunRequest, plan_task
from overt.sandbox.scorer import LocalScorer
from overt.settings.groups import ScoreSettings
from overt.settings.layers import Layer
from overt.tasks.registry import load_tasks

AMPLE_SECONDS = 300
"""A CPU limit far above what any right program needs, so that no verdict depends on speed."""


def load(spec, files=None, **settings):
    [task] = load_tasks([spec], [Layer("argument", "", settings)], files)
    return task


def record_of(task):
    """The entry in `run.json` of a run over all problems of `task`, which keeps its settings."""
    changed = task.settings.model_dump(exclude_defaults=True)
    request = RunRequest([task], None, [Layer("argument", "", changed)])
    [resolved] = request.resolve()
    return plan_task(resolved, request).record(None)


def outcomes(task, samples, **settings):
    """The outcome of each (problem, code) pair. Pass a `timeout` only for code that never ends."""
    limits = ScoreSettings(**{"timeout": AMPLE_SECONDS, **settings})
    with LocalScorer(limits) as sandbox:
        futures = [sandbox.submit(task.program(*sample), limits) for sample in samples]
        return [future.result() for future in futures]


def passes(task, samples):
    return [outcome.status == "passed" for outcome in outcomes(task, samples)]


def wrong_verdicts(task, problem, form, expected):
    """The texts among the keys of `expected` that do not get the verdict given there."""
    answers = (split_reasoning(text).answer if form == "reply" else text for text in expected)
    found = passes(task, [(problem, task.code(problem, answer, form)) for answer in answers])
    return [text for text, passed in zip(expected, found, strict=True) if passed != expected[text]]
