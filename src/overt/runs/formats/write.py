"""A run's samples in the formats of human-eval, EvalPlus, LiveCodeBench, bigcode and SWE-bench."""

import json
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from overt.errors import InputError
from overt.records import Completion, Problem, Verdict
from overt.runs.store.run import Run
from overt.tasks.answers import code_of, to_bigcode
from overt.tasks.builtin.livecodebench.task import LiveCodeBench
from overt.tasks.extraction.python_source import parse
from overt.tasks.task import Task
from overt.tasks.workspace_task import AnyTask, WorkspaceTask

logger = logging.getLogger("overt.runs")

_PROBLEM_FIELDS = (
    "question_title", "question_content", "platform", "question_id", "contest_id",
    "contest_date", "starter_code", "difficulty",
)  # fmt: skip


def human_eval_lines(run: Run, task: Task) -> Iterator[str]:
    """JSON Lines in which `completion` continues the benchmark's unstripped prompt."""
    if task.language != "python":
        raise InputError(
            f"human-eval runs only Python, and {task.name} is in {task.language}",
            "pass --format evalplus for whole programs, or --format bigcode",
        )
    for problem, samples in _samples(run, task):
        for sample in samples:
            code = code_of(task, problem, sample.text, sample.form)
            yield _line(sample, completion=_after(task.context(problem), code))


def evalplus_lines(run: Run, task: Task) -> Iterator[str]:
    """JSON Lines in which `solution` is the whole program."""
    for problem, samples in _samples(run, task):
        for sample in samples:
            yield _line(sample, solution=code_of(task, problem, sample.text, sample.form))


def bigcode_lines(run: Run, task: Task) -> Iterator[str]:
    """`generations.json`: a list of texts for each problem, known only by its position."""
    samples = _samples(run, task)
    positions = {problem.id: position for position, problem in enumerate(task.problems())}
    first, last = positions[samples[0][0].id], positions[samples[-1][0].id]
    if last - first >= len(samples):
        chosen = set(run.record.tasks[task.name].problem_ids)
        unfinished = all(problem.id in chosen for problem in task.problems()[first:last])
        raise InputError(
            f"{run.path} lacks some problems of {task.name} between those it has, "
            "and bigcode's format knows a problem only by its position",
            f"{'finish the run, or ' if unfinished else ''}pass --format evalplus",
        )
    for number, (problem, completions) in enumerate(samples):
        texts = [to_bigcode(task, problem, c.text, c.form) for c in completions]
        yield (",\n" if number else "[\n") + json.dumps(texts)
    yield "\n]\n"


def livecodebench_lines(run: Run, task: Task) -> Iterator[str]:
    """The authors' list of samples. With the verdicts of all tests, it is their file of results."""
    if not isinstance(task, LiveCodeBench):
        raise InputError(
            f"LiveCodeBench's format is for its own problems, and {run.path} holds {task.name}",
            "pass --format evalplus for whole programs",
        )
    samples = _samples(run, task)
    verdicts = {v.id: v for v in run.verdicts() if task.private and v.task == task.name}
    graded = all(sample.id in verdicts for _, group in samples for sample in group)
    if not graded:
        why = "not all samples have a verdict" if task.private else "only the public tests ran"
        logger.info("The file has no graded_list, because %s.", why)
    for number, (problem, completions) in enumerate(samples):
        row = {field: problem.data[field] for field in _PROBLEM_FIELDS}
        row["output_list"] = [sample.text for sample in completions]
        row["code_list"] = [code_of(task, problem, c.text, c.form) for c in completions]
        if graded:
            row |= _grades(task, problem, [verdicts[sample.id] for sample in completions])
        yield (",\n" if number else "[\n") + json.dumps(row)
    yield "\n]\n"


def _grades(task: LiveCodeBench, problem: Problem, verdicts: list[Verdict]) -> Mapping[str, Any]:
    passed = [verdict.status == "passed" for verdict in verdicts]
    metadata = [
        json.dumps({"execution time": verdict.cpu_seconds})
        if verdict.status == "passed"
        else task.failure(problem, verdict).metadata()
        for verdict in verdicts
    ]
    return {"graded_list": passed, "pass@1": sum(passed) / len(passed), "metadata": metadata}


def swebench_lines(run: Run, task: WorkspaceTask) -> Iterator[str]:
    """JSON Lines of predictions. An instance that the scored file left out is left out again."""
    model = run.record.model.name if run.record.model else run.path.resolve().name
    samples = _samples(run, task)
    if any(len(completions) > 1 for _, completions in samples):
        logger.warning("the authors' harness grades only the last of an instance's predictions")
    for problem, completions in samples:
        for patch in (sample.text for sample in completions if sample.ending != "missing"):
            row = {"instance_id": problem.id, "model_name_or_path": model, "model_patch": patch}
            yield json.dumps(row) + "\n"


_CODE_FORMATS: dict[str, Callable[[Run, Task], Iterator[str]]] = {
    "human-eval": human_eval_lines,
    "evalplus": evalplus_lines,
    "bigcode": bigcode_lines,
    "livecodebench": livecodebench_lines,
}
SAMPLE_FORMATS = (*_CODE_FORMATS, "swebench")


def sample_lines(run: Run, task: Task | WorkspaceTask, sample_format: str) -> Iterator[str]:
    """The task's samples in one of `SAMPLE_FORMATS`, which must be for their kind."""
    if isinstance(task, WorkspaceTask):
        if sample_format in _CODE_FORMATS:
            raise InputError(
                f"--format {sample_format} holds code, and the samples of {task.name} are patches",
                "pass --format swebench",
            )
        return swebench_lines(run, task)
    if sample_format not in _CODE_FORMATS:
        raise InputError(
            f"--format {sample_format} holds patches, and the samples of {task.name} are code",
            "pass --format evalplus for whole programs",
        )
    return _CODE_FORMATS[sample_format](run, task)


def _samples(run: Run, task: AnyTask) -> list[tuple[Problem, list[Completion]]]:
    """The problems that have samples, in the benchmark's order, each with its samples in order."""
    by_problem: dict[str, dict[int, Completion]] = {}
    for completion in run.completions():
        if completion.task == task.name:
            by_problem.setdefault(completion.problem_id, {})[completion.sample] = completion
    record = run.record.tasks[task.name]
    ordered = [
        (problem, [samples[number] for number in sorted(samples)])
        for problem in task.problems()
        if (samples := by_problem.get(problem.id))
    ]
    if not ordered:
        raise InputError(f"{run.path} has no samples of {task.name} yet", "finish the run first")
    stored = sum(len(samples) for _, samples in ordered)
    if stored < (wanted := len(record.problem_ids) * (record.n_samples or 0)):
        logger.warning("%s is unfinished: it has %d of %d samples", run.path, stored, wanted)
    return ordered


def _after(prompt: str, code: str) -> str:
    """The text that, put after `prompt`, gives a program that behaves as `code`."""
    if code.lstrip().startswith(prompt.lstrip()):
        return code.lstrip()[len(prompt.lstrip()) :]
    # A whole program defines the prompt's function again, once that has a body.
    return ("\n" if parse(prompt) is not None else "\n    pass\n") + code


def _line(sample: Completion, **code: str) -> str:
    reasoning = {} if sample.reasoning is None else {"reasoning": sample.reasoning}
    return json.dumps({"task_id": sample.problem_id, **code, **reasoning}) + "\n"
